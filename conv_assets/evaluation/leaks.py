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


def telling_features(counts: sparse.csr_array, labels: np.ndarray, strata: np.ndarray) -> pd.DataFrame:
    """The features that surely a tenth of converters hold, the most telling first.

    `converters` and `others` are the shares that hold the feature, matched on strata so that a word of
    certain days is innocent. `odds_ratio` is a lower bound.
    """
    held = presence(counts)
    matched, converters = matched_shares(labels, strata), np.flatnonzero(labels)
    common = np.flatnonzero(np.bincount(held[converters].indices) >= _FEWEST_HOLDERS)
    shares = [np.minimum((weights @ held)[common], 1) for weights in matched]
    (least, _), (_, most) = (
        wilson(share, 1 / (np.square(weights).sum() or 1), _Z)
        for share, weights in zip(shares, matched, strict=True)
    )
    sure = least >= LEAST_SHARE
    least, most = least[sure], most[sure]
    table = {
        "column": common[sure],
        "converters": shares[0][sure],
        "others": shares[1][sure],
        "odds_ratio": least / (1 - least) * (1 - most) / most,
    }
    return pd.DataFrame(table).sort_values("odds_ratio", ascending=False, kind="stable")
