"""Features that tell converters from other users better than an interest could."""

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.evaluation.lift import matched_shares, wilson
from conv_assets.maths.bayes import presence

LEAST_SHARE = 0.1
LEAST_ODDS_RATIO = 15.0
_FEWEST_HOLDERS = 5
"""Any one converter holds some rare features."""
_Z = 3.0
"""Wide, since every feature is tried."""


def _effective_size(weights: np.ndarray) -> float:
    """Return the effective size of a sample whose weights sum to 1."""
    return 1 / (np.square(weights).sum() or 1)


def telling_features(counts: sparse.csr_array, labels: np.ndarray, strata: np.ndarray) -> pd.DataFrame:
    """Return the features that surely a tenth of converters hold, with the highest odds ratio first.

    Args:
        counts: The examples' profiles, (examples, features).
        labels: Whether each example converted.
        strata: The stratum of each example. The classes are matched on it, so that a word of certain days is innocent.

    Returns:
        For each feature its `column`, the shares of `converters` and of `others` that hold it, and a lower bound of its
        `odds_ratio`.
    """
    held = presence(counts)
    converter_weights, other_weights = matched_shares(labels, strata)
    common = np.flatnonzero(np.bincount(held[np.flatnonzero(labels)].indices) >= _FEWEST_HOLDERS)
    converter_share = np.minimum((converter_weights @ held)[common], 1)
    other_share = np.minimum((other_weights @ held)[common], 1)
    converter_low, _ = wilson(converter_share, _effective_size(converter_weights), _Z)
    _, other_high = wilson(other_share, _effective_size(other_weights), _Z)
    is_sure = converter_low >= LEAST_SHARE
    converter_low = converter_low[is_sure]
    other_high = other_high[is_sure]
    table = {
        "column": common[is_sure],
        "converters": converter_share[is_sure],
        "others": other_share[is_sure],
        "odds_ratio": converter_low / (1 - converter_low) * (1 - other_high) / other_high,
    }
    return pd.DataFrame(table).sort_values("odds_ratio", ascending=False, kind="stable")
