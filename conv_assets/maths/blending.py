"""Choosing the weight of the trees in a blend with the linear model, on days that neither learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conv_assets.maths.folds import FINAL, FOLDS, Split

SHARES = np.array([0, 0.25, 0.5, 0.75, 1])
_TYPICAL_WEIGHT, _HALF_TRAINED_CONVERTERS = 0.4, 150
"""The trees' weight in the average campaign's blend. It is halved if they learned from only so many converters."""
_HIGHEST_TYPICAL_SHARE = 0.8
_PRIOR_STRENGTH = 6.0
"""The penalty on the squared distance from the typical share. About 150 converters move the share half-way."""
_FULL_WEIGHT_CONVERTERS = 50
"""A campaign with more converters than this weighs no more than one with this many."""


@dataclass(frozen=True)
class Votes:
    """How well each blend of `SHARES` ranks one campaign's examples of later days."""

    won: np.ndarray
    """(folds, `SHARES`): the converters' summed shares of pairs won."""
    converters: np.ndarray
    """(folds,): the converters that were compared."""

    @staticmethod
    def of(split: Split, linear: np.ndarray, trees: np.ndarray, trust: float) -> "Votes":
        """Measure every blend on each fold.

        Args:
            split: The campaign's examples of later days.
            linear: (examples,). The linear model's scores.
            trees: (examples,). The trees' scores, on the same scale.
            trust: The factor, from 0 to 1, by which this campaign scales every share.
        """
        folds = [split.pairs(split.folds == fold) for fold in range(FOLDS)]
        won = [[pairs.won(blend(linear, trees, share * trust)).sum() for share in SHARES] for pairs in folds]
        return Votes(np.array(won), np.array([pairs.positives for pairs in folds]))


def blend(linear: np.ndarray, trees: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Return (1 − share)·linear + share·trees."""
    return (1 - share) * linear + share * trees


def _best_share(won: np.ndarray) -> float:
    """Return the peak of a parabola through the measured shares, so that a near tie makes no score jump."""
    shares = np.linspace(0, 1, 1001)
    return float(shares[np.argmax(np.polyval(np.polyfit(SHARES, won - won[0], 2), shares))])


def typical_share(converters: int, mean_trust: float) -> float:
    """Return the trees' share to expect before any later day is seen.

    Args:
        converters: How many converters of ongoing campaigns the trees learned from.
        mean_trust: The mean of the factors by which the campaigns scale the share.
    """
    weight = _TYPICAL_WEIGHT * converters / (converters + _HALF_TRAINED_CONVERTERS)
    return min(weight / max(mean_trust, 1e-6), _HIGHEST_TYPICAL_SHARE)


def tree_shares(votes: Sequence[Votes], typical: float = 0.0) -> list[float]:
    """Choose the trees' share by the AUC over all campaigns, shrunk towards a typical share.

    A few dozen converters favour one model or the other almost at random, while a mean of the two is seldom far from
    the best.

    Args:
        votes: Those of the campaigns that later days can test.
        typical: The result of `typical_share`.

    Returns:
        One share for each fold of users, chosen without that fold so that it can be reported on, and last the share
        that is served.
    """
    weights = [1 / max(campaign.converters.sum() / _FULL_WEIGHT_CONVERTERS, 1) for campaign in votes]
    shares = []
    for fit in range(FINAL + 1):
        used = np.arange(FOLDS) != fit
        converters = np.array([campaign.converters[used].sum() for campaign in votes])
        weighted = np.zeros(len(SHARES))
        for campaign, weight in zip(votes, weights, strict=True):
            weighted += weight * campaign.won[used].sum(axis=0)
        won = weighted * converters.sum() / max(converters @ weights, 1)
        shares.append(_best_share(won - _PRIOR_STRENGTH * np.square(SHARES - typical)))
    return shares
