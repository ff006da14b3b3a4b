"""AUC within strata: a converter is compared only with non-converters of the same stratum."""

import numpy as np
from numpy.typing import ArrayLike

from conv_assets.maths.jit import kernel


@kernel
def _placements(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    out = np.zeros(len(scores))
    for first in range(0, len(bounds) - 1, 2):
        start, middle, end = bounds[first], bounds[first + 1], bounds[first + 2]
        ordered = np.sort(scores[middle:end])
        beaten = np.zeros(len(ordered) + 1)
        for i in range(start, middle):
            above = np.searchsorted(ordered, scores[i])
            ties = 0
            if above < len(ordered) and ordered[above] == scores[i]:
                ties = np.searchsorted(ordered, scores[i], side="right") - above
            beaten[above] += 0.5
            beaten[above + ties] += 0.5
            out[i] = (len(ordered) - above - 0.5 * ties) / (middle - start)
        beaten = np.cumsum(beaten)
        for i in range(middle, end):
            out[i] = beaten[np.searchsorted(ordered, scores[i])] / (middle - start)
    return out


def delong_variance(influence: np.ndarray, converters: ArrayLike) -> float:
    """Of the mean of some campaigns' AUCs, from each source of error's influence on it and each campaign's converters.

    One converter's worth of the variance of chance is mixed in, so that a few lucky ones cannot make it vanish.
    """
    counts = np.asarray(converters, float)
    return float(np.square(influence).sum() + np.mean(counts**-2) / len(counts) / 12)


class Pairs:
    """The comparable pairs of some rows. Strata that lack either class take no part."""

    def __init__(
        self,
        labels: np.ndarray,
        strata: np.ndarray,
        wanted: np.ndarray | None = None,
        users: np.ndarray | None = None,
    ) -> None:
        """Rows with the same value in `users` are one source of error. Without it, each row is."""
        rows = np.arange(len(labels)) if wanted is None else np.flatnonzero(wanted)
        codes = np.unique(strata[rows], return_inverse=True)[1]
        cells = 2 * codes + labels[rows]
        counts = np.bincount(cells, minlength=2 * (codes.max(initial=0) + 1)).reshape(-1, 2)
        complete = counts.min(axis=1) > 0
        order = np.argsort(cells, kind="stable")
        self._rows = rows[order[complete[codes[order]]]]
        self._counts = counts[complete]
        self._bounds = np.concatenate([[0], np.cumsum(self._counts)])
        self._positive = labels[self._rows]
        self._users = np.arange(len(labels)) if users is None else np.unique(users, return_inverse=True)[1]
        self.positives = int(self._positive.sum())

    def placements(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each converter's share of pairs won, and each non-converter's effect on their sum, centred."""
        placed = _placements(scores[self._rows].astype(np.float64), self._bounds)
        stratum = np.repeat(np.arange(len(self._counts)), self._counts[:, 0])
        effects = placed[~self._positive]
        return placed[self._positive], effects - (np.bincount(stratum, effects) / self._counts[:, 0])[stratum]

    def tally(self, scores: np.ndarray, sources: np.ndarray, count: int = 0) -> np.ndarray:
        """(2, sources of error): each one's term in the sum of the converters' AUCs, and its converters.

        `sources` numbers each row's. Tallies of different rows add up.
        """
        sources, terms = sources[self._rows], np.zeros(len(self._rows))
        terms[self._positive], terms[~self._positive] = self.placements(scores)
        return np.array([np.bincount(sources, each, count) for each in (terms, self._positive)])

    def mean_and_variance(self, scores: np.ndarray, rival: np.ndarray | None = None) -> tuple[float, float]:
        """The AUC, less the rival's if one is given, and its variance with each user as one source of error."""
        won, converters = self.tally(scores, self._users)
        if rival is not None:
            won = won - self.tally(rival, self._users)[0]
        mean = won.sum() / self.positives
        return float(mean), delong_variance((won - mean * converters) / self.positives, [self.positives])

    def auc(self, scores: np.ndarray) -> float:
        """NaN when there is no pair."""
        if not self.positives:
            return np.nan
        return float(_placements(scores[self._rows].astype(np.float64), self._bounds)[self._positive].mean())
