"""The 80% interval of a forecast number of converters."""

import numpy as np
from scipy.special import nbdtrik

COVERAGE = 0.8
"""The share of outcomes that an interval should hold."""
USUAL_ERROR = 0.45
"""The relative error of a forecast's level that is assumed where none was measured."""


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
    tail = (1 - COVERAGE) / 2
    low, high = np.ceil(nbdtrik([tail, 1 - tail], shape, shape / (shape + expected)))
    return int(min(low, np.floor(expected))), int(max(high, np.ceil(expected)))
