"""Fitting one campaign's model, for each registered model that is fitted: `local_model`, `merge_model` and so on."""

from functools import partial

from conv_assets.project import StageScope
from conv_assets.project.settings import models
from conv_assets.project.store import Artifact
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import Fitted, Shared, Task
from conv_assets.training.registry import kind_of


def fit_campaign_model(scope: StageScope, kind: Fitted, shared: Shared, campaign: Campaign) -> Artifact:
    """Fit the campaign's model of this kind on its seed set, unless the stored one is up to date."""
    seed_set = SeedSet.open(scope, campaign.key)
    require_built_from(seed_set.artifact, shared.profiles.artifact)
    return scope.build(partial(kind.write, Task(scope, shared, campaign, seed_set)), campaign)


FITTED = [kind for kind in map(kind_of, models.MODELS) if isinstance(kind, Fitted)]
MODELS = tuple(kind.name for kind in FITTED)
MODEL_ASSETS = [f"{name}_model" for name in MODELS]
