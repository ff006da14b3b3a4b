"""The stage that builds `campaign_roster`."""

from datetime import date
from functools import partial

from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import RosterFacts, choose_as_of, write_roster


@stage(group="input", settings=["seeds.window_days"], facts=RosterFacts, kept=True)
def campaign_roster(
    scope: StageScope,
    activity: Log,
    ad_events: Log,
    creatives: Table,
    campaigns: Table,
    as_of: date | None = None,
    scheduled_for: date | None = None,
) -> Artifact:
    """One row per campaign that any table names, and the run's as-of day. A backfill keeps the stored day.

    Without `as_of`, it is the day after the logs end, but no later than `scheduled_for`, a scheduled run's day.
    A campaign has ended once its `end_date` is past, or when only events before the window name it.
    """
    day = choose_as_of(scope, as_of, scheduled_for)
    return scope.build(partial(write_roster, scope, ad_events, creatives, campaigns, day), params=day)
