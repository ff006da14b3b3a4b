"""A stage for each registered model that is fitted: `local_model`, `merge_model` and so on."""

import inspect
from dataclasses import replace
from functools import partial

from conv_assets.project import Stage, StageScope
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.settings import models
from conv_assets.project.stage import stage
from conv_assets.project.store import Artifact
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import Fitted, Shared, Task
from conv_assets.training.registry import kind_of


def _fit(scope: StageScope, kind: Fitted, shared: Shared, campaign: Campaign) -> Artifact:
    seed_set = SeedSet.open(scope, campaign.key)
    require_built_from(seed_set.artifact, shared.profiles.artifact)
    return scope.build(partial(kind.write, Task(scope, shared, campaign, seed_set)), campaign)


def _stage(kind: Fitted) -> Stage:
    @stage(
        f"{kind.name}_model",
        group="models",
        inputs=kind.inputs,
        settings=kind.settings,
        facts=kind.facts,
        per_campaign=True,
        kept=True,
        description=" ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split()),
    )
    def build(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
        fit = partial(_fit, scope, kind, Shared.read(scope, kind))
        return scope.build_each(campaigns, fit, f"{kind.title} models")

    return replace(build, code_version=fingerprint([build.code_version, code_version(kind.__module__)])[:12])


_FITTED = [kind for kind in map(kind_of, models.MODELS) if isinstance(kind, Fitted)]
MODELS = tuple(kind.name for kind in _FITTED)
MODEL_STAGES = [_stage(kind) for kind in _FITTED]
MODEL_ASSETS = [each.name for each in MODEL_STAGES]
