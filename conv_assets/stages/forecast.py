"""The stage that builds `forecast`."""

from functools import partial

from conv_assets.evaluation.forecast import ForecastFacts, write_forecast
from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(group="models", settings=["seeds"], facts=ForecastFacts, in_refresh=False, kept=True)
def forecast(
    scope: StageScope,
    user_profiles: Profiles,
    people: People,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per campaign: how many of the users who can be listed will convert, with an 80% interval.

    It is learned from how earlier forecasts would have turned out, for all campaigns and the whole catalogue.
    """
    write = partial(write_forecast, scope, campaign_roster, user_profiles, activity, ad_events)
    # The test day depends on whether `window_days` is set, which the values of the settings do not show.
    return scope.build(write, params=scope.settings.seeds.training_days)
