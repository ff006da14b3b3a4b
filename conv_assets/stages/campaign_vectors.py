"""The stage that builds `campaign_vectors`."""

from functools import partial

from conv_assets.features.campaigns import VectorFacts, write_campaign_vectors
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="features",
    settings=["features.blocked_terms", "features.creative_weighting"],
    facts=VectorFacts,
    in_refresh=False,
    kept=True,
)
def campaign_vectors(
    scope: StageScope,
    landing_pages: Table,
    creatives: Table,
    campaigns: Table,
    activity: Log,
    campaign_roster: Roster,
) -> Artifact:
    """One row per campaign and word of its creatives and landing pages: `campaign_id, word, weight, selected`.

    A campaign that has a goal and no creative is described by what its products are called in `activity`.
    """
    as_of = campaign_roster.as_of
    return scope.build(
        partial(write_campaign_vectors, scope, landing_pages, creatives, campaigns, activity, as_of)
    )
