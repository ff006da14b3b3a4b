"""`held_out/KEY`: what a published run keeps of a seed set, so that the next run's model can be set against it.

Its table has a row for each training example that a reported fit did not learn from: see `Split.unseen`. `row`
identifies the example, `score` is that fit's, and `final` is the score by the final fit, which did learn from it.
"""

from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd

from conv_assets import __version__
from conv_assets.maths.folds import FINAL
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.project import StageScope, tables
from conv_assets.project.basics.keys import fingerprint, uniform
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.facts import HIDDEN
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet, TestedOn
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of


class HeldOutFacts(Facts):
    """The facts of a campaign's held-out scores.

    Attributes:
        method: A digest of the release and the settings. Two runs' scores are comparable only if it is equal.
        tested_on: Whether the scores are the early fit's or the folds'. It is None for an earlier release, which
            always stored the folds' and kept no early fit.
    """

    method: Annotated[str, HIDDEN]
    tested_on: Annotated[TestedOn | None, HIDDEN] = None


def _row_keys(examples: pd.DataFrame) -> np.ndarray:
    """Return a hash of each example's user and day, which finds it in the next run without storing the id."""
    return uniform(examples["user_id"] + " " + examples["day"].astype(str), "held out")


def _held_out(scope: StageScope, pooled: Pooled, campaign: Campaign) -> Artifact:
    def write(folder: Folder) -> HeldOutFacts:
        evaluation = scope.store.get(f"evaluation/{campaign.key}")
        seed_set = SeedSet.open(scope, campaign.key)
        require_built_from(evaluation, seed_set.artifact)
        name = EvaluationFacts.of(evaluation).served
        served = kind_of(name).scores(StoredModels(scope, pooled, campaign.key), seed_set)[name]
        split = seed_set.split
        rows = {
            "row": _row_keys(seed_set.examples()[split.has_unseen_score]),
            "score": rounded(split.unseen(served.training)[split.has_unseen_score], SCORE_BITS),
            "final": rounded(served.training[split.has_unseen_score, FINAL], SCORE_BITS),
        }
        folder.write_table(tables.ROWS, pd.DataFrame(rows))
        settings = scope.settings
        method = [__version__, settings.features, settings.models, campaign.settings(settings.seeds)]
        return HeldOutFacts(method=fingerprint(method), tested_on=seed_set.tested_on)

    return scope.build(write, campaign)


def build_held_out(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """Return these campaigns' held-out scores by their served models, and store those that are not up to date."""
    build = partial(_held_out, scope, Pooled(scope.store.get("pooled_fit")))
    return scope.build_each(campaigns, build, "Held-out scores")
