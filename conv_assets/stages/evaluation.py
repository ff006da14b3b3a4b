"""The stage that builds `evaluation`."""

from conv_assets.evaluation import population
from conv_assets.evaluation.campaign import build_evaluations
from conv_assets.features.profiles import Profiles
from conv_assets.people.directory import People
from conv_assets.project.inputs import Log, PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign
from conv_assets.stages.models import CampaignModels
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled


@stage(
    group="results",
    settings=["models.serve", "seeds.horizon_days", *population.SETTINGS],
    facts=EvaluationFacts,
    kept=True,
)
def evaluation(
    scope: StageScope,
    selected: list[Campaign],
    models: CampaignModels,
    seed_set: PerCampaign,
    pooled_fit: Pooled,
    forecast: Table,
    user_profiles: Profiles,
    opt_outs: Table,
    users: Table,
    people: People,
    activity: Log,
    ad_events: Log,
) -> list[Artifact]:
    """One row per model: its AUC on later days, with a 95% interval, beside those of simple rules.

    A campaign with a filter is measured on the users who passed it, which the tables and logs are read for.
    """
    return build_evaluations(scope, selected, pooled_fit, forecast, user_profiles)
