"""Cross-validated AUC with a 95% interval."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from conv_assets.maths.folds import FOLDS, Split

FEWEST_CONVERTERS = 3


@dataclass(frozen=True)
class Auc:
    """An AUC with its 95% interval. All three are NaN if it cannot be measured."""

    auc: float = np.nan
    auc_low: float = np.nan
    auc_high: float = np.nan


def _instability(scores: np.ndarray) -> float:
    """Return the factor, from 1 to 2, by which cross-validation widens the variance.

    Each fold's labels also train the other folds' models, so the folds' errors are correlated. Models that fit
    only noise share half their data, correlate by ½ and have twice the variance; identical models have none extra.
    """
    if len(scores) < 2 or not scores.std(axis=0).all():
        return 2.0
    agreement = np.corrcoef(scores.T)[np.triu_indices(FOLDS, 1)].mean()
    return float(np.clip(3 - 2 * agreement, 1, 2))


def cross_validated_auc(split: Split, scores: np.ndarray, wanted: np.ndarray | None = None) -> Auc:
    """Return the AUC of held-out scores. Its interval is Wilson's, at the sample size that matches DeLong's variance.

    Args:
        split: The examples' labels, folds and strata.
        scores: (examples, fits), or (examples,) for a ranking that no fold took part in.
        wanted: Marks the examples to measure on. By default all count.
    """
    pairs = split.pairs(wanted)
    if pairs.positives < FEWEST_CONVERTERS:
        return Auc()
    auc, variance = pairs.mean_and_variance(split.held_out(scores) if scores.ndim == 2 else scores)
    count = pairs.positives
    if scores.ndim == 2:
        variance *= _instability(scores[~split.labels, :FOLDS])
    smoothed = (count * auc + 0.5) / (count + 1)
    # Wilson's z²/n, where n is the effective sample size.
    shrinkage = stdtrit(count, 0.975) ** 2 * variance / (smoothed * (1 - smoothed))
    centre = auc + shrinkage / 2
    half_width = np.sqrt(shrinkage * auc * (1 - auc) + shrinkage**2 / 4)
    low = float(centre - half_width) / (1 + shrinkage)
    high = float(centre + half_width) / (1 + shrinkage)
    return Auc(auc, max(low, 0.0), min(high, 1.0))
