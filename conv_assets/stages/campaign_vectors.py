"""The stage that builds `campaign_vectors`."""

from functools import partial

from conv_assets.features.campaigns import VectorFacts, VectorInputs, write_campaign_vectors
from conv_assets.features.taxonomy import read_taxonomy
from conv_assets.project.inputs import Log, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster


@stage(
    group="features",
    settings=["features.blocked_terms", "features.creative_weighting", "features.taxonomy"],
    facts=VectorFacts,
    reads_files=True,
    in_refresh=False,
    kept=True,
)
def campaign_vectors(
    scope: StageScope,
    landing_pages: Table,
    creatives: Table,
    campaigns: Table,
    activity: Log,
    ad_events: Log,
    campaign_roster: Roster,
) -> Artifact:
    """One row per campaign and word of its creatives and landing pages: `campaign_id, word, weight, selected`.

    A campaign that has a goal and no creative is described by what its products are called in `activity`. The
    asset also records which features of a profile are about each campaign's goal.
    """
    taxonomy = read_taxonomy(scope.input, scope.settings.features.taxonomy)
    inputs = VectorInputs(landing_pages, creatives, campaigns, activity, ad_events, campaign_roster, taxonomy)
    return scope.build(partial(write_campaign_vectors, scope, inputs), params=taxonomy.paths)
