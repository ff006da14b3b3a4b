"""Mean AUCs and their paired differences, with intervals for the test users and the draws."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from conv_assets.models.folds import FOLDS, Split
from conv_assets.models.ranking import Pairs

BUCKETS = 256
"""Users are summed by a hash of their id, so one who is in several campaigns is one source of error."""
_SHARED_TRAINING = 2.0
"""Each fold's labels also train the other folds' models. At worst, that doubles the variance."""


class Judge(Pairs):
    """The held-out users of one campaign. Tallies of different folds add up."""

    def __init__(self, split: Split, buckets: np.ndarray) -> None:
        super().__init__(split.labels, split.periods * FOLDS + split.folds)
        self._converters, self._others = (
            buckets[self._rows[side]] for side in (self._positive, ~self._positive)
        )

    def tally(self, scores: np.ndarray) -> np.ndarray:
        """(2, BUCKETS): each bucket's part in the sum of the converters' AUCs, and its converters."""
        won, effects = self.placements(scores)
        part = np.bincount(self._converters, won, BUCKETS) + np.bincount(self._others, effects, BUCKETS)
        return np.array([part, np.bincount(self._converters, minlength=BUCKETS)])


def _linearised(tallies: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The campaigns' mean AUC in each draw, and each bucket's influence on the mean of those."""
    won, converters = np.moveaxis(np.array(tallies), 2, 0)
    count = converters.sum(axis=-1, keepdims=True)
    aucs = won.sum(axis=-1, keepdims=True) / count
    return aucs.mean(axis=(0, 2)), ((won - aucs * converters) / count).mean(axis=(0, 1))


def estimate(
    tallies: Sequence[np.ndarray], baseline: Sequence[np.ndarray] | None = None
) -> tuple[float, float, float]:
    """The mean AUC, less the baseline's if one is given, and its 95% interval.

    There is one (draws, 2, BUCKETS) array for each campaign, and campaigns weigh the same. The variance is
    DeLong's for the test users plus that of the mean over draws, with Satterthwaite's degrees of freedom.
    """
    by_draw, influence = _linearised(tallies)
    if baseline is not None:
        other = _linearised(baseline)
        by_draw, influence = by_draw - other[0], influence - other[1]
    counts, mean = np.array([tally[0, 1].sum() for tally in tallies]), float(by_draw.mean())
    if np.allclose(by_draw, 0.5 * (baseline is None), rtol=0, atol=1e-9) and np.allclose(influence, 0):
        return mean, mean, mean  # a constant score, or a model against itself
    chance = np.mean(counts**-2.0) / len(counts) / 12  # so that a few lucky converters cannot make it vanish
    users = _SHARED_TRAINING * (np.square(influence).sum() + chance)
    draws = by_draw.var(ddof=1) / len(by_draw)
    converters = min(len(counts) ** 2 / np.sum(1 / counts), BUCKETS)
    freedom = (users + draws) ** 2 / (users**2 / (converters - 1) + draws**2 / (len(by_draw) - 1))
    reach = float(stats.t.ppf(0.975, freedom) * np.sqrt(users + draws))
    return mean, max(mean - reach, 0.0 if baseline is None else -1.0), min(mean + reach, 1.0)
