"""Which of a campaign's examples each fit may learn from, and which it is judged on.

There are four fits. Fits 0 to 2 leave out that fold, are tuned between the other two, and are reported on the
fold left out. The last, `FINAL`, learns from all three and is the one that is served.
"""

from dataclasses import dataclass, replace

import numpy as np

from conv_assets.models.ranking import Pairs

FOLDS = 3
FINAL = FOLDS
FITS = range(FOLDS + 1)


def inner_folds(fit: int) -> list[tuple[int, int]]:
    """The (training, validation) folds on which a fit is tuned."""
    a, b = (fold for fold in range(FOLDS) if fold != fit)
    return [(a, b), (b, a)]


@dataclass(frozen=True)
class Split:
    """One value per example. `draws` are uniform and fix the order in which examples are sampled."""

    labels: np.ndarray
    folds: np.ndarray
    periods: np.ndarray
    draws: np.ndarray
    days: np.ndarray
    known_days: np.ndarray
    """The day by whose end the label was known: the conversion's for a converter, else the anchor day."""
    max_positives: int | None = None

    def capped(self, max_positives: int | None) -> "Split":
        return replace(self, max_positives=max_positives)

    def take(self, rows: np.ndarray) -> "Split":
        columns = self.labels, self.folds, self.periods, self.draws, self.days, self.known_days
        labels, folds, periods, draws, days, known_days = (column[rows] for column in columns)
        return Split(labels, folds, periods, draws, days, known_days, self.max_positives)

    def sample(self, among: np.ndarray, most: int | None) -> np.ndarray:
        rows = np.flatnonzero(among)
        chosen = np.zeros_like(among)
        chosen[rows[np.argsort(self.draws[rows], kind="stable")[:most]]] = True
        return chosen

    def training(self, fit: int) -> np.ndarray:
        inside = self.folds != fit
        return inside & ~self.labels | self.sample(inside & self.labels, self.max_positives)

    def pairs(self, wanted: np.ndarray | None = None) -> Pairs:
        """Users are compared within one fold and one period of anchor days, so dates cannot earn AUC."""
        return Pairs(self.labels, self.periods * FOLDS + self.folds, wanted)

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """From (examples, fits), each example's score by the fit that never saw it."""
        return scores[np.arange(len(scores)), self.folds]
