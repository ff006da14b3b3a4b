"""The stage that builds `incrementality`."""

from conv_assets.audiences.incrementality.build import IncrementalityFacts, build_incrementality
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(group="results", facts=IncrementalityFacts, published=True)
def incrementality(
    scope: StageScope,
    audience: PerCampaign,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    people: People,
    opt_outs: Table,
    campaign_roster: Roster,
) -> Artifact:
    """One row per campaign, and one for all: the conversions and revenue that the ads have added since the start."""
    return build_incrementality(scope, audience, campaign_roster)
