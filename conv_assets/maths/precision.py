"""Rounding away digits that hold only the solver's noise, so that what is stored compresses."""

import numpy as np

WEIGHT_BITS, SCORE_BITS = 8, 12
"""A weight moves by at most 0.4% and a score by 0.025%, whatever its size. No fit knows either that well."""


def rounded(values: np.ndarray, bits: int = WEIGHT_BITS) -> np.ndarray:
    """Round each value to the nearest float32 that has only `bits` significant binary digits, of its 24."""
    dropped = 24 - bits
    patterns = np.ascontiguousarray(values, np.float32).view(np.uint32)
    half = 1 << (dropped - 1)
    return (((patterns + half) >> dropped) << dropped).view(np.float32)
