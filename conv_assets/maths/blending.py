"""How much the trees count beside the linear model, as days that neither learned from show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conv_assets.maths.folds import FINAL, FOLDS, Split

SHARES = np.array([0, 0.25, 0.5, 0.75, 1])
_FEWEST_CONVERTERS = 20
_FULL_VOICE = 50
"""A campaign with more converters than this has no more say."""


@dataclass(frozen=True)
class Votes:
    """One campaign's evidence from later days."""

    won: np.ndarray
    """(folds, `SHARES`): the converters' summed shares of pairs won."""
    converters: np.ndarray

    @staticmethod
    def of(split: Split, linear: np.ndarray, trees: np.ndarray, trust: float) -> "Votes":
        folds = [split.pairs(split.folds == fold) for fold in range(FOLDS)]
        won = [[pairs.won(blend(linear, trees, share * trust)).sum() for share in SHARES] for pairs in folds]
        return Votes(np.array(won), np.array([pairs.positives for pairs in folds]))


def blend(linear: np.ndarray, trees: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    return (1 - share) * linear + share * trees


def _peak(won: np.ndarray) -> float:
    """The best share on a parabola through the measured ones, so that a near tie makes no score jump."""
    shares = np.linspace(0, 1, 1001)
    return float(shares[np.argmax(np.polyval(np.polyfit(SHARES, won - won[0], 2), shares))])


def tree_shares(votes: Sequence[Votes]) -> list[float]:
    """The share with the best AUC over all campaigns, 0 unless another beats it.

    There is one for each fold of users, chosen without that fold so that it can be reported on. The last is served.
    """
    shares = []
    for fit in range(FINAL + 1):
        used = np.arange(FOLDS) != fit
        won = sum(
            (each.won[used].sum(axis=0) / max(each.converters.sum() / _FULL_VOICE, 1) for each in votes),
            0 * SHARES,
        )
        enough = sum(each.converters[used].sum() for each in votes) >= _FEWEST_CONVERTERS
        shares.append(_peak(won) if enough else 0.0)
    return shares
