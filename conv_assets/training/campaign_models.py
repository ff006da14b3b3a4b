"""Which models have an asset, such as `local_model` or `merge_model`, and fitting one of them for one campaign."""

from functools import partial

from conv_assets.project import StageScope
from conv_assets.project.store import Artifact
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import FitInputs, FittedKind
from conv_assets.training.registry import MODELS, kind_of

FITTED_MODELS = tuple(
    name for name in MODELS if name in MODELS.plugins or isinstance(kind_of(name), FittedKind)
)
"""The names of the models that have an asset. The blend has none, since it only combines two others."""
MODEL_ASSETS = [f"{name}_model" for name in FITTED_MODELS]


def fit_campaign_model(
    scope: StageScope, kind: FittedKind, inputs: FitInputs, campaign: Campaign
) -> Artifact:
    """Fit the campaign's model of this kind on its seed set, unless the stored one is up to date."""
    seed_set = SeedSet.open(scope, campaign.key)
    require_built_from(seed_set.artifact, inputs.profiles.artifact)
    return scope.build(partial(kind.write, inputs, campaign, seed_set), campaign)
