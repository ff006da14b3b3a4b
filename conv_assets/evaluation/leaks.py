"""Features that tell converters from other users better than an interest could."""

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.evaluation.lift import matched_shares, wilson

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
    held = sparse.csr_array((counts.data > 0, counts.indices, counts.indptr), counts.shape)
    shares, bounds = [], []
    for weights in matched_shares(labels, strata):
        shares.append(np.minimum(weights @ held, 1))
        bounds.append(wilson(shares[-1], 1 / (np.square(weights).sum() or 1), _Z))
    columns = np.flatnonzero((bounds[0][0] >= LEAST_SHARE) & (labels.astype(int) @ held >= _FEWEST_HOLDERS))
    least, most = bounds[0][0][columns], bounds[1][1][columns]
    table = {
        "column": columns,
        "converters": shares[0][columns],
        "others": shares[1][columns],
        "odds_ratio": least / (1 - least) * (1 - most) / most,
    }
    return pd.DataFrame(table).sort_values("odds_ratio", ascending=False, kind="stable")
