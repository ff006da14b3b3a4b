"""Lift, precision and recall against reach, and calibration, from held-out scores and with 95% intervals.

`weights` are the users that each example stands for: 1 for a converter, and one common value for the rest.
The intervals are Wilson's, widened for the uncertainty of the cut-off. They hold for the models that were fitted:
unlike the AUC's, they are not widened for refitting.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from conv_assets.maths.folds import FOLDS

REACHES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
FINE_REACHES = (0.001, 0.002, 0.005, *(k / 200 for k in range(2, 20)), *(k / 100 for k in range(10, 101)))
"""These hold `REACHES`, and lie close enough to interpolate between."""
FEWEST_CONVERTERS = 10
_Z = 1.96
_CONVERTERS_PER_BIN, _MOST_BINS = 20, 8


def with_interval(*names: str) -> list[str]:
    return [name + end for name in names for end in ("", "_low", "_high")]


LIFT_COLUMNS = ["reach", *with_interval("lift", "precision", "recall")]
CALIBRATION_COLUMNS = ["predicted", *with_interval("observed"), "users", "converters"]


def wilson(share: ArrayLike, trials: ArrayLike, z: float = _Z) -> tuple[np.ndarray, np.ndarray]:
    share, pull = np.clip(share, 0, 1), z**2 / np.asarray(trials)
    centre, half = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return np.clip((centre - half) / (1 + pull), 0, share), np.clip((centre + half) / (1 + pull), share, 1)


def matched_shares(labels: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each example's share of the converters, and of the others once spread over the strata as they are.

    Whatever only tells strata apart, such as a word in the news, is then equally common in both classes.
    """
    converters, others = np.bincount(strata, labels)[strata], np.bincount(strata, ~labels)[strata]
    positive = labels & (others > 0)
    count = max(positive.sum(), 1)
    return positive / count, ~labels * converters / np.maximum(others, 1) / count


def _centred(scores: np.ndarray, periods: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Less the fold's mean, and then the period's mean in the other folds: its own would remove noise too."""
    scores = scores - np.bincount(folds, scores)[folds] / np.bincount(folds)[folds]
    strata = periods * FOLDS + folds
    total, count = (
        np.bincount(periods, each)[periods] - np.bincount(strata, each)[strata] for each in (scores, None)
    )
    return scores - total / np.maximum(count, 1)


def lift_table(
    labels: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    periods: np.ndarray,
    folds: np.ndarray,
    users: np.ndarray | None = None,
    reaches: Sequence[float] = REACHES,
) -> pd.DataFrame:
    """A row for each of `reaches`, or none with too few converters. Tied users are reached in equal part.

    As with AUC, periods and folds can earn nothing, since the classes are matched on both. Ranking each
    period apart would not do: most are too small to have a top 1%. One of `users` who converts in several periods
    narrows the intervals no more than if their ranks were all alike.
    """
    positive, negative = matched_shares(labels, periods * FOLDS + folds)
    count = float(np.count_nonzero(positive))
    if count < FEWEST_CONVERTERS or not np.isfinite(scores).all():
        return pd.DataFrame(columns=LIFT_COLUMNS, dtype=float)
    if users is not None:
        count = count**2 / np.square(np.unique(users[positive > 0], return_counts=True)[1]).sum()
    rate, reach = labels.sum() / weights.sum(), np.array(reaches)
    place = np.unique(-_centred(scores, periods, folds).round(9), return_inverse=True)[1] + 1
    found = np.bincount(place, positive).cumsum()
    reached = rate * found + (1 - rate) * np.bincount(place, negative).cumsum()
    recall = np.interp(reach, reached, found)
    # The cut-off is itself estimated from the non-converters, which widens the variance of what it finds.
    eased = (count * recall + 0.5) / (count + 1)
    cut_off = np.square((1 - rate) * eased / reach) * reach * (1 - reach) * np.square(negative).sum()
    low, high = wilson(recall, 1 / (1 / count + cut_off / (eased * (1 - eased))))
    all_convert = reach / wilson(rate, count / rate)[0]
    recalls = np.array([recall, low, np.minimum(high, all_convert)])
    precision = recall * rate / reach
    precisions = precision, *wilson(precision, reach / rate / (1 / count + cut_off / eased))
    return pd.DataFrame(
        dict(zip(LIFT_COLUMNS, [reach, *recalls / reach, *precisions, *recalls], strict=True))
    )


def calibration_table(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """Predicted and observed conversion rates, in 2 to 8 groups by probability that each expect as many converters."""
    if labels.sum() < FEWEST_CONVERTERS or labels.all() or not np.isfinite(probabilities).all():
        return pd.DataFrame(columns=CALIBRATION_COLUMNS, dtype=float)
    bins = int(np.clip(labels.sum() // _CONVERTERS_PER_BIN, 2, _MOST_BINS))
    place = np.unique(probabilities, return_inverse=True)[1]
    expected = np.bincount(place, weights * probabilities)
    middles = (expected.cumsum() - expected / 2) / expected.sum()
    group = np.unique((middles * bins).astype(int)[place], return_inverse=True)[1]
    users, converters, sampled = np.bincount(group, weights), np.bincount(group, labels), np.bincount(group)
    # The interval is found on the sample, whose odds are the true odds times the weight of a non-converter.
    weight = weights[~labels].mean()
    bounds = [share / (share + (1 - share) * weight) for share in wilson(converters / sampled, sampled)]
    predicted = np.bincount(group, weights * probabilities) / users
    columns = [predicted, converters / users, *bounds, users.round().astype(int), converters.astype(int)]
    return pd.DataFrame(dict(zip(CALIBRATION_COLUMNS, columns, strict=True)))
