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
"""The shares of all users at which `lift.csv` gives the lift."""
FINE_REACHES = (
    *(0.001, 0.002, 0.005),
    *(half_percent / 200 for half_percent in range(2, 20)),
    *(percent / 100 for percent in range(10, 101)),
)
"""These hold `REACHES`, and lie close enough to interpolate between."""
FEWEST_CONVERTERS = 10
_Z = 1.96
_CONVERTERS_PER_BIN = 20
_MOST_BINS = 8


def with_interval(*names: str) -> list[str]:
    """Return these column names, each followed by those of the two ends of its interval."""
    return [name + suffix for name in names for suffix in ("", "_low", "_high")]


LIFT_COLUMNS = ["reach", *with_interval("lift", "precision", "recall")]
CALIBRATION_COLUMNS = ["predicted", *with_interval("observed"), "users", "converters"]


def wilson(share: ArrayLike, trials: ArrayLike, z: float = _Z) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and high ends of Wilson's interval for a share of so many trials, at `z` standard errors."""
    share = np.clip(share, 0, 1)
    shrinkage = z**2 / np.asarray(trials)
    centre = share + shrinkage / 2
    half_width = np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4)
    low = (centre - half_width) / (1 + shrinkage)
    high = (centre + half_width) / (1 + shrinkage)
    return np.clip(low, 0, share), np.clip(high, share, 1)


def matched_shares(labels: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each example's share of the converters, and its share of the non-converters.

    The non-converters are reweighted to be spread over the strata as the converters are. Whatever only tells strata
    apart, such as a word in the news, is then equally common in both classes. A converter whose stratum has no
    non-converter gets no share.
    """
    converters = np.bincount(strata, labels)[strata]
    others = np.bincount(strata, ~labels)[strata]
    is_matched = labels & (others > 0)
    count = max(is_matched.sum(), 1)
    return is_matched / count, np.where(labels, 0, converters / np.maximum(others, 1) / count)


def _centred(scores: np.ndarray, periods: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Subtract the fold's mean, and then the period's mean in the other folds. Its own would remove noise too."""
    scores = scores - np.bincount(folds, scores)[folds] / np.bincount(folds)[folds]
    strata = periods * FOLDS + folds
    total = np.bincount(periods, scores)[periods] - np.bincount(strata, scores)[strata]
    count = np.bincount(periods)[periods] - np.bincount(strata)[strata]
    return scores - total / np.maximum(count, 1)


def lift_table(
    labels: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray,
    periods: np.ndarray,
    folds: np.ndarray,
    users: np.ndarray | None = None,
    reaches: Sequence[float] = REACHES,
    fewest_converters: int = FEWEST_CONVERTERS,
) -> pd.DataFrame:
    """Return `LIFT_COLUMNS` for each of `reaches`, or no rows if there are too few converters.

    Tied users are reached in equal part. As with AUC, periods and folds can earn nothing, since the classes are matched
    on both. Ranking each period apart would not do: most are too small to have a top 1%.

    Args:
        labels: Whether each example converted.
        scores: Each example's held-out score.
        weights: The number of users that each example stands for.
        periods: The number of each example's period.
        folds: The number of each example's fold.
        users: Identifies each example's user. One who converts in several periods then narrows the intervals no more
            than if their ranks were all alike.
        reaches: The shares of all users, from the top of the ranking, at which to measure.
        fewest_converters: With fewer than these there are no rows.
    """
    positive, negative = matched_shares(labels, periods * FOLDS + folds)
    count = float(np.count_nonzero(positive))
    if count < fewest_converters or not np.isfinite(scores).all():
        return pd.DataFrame(columns=LIFT_COLUMNS, dtype=float)
    if users is not None:
        count = count**2 / np.square(np.unique(users[positive > 0], return_counts=True)[1]).sum()
    rate = labels.sum() / weights.sum()
    reach = np.array(reaches)
    rank = np.unique(-_centred(scores, periods, folds).round(9), return_inverse=True)[1] + 1
    cumulative_recall = np.bincount(rank, positive).cumsum()
    reached = rate * cumulative_recall + (1 - rate) * np.bincount(rank, negative).cumsum()
    recall = np.interp(reach, reached, cumulative_recall)
    # The cut-off is itself estimated from the non-converters, which widens the variance of what it finds.
    smoothed = (count * recall + 0.5) / (count + 1)
    cut_off_variance = (
        np.square((1 - rate) * smoothed / reach) * reach * (1 - reach) * np.square(negative).sum()
    )
    low, high = wilson(recall, 1 / (1 / count + cut_off_variance / (smoothed * (1 - smoothed))))
    recall_if_all_convert = reach / wilson(rate, count / rate)[0]
    recalls = np.array([recall, low, np.minimum(high, recall_if_all_convert)])
    precision = recall * rate / reach
    precisions = precision, *wilson(precision, reach / rate / (1 / count + cut_off_variance / smoothed))
    return pd.DataFrame(
        dict(zip(LIFT_COLUMNS, [reach, *recalls / reach, *precisions, *recalls], strict=True))
    )


def calibration_table(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
    """Return `CALIBRATION_COLUMNS`: predicted and observed conversion rates, in 2 to 8 bins by probability.

    Every bin expects about as many converters. There are no rows if the converters are too few.
    """
    if labels.sum() < FEWEST_CONVERTERS or labels.all() or not np.isfinite(probabilities).all():
        return pd.DataFrame(columns=CALIBRATION_COLUMNS, dtype=float)
    bins = int(np.clip(labels.sum() // _CONVERTERS_PER_BIN, 2, _MOST_BINS))
    rank = np.unique(probabilities, return_inverse=True)[1]
    expected = np.bincount(rank, weights * probabilities)
    middles = (expected.cumsum() - expected / 2) / expected.sum()
    group = np.unique((middles * bins).astype(int)[rank], return_inverse=True)[1]
    users = np.bincount(group, weights)
    converters = np.bincount(group, labels)
    sampled = np.bincount(group)
    # The interval is found on the sample, whose odds are the true odds times the weight of a non-converter.
    weight = weights[~labels].mean()
    bounds = [share / (share + (1 - share) * weight) for share in wilson(converters / sampled, sampled)]
    predicted = np.bincount(group, weights * probabilities) / users
    columns = [predicted, converters / users, *bounds, users.round().astype(int), converters.astype(int)]
    return pd.DataFrame(dict(zip(CALIBRATION_COLUMNS, columns, strict=True)))
