"""The way to add a model, linear or not: say how it learns from one campaign's rows, and how it scores rows."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from conv_assets.maths.design import Rows
from conv_assets.maths.folds import EARLY, FINAL, score_columns
from conv_assets.project import tables
from conv_assets.project.store import Facts, Folder
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.kind import FILE, ExampleScores, FitInputs, FittedKind
from conv_assets.training.pairing import Pairing
from conv_assets.training.registry import MODELS, StoredModels
from conv_assets.training.scoring import LearnerTerm, Model

__all__ = ["Learner", "Rows"]

_LEARNED_FILES = {FINAL: "learned.arrow", EARLY: "learned_early.arrow"}
_PAIRING_FILE = "pairing.arrow"


class LearnerFacts(Facts):
    """The facts of a `Learner`'s artifact. `trained` is False if the campaign lacks converters or non-converters."""

    trained: bool


class Learner(FittedKind):
    """The base of a plug-in model. Subclass it with a `title`, `learn` and `score`.

    Declare the subclass as the entry point `model.NAME` in the group `conv_assets.plugins`. It is then fitted once for
    each test and once to serve, and is evaluated, calibrated and explained like any other. It may be fitted in another
    process, so only what `learn` returns is kept.

    Attributes:
        gives_log_odds: Set it if the scores are log-odds. Calibration then expects them to need little scaling.
    """

    facts = LearnerFacts
    gives_log_odds: ClassVar[bool] = False

    @abstractmethod
    def learn(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return what `score` will need, as arrays of numbers by name.

        Args:
            rows: One campaign's examples, of both classes. `rows.sparse` is the weighted profile, and `rows.dense` has
                the summary, latent, match and goal columns. `rows.labels` marks converters, and `rows.weights` favours
                recent examples.
        """

    @abstractmethod
    def score(self, learned: dict[str, np.ndarray], rows: Rows) -> np.ndarray:
        """Return a finite number for each row, higher for a likelier converter. It must depend on that row alone."""

    def _reporting_errors(self) -> AbstractContextManager[None]:
        plugin = MODELS.plugins.get(self.name)
        return plugin.reporting() if plugin else nullcontext()

    def _checked_learn(self, rows: Rows) -> dict[str, np.ndarray] | None:
        """Return the result of `learn`, or None if the rows lack one of the classes."""
        if rows.labels.all() or not rows.labels.any():
            return None
        with self._reporting_errors():
            learned = {name: np.asarray(values) for name, values in self.learn(rows).items()}
            if any(values.dtype.hasobject for values in learned.values()):
                raise ValueError(f"{type(self).__name__}.learn must give dense arrays of numbers.")
        return learned

    def _checked_score(self, learned: dict[str, np.ndarray] | None, rows: Rows) -> np.ndarray:
        """Return the result of `score`, which is not shown the labels. An untrained model scores everyone 0."""
        if learned is None or not len(rows.labels):
            return np.zeros(len(rows.labels))
        unlabelled = replace(rows, labels=np.zeros_like(rows.labels))
        with self._reporting_errors():
            scores = np.asarray(self.score(learned, unlabelled), float)
            if scores.shape != rows.labels.shape or not np.isfinite(scores).all():
                raise ValueError(f"{type(self).__name__}.score must give one finite number for each row.")
        return scores

    def write(self, inputs: FitInputs, campaign: Campaign, seed_set: SeedSet, folder: Folder) -> LearnerFacts:
        space = inputs.pooled.space
        pairing = inputs.view(campaign).pairing
        split = seed_set.split
        rows = pairing.rows(space.encode(seed_set), split.labels)
        later_rows = pairing.rows(space.encode(seed_set.later), seed_set.later.split.labels)
        weighted = replace(rows, weights=split.recency())
        fits = {
            fit: self._checked_learn(weighted.take(np.flatnonzero(split.training(fit))))
            for fit in split.fits(inputs.pooled.settings.all_tests)
        }
        scores = score_columns({fit: self._checked_score(learned, rows) for fit, learned in fits.items()})
        folder.write_arrays(FILE, {"scores": scores, "later": self._checked_score(fits[EARLY], later_rows)})
        folder.write_arrays(_PAIRING_FILE, pairing.to_arrays())
        for fit, file in _LEARNED_FILES.items():
            if (learned := fits[fit]) is not None:
                folder.write_arrays(file, learned)
        # Nothing is known of the model's form, so its table has each example's held-out score.
        examples = {"label": split.labels, "fold": split.folds, "score": split.unseen(scores)}
        folder.write_table(tables.ROWS, pd.DataFrame(examples))
        return LearnerFacts(trained=fits[FINAL] is not None)

    def scores(self, stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
        arrays = stored.artifact(self.name).folder.read_arrays(FILE)
        return {self.name: ExampleScores(arrays["scores"], arrays["later"], self.gives_log_odds)}

    def model(self, stored: StoredModels) -> Model:
        folder = stored.artifact(self.name).folder
        file = _LEARNED_FILES[stored.fit]
        learned = folder.read_arrays(file) if self.is_trained(stored) and folder.exists(file) else None
        return Model(
            np.zeros(len(stored.pooled.space.encoder.groups), np.float32),
            pairing=Pairing.from_arrays(folder.read_arrays(_PAIRING_FILE)),
            learned=LearnerTerm(partial(self._checked_score, learned)),
        )

    def is_trained(self, stored: StoredModels) -> bool:
        return LearnerFacts.of(stored.artifact(self.name)).trained
