"""The stage that builds `held_out`."""

from conv_assets.evaluation.held_out import HeldOutFacts, build_held_out
from conv_assets.project.inputs import PerCampaign
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign
from conv_assets.stages.models import CampaignModels


@stage(group="results", settings=["features", "models", "seeds"], facts=HeldOutFacts, kept=True)
def held_out(
    scope: StageScope,
    selected: list[Campaign],
    evaluation: PerCampaign,
    seed_set: PerCampaign,
    pooled_fit: Artifact,
    models: CampaignModels,
) -> list[Artifact]:
    """One row per example of the seed set: its held-out score by the served model, for the next run to beat."""
    return build_held_out(scope, selected)
