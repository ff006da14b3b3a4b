"""The 80% interval of a forecast number of converters."""

import numpy as np
from scipy.special import betainc, nbdtrik, ndtr, ndtri

COVERAGE = 0.8
"""The share of outcomes that an interval should hold."""
USUAL_ERROR = 0.45
"""The relative error of a forecast's level that is assumed where none was measured."""
_LEVELS = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2
_CANDIDATE_ERRORS = np.geomspace(0.05, 2, 14)
_PRIOR_ERROR, _PRIOR_REPLAYS = 0.15, 3
_REPLAY_COVERAGE = 0.84
"""The share of replays that an interval must hold. Later days bring surprises that the replayed ones did not."""
_SIZE_BANDWIDTH = 0.6
"""On a log scale, how far a replay's sizes may be from a new forecast's and still tell of its error."""
_LEAST_LIKENESS = 1e-3


def count_interval(expected: float, error: float | None) -> tuple[int, int]:
    """Return the lowest and the highest count of the 80% interval around an expected number of converters.

    The count is Poisson around a level that is itself uncertain, which makes it negative binomial.

    Args:
        expected: The forecast, for all users or for any list of them.
        error: The standard deviation of the true level over the forecast one. None stands for `USUAL_ERROR`.
    """
    if expected <= 0:
        return 0, 0
    shape = (error or USUAL_ERROR) ** -2
    success = shape / (shape + expected)
    # Counts are whole, so each end is put where the probability beyond it comes closest to a tenth.
    counts = np.ceil(nbdtrik(_LEVELS, shape, success)) - np.array([[1], [0]])
    cumulative = np.where(counts < 0, 0, betainc(shape, np.maximum(counts, 0) + 1, success))
    below_low, high = counts[np.abs(cumulative - _LEVELS).argmin(axis=0), [0, 1]]
    return int(min(below_low + 1, np.floor(expected))), int(max(high, np.ceil(expected)))


def _shares_inside(expected: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return (`_CANDIDATE_ERRORS`, forecasts): how much of each real count lies in the forecast's middle 80%.

    A count on the edge lies inside in part, so that small counts do not make an interval seem wider than it is.
    """
    shape = _CANDIDATE_ERRORS[:, None] ** -2
    success = shape / (shape + expected)
    up_to = betainc(shape, real + 1, success)
    below = np.where(real > 0, betainc(shape, np.maximum(real, 1), success), 0)
    return (up_to.clip(*_LEVELS) - below.clip(*_LEVELS)) / np.maximum(up_to - below, 1e-12)


def fit_errors(
    forecasts: np.ndarray, replayed: np.ndarray, real: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each forecast's `error` for `count_interval`: the one whose intervals held the replays like it.

    A weak prior decides where such replays are few.

    Args:
        forecasts: (forecasts, sizes). The expected converters, and then any other sizes by which to judge likeness.
        replayed: (replays, sizes). The same of earlier days.
        real: (replays,). The converters that followed.
        weights: (replays,). How much each counts.
    """
    inside = _shares_inside(replayed[:, 0], real)
    inside_by_prior = 2 * ndtr(ndtri(_LEVELS[1]) * _CANDIDATE_ERRORS / _PRIOR_ERROR) - 1
    replayed_sizes = np.log1p(replayed)
    log_errors = []
    for sizes in np.log1p(forecasts):
        squared_distances = np.square((sizes - replayed_sizes) / _SIZE_BANDWIDTH).sum(axis=1)
        likeness = weights * (np.exp(-0.5 * squared_distances) + _LEAST_LIKENESS)
        coverage = (inside @ likeness + _PRIOR_REPLAYS * inside_by_prior) / (likeness.sum() + _PRIOR_REPLAYS)
        log_errors.append(
            np.interp(_REPLAY_COVERAGE, np.maximum.accumulate(coverage), np.log(_CANDIDATE_ERRORS))
        )
    return np.exp(log_errors)
