"""AUC within strata: a converter is compared only with non-converters of the same stratum."""

import numpy as np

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
        self._users = self._rows if users is None else users[self._rows]
        self.positives = int(self._positive.sum())

    def placements(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each converter's share of pairs won, and each non-converter's effect on their sum, centred."""
        placed = _placements(scores[self._rows].astype(np.float64), self._bounds)
        stratum = np.repeat(np.arange(len(self._counts)), self._counts[:, 0])
        effects = placed[~self._positive]
        return placed[self._positive], effects - (np.bincount(stratum, effects) / self._counts[:, 0])[stratum]

    def mean_and_variance(self, scores: np.ndarray, rival: np.ndarray | None = None) -> tuple[float, float]:
        """The AUC, less the rival's if one is given, with DeLong's variance summed by user.

        One converter's worth of the variance of chance is mixed in, so that a few lucky ones cannot make it vanish.
        """
        won, effects = self.placements(scores)
        if rival is not None:
            won, effects = (
                ours - theirs for ours, theirs in zip((won, effects), self.placements(rival), strict=True)
            )
        influence = np.zeros(len(self._rows))
        influence[self._positive], influence[~self._positive] = won - won.mean(), effects
        by_user = np.bincount(np.unique(self._users, return_inverse=True)[1], influence)
        return float(won.mean()), float(np.square(by_user).sum() + 1 / 12) / len(won) ** 2

    def auc(self, scores: np.ndarray) -> float:
        """NaN when there is no pair."""
        if not self.positives:
            return np.nan
        return float(_placements(scores[self._rows].astype(np.float64), self._bounds)[self._positive].mean())
