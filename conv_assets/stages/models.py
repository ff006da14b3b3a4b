"""The stages that build `local_model`, `merge_model`, `global_local_model` and every other registered model."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Annotated

from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.inputs import Assets, Input, PerCampaign
from conv_assets.project.stage import Stage, StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.roster import Campaign
from conv_assets.training.campaign_models import FITTED, MODEL_ASSETS, fit_campaign_model
from conv_assets.training.kind import Fitted, Shared

CampaignModels = Annotated[dict[str, PerCampaign], Assets(MODEL_ASSETS)]
"""The input of a stage that reads all of these assets."""


def _model_stage(kind: Fitted) -> Stage[list[Artifact]]:
    """Declare a model's stage. The model's class names its inputs, settings and facts."""

    @stage(
        name=f"{kind.name}_model",
        group="models",
        settings=kind.settings,
        facts=kind.facts,
        kept=True,
        description=" ".join((inspect.getdoc(kind) or "").partition("\n\n")[0].split()),
    )
    def model(
        scope: StageScope, selected: list[Campaign], inputs: Annotated[dict[str, Input], Assets(kind.inputs)]
    ) -> list[Artifact]:
        fit = partial(fit_campaign_model, scope, kind, Shared.read(scope, kind))
        return scope.build_each(selected, fit, f"{kind.title} models")

    return replace(model, code_version=fingerprint([model.code_version, code_version(kind.__module__)])[:12])


MODEL_STAGES = [_model_stage(kind) for kind in FITTED]
