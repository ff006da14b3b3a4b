"""`held_out/KEY`: what a published run keeps of a seed set, so that the next run's model can be set against it."""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from conv_assets import __version__
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.project import StageScope, tables
from conv_assets.project.basics.keys import fingerprint, uniform
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.facts import HIDDEN
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of


class HeldOutFacts(Facts):
    method: Annotated[str, HIDDEN]
    """Stands for the release and the settings. Two runs' scores of one row are comparable only if it is equal."""


def _row_keys(examples: pd.DataFrame) -> np.ndarray:
    return uniform(examples["user_id"] + " " + examples["day"].astype(str), "held out")


def _held_out(scope: StageScope, pooled: Pooled, campaign: Campaign) -> Artifact:
    def write(folder: Folder) -> HeldOutFacts:
        evaluation, seed_set = (
            scope.store.get(f"evaluation/{campaign.key}"),
            SeedSet.open(scope, campaign.key),
        )
        require_built_from(evaluation, seed_set.artifact)
        name = EvaluationFacts.of(evaluation).served
        served = kind_of(name).scores(StoredModels(scope, pooled, campaign.key), seed_set)[name]
        scores = rounded(seed_set.split.held_out(served.training), SCORE_BITS)
        rows = {"row": _row_keys(seed_set.examples()), "score": scores}
        folder.write_table(tables.ROWS, pd.DataFrame(rows))
        settings = scope.settings
        method = [__version__, settings.features, settings.models, campaign.settings(settings.seeds)]
        return HeldOutFacts(method=fingerprint(method))

    return scope.build(write, campaign)


def build_held_out(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """One row per example of the seed set: its held-out score by the served model, for the next run to beat."""
    build = partial(_held_out, scope, Pooled(scope.store.get("pooled_fit")))
    return scope.build_each(campaigns, build, "Held-out scores")
