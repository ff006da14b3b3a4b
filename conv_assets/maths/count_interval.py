"""The 80% interval of a forecast number of converters."""

import numpy as np
from scipy.special import betainc, gammaln, nbdtrik

COVERAGE = 0.8
"""The share of outcomes that an interval should hold."""
USUAL_ERROR = 0.45
"""The relative error of a forecast's level that is assumed where none was measured."""
_CANDIDATE_ERRORS = np.geomspace(0.05, 2, 40)
_PRIOR_ERROR, _PRIOR_LOG_DEVIATION = 0.25, 0.6
_SIZE_BANDWIDTH = 0.7
"""On a log scale, how far a replayed forecast's size may be from a new one's and still tell of its error."""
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
    levels = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2
    # Counts are whole, so each end is put where the probability beyond it comes closest to a tenth.
    counts = np.ceil(nbdtrik(levels, shape, success)) - np.array([[1], [0]])
    cumulative = np.where(counts < 0, 0, betainc(shape, np.maximum(counts, 0) + 1, success))
    below_low, high = counts[np.abs(cumulative - levels).argmin(axis=0), [0, 1]]
    return int(min(below_low + 1, np.floor(expected))), int(max(high, np.ceil(expected)))


def fit_errors(
    forecasts: np.ndarray, replayed: np.ndarray, real: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each forecast's `error` for `count_interval`: the one that best explains replays of about its size.

    A weak prior decides where the replays are few.

    Args:
        forecasts: (forecasts,). The expected converters whose errors are wanted.
        replayed: (replays,). What was expected on earlier days.
        real: (replays,). What followed.
        weights: (replays,). How much each counts.
    """
    shape = _CANDIDATE_ERRORS[:, None] ** -2
    log_likelihoods = (
        gammaln(real + shape)
        - gammaln(shape)
        - real * np.log(shape + replayed)
        - shape * np.log1p(replayed / shape)
    )
    log_prior = -0.5 * (np.log(_CANDIDATE_ERRORS / _PRIOR_ERROR) / _PRIOR_LOG_DEVIATION) ** 2
    errors = np.empty(len(forecasts))
    for index, forecast in enumerate(forecasts):
        distances = (np.log1p(forecast) - np.log1p(replayed)) / _SIZE_BANDWIDTH
        likeness = np.exp(-0.5 * distances**2) + _LEAST_LIKENESS
        errors[index] = _CANDIDATE_ERRORS[np.argmax(log_likelihoods @ (weights * likeness) + log_prior)]
    return errors
