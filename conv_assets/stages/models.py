"""The stages that build `local_model`, `merge_model`, `global_local_model` and every other registered model."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Annotated, cast

from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.inputs import Assets, Input, PerCampaign
from conv_assets.project.plugins import verify_plugins
from conv_assets.project.stage import Stage, StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign
from conv_assets.training.campaign_models import FITTED_MODELS, MODEL_ASSETS, fit_campaign_model
from conv_assets.training.kind import FitInputs, FittedKind
from conv_assets.training.learner import Learner
from conv_assets.training.registry import MODELS, kind_of

CampaignModels = Annotated[dict[str, PerCampaign], Assets(MODEL_ASSETS)]
"""The input of a stage that reads all of these assets."""


def _model_stage(name: str) -> Stage[list[Artifact]]:
    """Declare a model's stage, with the inputs, settings and facts that its class names.

    A plug-in is not imported until its stage runs. It has the declaration of `Learner`, and its docstring and code
    version are read from its source.
    """
    declared: type[FittedKind]
    if plugin := MODELS.plugins.get(name):
        declared = Learner  # type: ignore[type-abstract]
        description = plugin.description
        version = plugin.code_version
    else:
        declared = cast(type[FittedKind], type(kind_of(name)))
        description = " ".join((inspect.getdoc(declared) or "").partition("\n\n")[0].split())
        version = code_version(declared.__module__)

    @stage(
        name=f"{name}_model",
        group="models",
        settings=declared.settings,
        facts=declared.facts,
        kept=True,
        description=description,
    )
    def model(
        scope: StageScope,
        selected: list[Campaign],
        inputs: Annotated[dict[str, Input], Assets(declared.inputs)],
    ) -> list[Artifact]:
        verify_plugins()
        kind = cast(FittedKind, kind_of(name))
        fit = partial(fit_campaign_model, scope, kind, FitInputs.open(scope, kind))
        return scope.build_each(selected, fit, f"{kind.title} models")

    return replace(model, code_version=fingerprint([model.code_version, version])[:12])


MODEL_STAGES = [_model_stage(name) for name in FITTED_MODELS]
