"""The stage that builds `uplift_model`."""

from conv_assets.audiences.uplift.model import UpliftFacts, build_uplift_model
from conv_assets.features.profiles import Profiles
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Roster
from conv_assets.stages.models import CampaignModels


@stage(group="models", settings=["audience.objective", "seeds.share_data"], facts=UpliftFacts, kept=True)
def uplift_model(
    scope: StageScope,
    experiments: Table,
    evaluation: PerCampaign,
    models: CampaignModels,
    pooled_fit: Artifact,
    user_profiles: Profiles,
    campaign_roster: Roster,
) -> Artifact:
    """How much the ad changes each user's chance of converting. Empty unless a campaign ranks by uplift."""
    return build_uplift_model(scope, experiments, evaluation, user_profiles, campaign_roster)
