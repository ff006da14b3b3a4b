"""AUC within strata: a converter is compared only with non-converters of the same stratum."""

import numpy as np
from numpy.typing import ArrayLike

from conv_assets.maths.jit import kernel
from conv_assets.project.basics.lazy import lazy

_STRATUM_BITS = 16


def _keys(scores: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Integers in the order of stratum and then score, so that one sort serves all. Scores keep ten digits."""
    bits = (scores.astype(np.float64) + 0.0).view(np.int64)  # adding zero turns -0 into 0
    ordered = bits ^ (bits >> 63 & np.iinfo(np.int64).max)
    return (strata.astype(np.uint64) << (64 - _STRATUM_BITS)) + (
        (ordered >> _STRATUM_BITS) + 2 ** (63 - _STRATUM_BITS)
    ).view(np.uint64)


@kernel
def _others_below(keys: np.ndarray, order: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each row, how many of the other class have a lower key. A tie counts half. `order` sorts the keys."""
    below, first, passed, passed_positives = np.empty(len(keys)), 0, 0, 0
    while first < len(keys):
        end, positives = first, 0
        while end < len(keys) and keys[order[end]] == keys[order[first]]:
            end, positives = end + 1, positives + positive[order[end]]
        others = end - first - positives
        for place in range(first, end):
            row = order[place]
            below[row] = passed + others / 2 if positive[row] else passed_positives + positives / 2
        first, passed, passed_positives = end, passed + others, passed_positives + positives
    return below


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
        distinct, codes = np.unique(strata[rows], return_inverse=True)
        if len(distinct) > 2**_STRATUM_BITS:
            raise ValueError(f"An AUC can have up to {2**_STRATUM_BITS:,} strata, not {len(distinct):,}.")
        counts = np.bincount(2 * codes + labels[rows], minlength=2 * len(distinct)).reshape(-1, 2)
        self._counts = counts * (counts.min(axis=1, keepdims=True) > 0)
        """(strata, 2): the non-converters and the converters that take part."""
        compared = self._counts[codes, 0] > 0
        self._rows, self._strata = rows[compared], codes[compared]
        self._positive, self._user_values = (
            labels[self._rows],
            np.arange(len(labels)) if users is None else users,
        )
        self.positives = int(self._positive.sum())

    @lazy
    def _users(self) -> np.ndarray:
        return np.unique(self._user_values, return_inverse=True)[1]

    def _below(self, scores: np.ndarray) -> np.ndarray:
        keys = _keys(scores[self._rows], self._strata)
        return _others_below(keys, np.argsort(keys), self._positive)

    def _won(self, below: np.ndarray) -> np.ndarray:
        others, strata = self._counts[:, 0], self._strata[self._positive]
        return (below[self._positive] - (np.cumsum(others) - others)[strata]) / others[strata]

    def won(self, scores: np.ndarray) -> np.ndarray:
        """Each converter's share of pairs won."""
        return self._won(self._below(scores))

    def placements(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`won`, and each non-converter's effect on their sum, centred."""
        below, strata = self._below(scores), self._strata[~self._positive]
        others, beaten = self._counts[strata, 0], below[~self._positive]
        return self._won(below), (np.bincount(strata, beaten)[strata] / others - beaten) / others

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
        return float(self.won(scores).mean()) if self.positives else np.nan
