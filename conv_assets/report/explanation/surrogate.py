"""A linear stand-in for a model of unknown form, so that it too can be explained feature by feature."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from conv_assets.training.columns import PAIRS
from conv_assets.training.encoder import Users
from conv_assets.training.scoring import Model

_DAMPING = 0.5


def nearest_linear(model: Model, users: Users) -> np.ndarray:
    """Fit a ridge regression of the model's log-odds on these users, and return its weights over the encoder's
    columns.
    """
    assert model.pairing
    rows, logits = model.pairing.rows(users, np.zeros(len(users), bool)), model.logits(users)
    rows.dense[:, : PAIRS.start] = 100  # the strata's columns are free to serve as an intercept
    columns = sparse.hstack([sparse.csr_array(rows.dense), rows.sparse], "csr", float)
    weights = lsqr(columns, logits, damp=_DAMPING)[0].astype(np.float32)
    weights[: PAIRS.start] = 0
    return weights
