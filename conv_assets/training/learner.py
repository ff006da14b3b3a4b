"""The short way to add a model, linear or not: say how it learns from one campaign's rows, and how it scores rows."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from conv_assets.maths.design import Rows
from conv_assets.maths.folds import EARLY, FINAL, FITS
from conv_assets.project.store import Facts, Folder
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import FILE, Fitted, Scores, Task
from conv_assets.training.pairing import Pairing
from conv_assets.training.registry import Stored
from conv_assets.training.scoring import Learned, Model

_LEARNED, _PAIRING = "learned.arrow", "pairing.arrow"


class LearnerFacts(Facts):
    trained: bool
    """False if the campaign lacks converters or non-converters."""


class Learner(Fitted):
    """Subclass it with a `title`, `learn` and `score`, and name the subclass in `settings.models.MODELS`.

    It is then fitted once for each test and once to serve, evaluated, calibrated and explained like any other.
    """

    facts = LearnerFacts
    gives_log_odds: ClassVar[bool] = False

    @abstractmethod
    def learn(self, rows: Rows) -> dict[str, np.ndarray]:
        """What `score` will need, as arrays of numbers. `rows` hold both classes, with `weights` by recency.

        `rows.sparse` is the weighted profile. `rows.dense` has the summary, latent and match columns.
        """

    @abstractmethod
    def score(self, learned: dict[str, np.ndarray], rows: Rows) -> np.ndarray:
        """A finite number for each row, higher for a likelier converter. It must depend on that row alone."""

    def _scores(self, learned: dict[str, np.ndarray] | None, rows: Rows) -> np.ndarray:
        if learned is None or not len(rows.labels):
            return np.zeros(len(rows.labels))
        scores = np.asarray(self.score(learned, replace(rows, labels=np.zeros_like(rows.labels))), float)
        if scores.shape != rows.labels.shape or not np.isfinite(scores).all():
            raise ValueError(f"{type(self).__name__}.score must give one finite number for each row.")
        return scores

    def write(self, task: Task, folder: Folder) -> LearnerFacts:
        pairing, split = task.view().pairing, task.seed_set.split
        rows, later = (
            pairing.rows(task.pooled.space.encode(each), each.split.labels)
            for each in (task.seed_set, task.seed_set.later)
        )
        weighted = replace(rows, weights=split.recency())
        examples = (weighted.take(np.flatnonzero(split.training(fit))) for fit in FITS)
        fits = [self.learn(each) if 0 < each.labels.sum() < len(each.labels) else None for each in examples]
        scores = np.column_stack([self._scores(learned, rows) for learned in fits])
        folder.write_arrays(FILE, {"scores": scores, "later": self._scores(fits[EARLY], later)})
        folder.write_arrays(_PAIRING, pairing.to_arrays())
        folder.write_arrays(_LEARNED, {name: np.asarray(each) for name, each in (fits[FINAL] or {}).items()})
        return LearnerFacts(trained=fits[FINAL] is not None)

    def scores(self, stored: Stored, seed_set: SeedSet) -> dict[str, Scores]:
        arrays = stored.artifact(self.name).folder.read_arrays(FILE)
        return {self.name: Scores(arrays["scores"], arrays["later"], self.gives_log_odds)}

    def model(self, stored: Stored) -> Model:
        folder = stored.artifact(self.name).folder
        learned = folder.read_arrays(_LEARNED) if self.is_trained(stored) else None
        return Model(
            np.zeros(len(stored.pooled.space.encoder.groups), np.float32),
            pairing=Pairing.from_arrays(folder.read_arrays(_PAIRING)),
            learned=Learned(partial(self._scores, learned)),
        )

    def is_trained(self, stored: Stored) -> bool:
        return LearnerFacts.of(stored.artifact(self.name)).trained
