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


class HeldOutAuc:
    """Tallies the AUC of scores on one campaign's held-out examples. `buckets` has each example's bucket."""

    def __init__(self, split: Split, buckets: np.ndarray) -> None:
        self._pairs = split.pairs()
        self._buckets = buckets

    def tally(self, scores: np.ndarray) -> np.ndarray:
        """Return the placements and the converters by bucket, (2, BUCKETS): see `Pairs.tally`."""
        return self._pairs.tally(scores, self._buckets, BUCKETS)


def _linearised(tallies: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each fold's term in the campaigns' mean AUC, (folds, draws), and each bucket's influence on that mean."""
    won, converters = np.moveaxis(np.array(tallies), 3, 0)
    count = converters.sum(axis=(1, 3), keepdims=True)
    aucs = won.sum(axis=(1, 3), keepdims=True) / count
    influence = ((won - aucs * converters) / count).sum(axis=1).mean(axis=(0, 1))
    return (won / count).sum(axis=3).mean(axis=0), influence


def estimate(
    tallies: Sequence[np.ndarray], baseline: Sequence[np.ndarray] | None = None
) -> tuple[float, float, float]:
    """Estimate the mean AUC of some campaigns, which weigh the same.

    The variance is DeLong's for the test users plus that of each fold's own draws. The degrees of freedom are
    Satterthwaite's.

    Args:
        tallies: One array of (folds, draws, 2, BUCKETS) for each campaign.
        baseline: The same for another model on the same users, whose AUC is then subtracted.

    Returns:
        The estimate, and the lower and upper end of its 95% interval.
    """
    terms, influence = _linearised(tallies)
    if baseline is not None:
        baseline_terms, baseline_influence = _linearised(baseline)
        terms = terms - baseline_terms
        influence = influence - baseline_influence
    counts = np.array([tally[:, 0, 1].sum() for tally in tallies])
    mean = float(terms.sum(axis=0).mean())
    no_skill = 0.5 if baseline is None else 0.0
    if abs(mean - no_skill) < 1e-9 and np.allclose(influence, 0):
        return mean, mean, mean  # a constant score, or a model against itself
    user_variance = _SHARED_TRAINING * delong_variance(influence, counts)
    converters = min(len(counts) ** 2 / np.sum(1 / counts), BUCKETS)
    draws = terms.shape[1]
    draw_variances = terms.var(axis=1, ddof=1) / draws
    variance = user_variance + draw_variances.sum()
    degrees_of_freedom = variance**2 / (
        user_variance**2 / (converters - 1) + np.square(draw_variances).sum() / (draws - 1)
    )
    half_width = float(stdtrit(degrees_of_freedom, 0.975) * np.sqrt(variance))
    return mean, max(mean - half_width, 0.0 if baseline is None else -1.0), min(mean + half_width, 1.0)
