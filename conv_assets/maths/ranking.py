"""The stratified AUC and its variance: a converter is compared only with non-converters of the same stratum.

A converter's *placement* is the share of those non-converters that score lower, a tie counting half. The AUC is the
mean placement, and its variance is DeLong's.
"""

import numpy as np
from numpy.typing import ArrayLike

from conv_assets.maths.jit import kernel
from conv_assets.project.basics.lazy import lazy

_STRATUM_BITS = 16


def _keys(scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return integers that sort by stratum and then by score, so that one sort serves all. Scores keep ten digits."""
    bits = (scores.astype(np.float64) + 0.0).view(np.int64)  # adding zero turns -0 into 0
    # Flipping all but the sign bit of the negative numbers makes the integers sort as the floats do.
    ordered = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)
    score_part = ((ordered >> _STRATUM_BITS) + 2 ** (63 - _STRATUM_BITS)).view(np.uint64)
    return (strata.astype(np.uint64) << (64 - _STRATUM_BITS)) + score_part


@kernel
def _others_below(keys: np.ndarray, order: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Count, for each row, the rows of the other class with a lower key. A tie counts half. `order` sorts the keys."""
    below = np.empty(len(keys))
    first, passed_negatives, passed_positives = 0, 0, 0
    while first < len(keys):
        end, positives = first, 0
        while end < len(keys) and keys[order[end]] == keys[order[first]]:
            end, positives = end + 1, positives + positive[order[end]]
        others = end - first - positives
        for place in range(first, end):
            row = order[place]
            below[row] = passed_negatives + others / 2 if positive[row] else passed_positives + positives / 2
        first, passed_negatives, passed_positives = (
            end,
            passed_negatives + others,
            passed_positives + positives,
        )
    return below


def delong_variance(influence: np.ndarray, converters: ArrayLike) -> float:
    """Return the variance of the mean of some campaigns' AUCs: Σ influence², and a small floor.

    The floor is one converter's worth of the variance of chance, so that a few lucky ones cannot make it vanish.

    Args:
        influence: The centred influence on that mean of each independent source of error, such as a user.
        converters: (campaigns,). The number of converters behind each AUC.
    """
    counts = np.asarray(converters, float)
    return float(np.square(influence).sum() + np.mean(counts**-2) / len(counts) / 12)


class Pairs:
    """The pairs of a converter and a non-converter that an AUC compares. Strata that lack a class take no part.

    Every method takes `scores` for all rows, (rows,), whether they take part or not.

    Args:
        labels: (rows,) booleans, true for a converter.
        strata: (rows,). Rows are compared only where this is equal. It may have up to 65,536 distinct values.
        wanted: (rows,). A mask of the rows to use. None is all.
        users: (rows,). Rows with the same value are one source of error. With None, each row is one.

    Attributes:
        positives: The number of converters that take part.
    """

    def __init__(
        self,
        labels: np.ndarray,
        strata: np.ndarray,
        wanted: np.ndarray | None = None,
        users: np.ndarray | None = None,
    ) -> None:
        rows = np.arange(len(labels)) if wanted is None else np.flatnonzero(wanted)
        distinct, codes = np.unique(strata[rows], return_inverse=True)
        if len(distinct) > 2**_STRATUM_BITS:
            raise ValueError(f"An AUC can have up to {2**_STRATUM_BITS:,} strata, not {len(distinct):,}.")
        counts = np.bincount(2 * codes + labels[rows], minlength=2 * len(distinct)).reshape(-1, 2)
        self._counts = np.where(counts.min(axis=1, keepdims=True) > 0, counts, 0)
        """(strata, 2): the non-converters and the converters that take part."""
        compared = self._counts[codes, 0] > 0
        self._rows = rows[compared]
        self._strata = codes[compared]
        self._positive = labels[self._rows]
        self._user_values = np.arange(len(labels)) if users is None else users
        self.positives = int(self._positive.sum())

    @lazy
    def _users(self) -> np.ndarray:
        return np.unique(self._user_values, return_inverse=True)[1]

    def _below(self, scores: np.ndarray) -> np.ndarray:
        keys = _keys(scores[self._rows], self._strata)
        return _others_below(keys, np.argsort(keys), self._positive)

    def _won(self, below: np.ndarray) -> np.ndarray:
        others = self._counts[:, 0]
        strata = self._strata[self._positive]
        return (below[self._positive] - (np.cumsum(others) - others)[strata]) / others[strata]

    def won(self, scores: np.ndarray) -> np.ndarray:
        """Return each converter's placement, (positives,): the share of its pairs that it wins."""
        return self._won(self._below(scores))

    def placements(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `won`, and for each non-converter that takes part, its centred effect on the sum of `won`."""
        below = self._below(scores)
        strata = self._strata[~self._positive]
        others = self._counts[strata, 0]
        beaten = below[~self._positive]
        return self._won(below), (np.bincount(strata, beaten)[strata] / others - beaten) / others

    def tally(self, scores: np.ndarray, sources: np.ndarray, count: int = 0) -> np.ndarray:
        """Sum the placements by source of error. The tallies of different rows add up.

        Args:
            scores: (rows,).
            sources: (rows,). Each row's source of error, numbered from 0.
            count: The least number of sources that the result has.

        Returns:
            (2, sources). Each source's term in the sum of the converters' placements, and its number of converters.
        """
        sources = sources[self._rows]
        terms = np.zeros(len(self._rows))
        terms[self._positive], terms[~self._positive] = self.placements(scores)
        return np.array([np.bincount(sources, values, count) for values in (terms, self._positive)])

    def mean_and_variance(self, scores: np.ndarray, rival: np.ndarray | None = None) -> tuple[float, float]:
        """Return the AUC, less that of the `rival` scores if given, and its variance. There must be a pair."""
        won, converters = self.tally(scores, self._users)
        if rival is not None:
            won = won - self.tally(rival, self._users)[0]
        mean = won.sum() / self.positives
        return float(mean), delong_variance((won - mean * converters) / self.positives, [self.positives])

    def auc(self, scores: np.ndarray) -> float:
        """Return the AUC, or NaN when there is no pair."""
        return float(self.won(scores).mean()) if self.positives else np.nan
