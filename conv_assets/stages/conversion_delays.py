"""The stage that builds `conversion_delays`."""

from functools import partial

from conv_assets.people.directory import People
from conv_assets.project.inputs import Log
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster
from conv_assets.seeds.delays import DelayFacts, write_conversion_delays


@stage(
    group="seeds",
    settings=["seeds.window_days", "seeds.post_click_days", "seeds.post_view_days"],
    facts=DelayFacts,
    in_refresh=False,
)
def conversion_delays(scope: StageScope, ad_events: Log, people: People, campaign_roster: Roster) -> Artifact:
    """One row per campaign and kind of exposure: the share of conversions that come within each delay.

    It is measured from the first conversion that follows each exposure of the training window.
    """
    return scope.build(partial(write_conversion_delays, scope, ad_events, people, campaign_roster))
