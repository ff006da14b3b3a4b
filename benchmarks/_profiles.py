"""Simulated seed sets for the solver benchmarks: binary profiles with Zipf frequencies and a planted signal."""

import numpy as np
from scipy import sparse

from conv_assets.maths.design import Rows

FEATURES = 70_000
_DRAWS_PER_ROW = 107
"""Leaves about 96 distinct features a row."""


def seed_set(rows: int, campaign: int) -> Rows:
    """About 5% of the rows are converters, through weights that are part shared and part the campaign's own."""
    shared, random = np.random.default_rng(0).normal(size=FEATURES), np.random.default_rng([1, campaign])
    ranks = 3 * ((FEATURES / 3 + 1) ** random.random((rows, _DRAWS_PER_ROW), np.float32) - 1)
    columns = np.sort(np.minimum(ranks.astype(np.int32), FEATURES - 1))
    distinct = np.diff(columns, prepend=-1) > 0
    indptr = np.concatenate([[0], np.cumsum(distinct.sum(axis=1))]).astype(np.int32)
    matrix = sparse.csr_array((np.ones(indptr[-1], np.float32), columns[distinct], indptr), (rows, FEATURES))
    scores = matrix @ (shared + random.normal(size=FEATURES))
    return Rows.of(matrix, random.logistic(size=rows) < 1.3 * (scores - scores.mean()) / scores.std() - 3.6)


def metadata(campaigns: int) -> np.ndarray:
    """50 of 500 words for each campaign, at unit length."""
    words = np.zeros((campaigns, 500), np.float32)
    words[:, :50] = 50**-0.5
    return np.random.default_rng(2).permuted(words, axis=1)
