"""The stage that builds `pooled_fit`."""

from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, PerCampaign, Table
from conv_assets.project.plugins import verify_plugins
from conv_assets.project.settings.models import FIT_SETTINGS
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster
from conv_assets.training.pooled import PooledFacts
from conv_assets.training.pooled_fit import build_pooled_fit


@stage(
    group="models",
    settings=[*FIT_SETTINGS, "seeds"],
    table="features.parquet",
    facts=PooledFacts,
    in_backfill=False,
    kept=True,
)
def pooled_fit(
    scope: StageScope,
    seed_set: PerCampaign,
    user_profiles: Profiles,
    campaign_vectors: Table,
    campaign_roster: Roster,
    activity: Log,
    ad_events: Log,
    campaigns: Table,
    people: People,
    opt_outs: Table,
) -> Artifact:
    """What campaigns share, learned for each test and once on all data. Backfills are fitted against it."""
    verify_plugins()
    return build_pooled_fit(scope, campaign_roster, user_profiles)
