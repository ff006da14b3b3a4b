"""The stage that builds `id_churn`."""

from functools import partial

from conv_assets.project.inputs import Log
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.response.churn import ChurnFacts, write_id_churn
from conv_assets.roster import Roster


@stage(group="response", facts=ChurnFacts, in_backfill=False, in_refresh=False, published=True)
def id_churn(scope: StageScope, ad_events: Log, campaign_roster: Roster) -> Artifact:
    """One row per kind of id: how fast creative, campaign and conversion ids appear, and how long they live.

    `survival.parquet` has the share of new ids alive by age.
    """
    return scope.build(partial(write_id_churn, scope, ad_events, campaign_roster))
