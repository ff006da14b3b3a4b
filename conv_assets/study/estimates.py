"""Mean AUCs and their paired differences, with intervals for the test users and the draws."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from conv_assets.maths.folds import Split
from conv_assets.maths.ranking import delong_variance

BUCKETS = 256
"""Users are summed by a hash of their id, so one who is in several campaigns is one source of error."""
_SHARED_TRAINING = 2.0
"""Each fold's labels also train the other folds' models. At worst, that doubles the variance."""


class Judge:
    """The held-out users of one campaign."""

    def __init__(self, split: Split, buckets: np.ndarray) -> None:
        self._pairs, self._buckets = split.pairs(), buckets

    def tally(self, scores: np.ndarray) -> np.ndarray:
        """(2, BUCKETS): see `Pairs.tally`."""
        return self._pairs.tally(scores, self._buckets, BUCKETS)


def _linearised(tallies: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's term in the campaigns' mean AUC, (folds, draws), and each bucket's influence on it."""
    won, converters = np.moveaxis(np.array(tallies), 3, 0)
    count = converters.sum(axis=(1, 3), keepdims=True)
    aucs = won.sum(axis=(1, 3), keepdims=True) / count
    influence = ((won - aucs * converters) / count).sum(axis=1).mean(axis=(0, 1))
    return (won / count).sum(axis=3).mean(axis=0), influence


def estimate(
    tallies: Sequence[np.ndarray], baseline: Sequence[np.ndarray] | None = None
) -> tuple[float, float, float]:
    """The mean AUC, less the baseline's if one is given, and its 95% interval.

    There is one (folds, draws, 2, BUCKETS) array for each campaign, and campaigns weigh the same. The
    variance is DeLong's for the test users plus that of each fold's own draws; the degrees of freedom are
    Satterthwaite's.
    """
    terms, influence = _linearised(tallies)
    if baseline is not None:
        other = _linearised(baseline)
        terms, influence = terms - other[0], influence - other[1]
    counts, mean = np.array([tally[:, 0, 1].sum() for tally in tallies]), float(terms.sum(axis=0).mean())
    if abs(mean - 0.5 * (baseline is None)) < 1e-9 and np.allclose(influence, 0):
        return mean, mean, mean  # a constant score, or a model against itself
    users = _SHARED_TRAINING * delong_variance(influence, counts)
    converters, draws = min(len(counts) ** 2 / np.sum(1 / counts), BUCKETS), terms.shape[1]
    drawn = terms.var(axis=1, ddof=1) / draws
    variance = users + drawn.sum()
    freedom = variance**2 / (users**2 / (converters - 1) + np.square(drawn).sum() / (draws - 1))
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return mean, max(mean - reach, 0.0 if baseline is None else -1.0), min(mean + reach, 1.0)
