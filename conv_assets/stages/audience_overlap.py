"""The stage that builds `audience_overlap`."""

from conv_assets.audiences.overlap import CountedOverlapFacts, build_overlap
from conv_assets.project.inputs import PerCampaign
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="results",
    settings=["audience.max_per_user"],
    table="pairs.parquet",
    facts=CountedOverlapFacts,
    published=True,
)
def audience_overlap(scope: StageScope, audience: PerCampaign, campaign_roster: Roster) -> Artifact:
    """One row per pair of audiences that share users, and how many audiences each user is in."""
    return build_overlap(scope, audience, campaign_roster)
