"""Cross-validated AUC with a 95% interval."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from conv_assets.maths.folds import FOLDS, Split

FEWEST_CONVERTERS = 3


@dataclass(frozen=True)
class Auc:
    """NaN throughout when it cannot be measured."""

    auc: float = np.nan
    auc_low: float = np.nan
    auc_high: float = np.nan


def _instability(scores: np.ndarray) -> float:
    """The factor, from 1 to 2, by which cross-validation widens the variance.

    Each fold's labels also train the other folds' models, so the folds' errors are correlated. Models that fit
    only noise share half their data, correlate by ½ and have twice the variance; identical models have none extra.
    """
    if len(scores) < 2 or not scores.std(axis=0).all():
        return 2.0
    agreement = np.corrcoef(scores.T)[np.triu_indices(FOLDS, 1)].mean()
    return float(np.clip(3 - 2 * agreement, 1, 2))


def cross_validated_auc(split: Split, scores: np.ndarray, wanted: np.ndarray | None = None) -> Auc:
    """`scores` is (examples, fits), or one column for a ranking that no fold took part in.

    The interval is Wilson's, at the sample size that matches DeLong's variance.
    """
    pairs = split.pairs(wanted)
    if pairs.positives < FEWEST_CONVERTERS:
        return Auc()
    auc, variance = pairs.mean_and_variance(split.held_out(scores) if scores.ndim == 2 else scores)
    count = pairs.positives
    if scores.ndim == 2:
        variance *= _instability(scores[~split.labels, :FOLDS])
    eased = (count * auc + 0.5) / (count + 1)
    pull = stdtrit(count, 0.975) ** 2 * variance / (eased * (1 - eased))
    centre, reach = auc + pull / 2, np.sqrt(pull * auc * (1 - auc) + pull**2 / 4)
    return Auc(
        auc, max(float(centre - reach) / (1 + pull), 0.0), min(float(centre + reach) / (1 + pull), 1.0)
    )
