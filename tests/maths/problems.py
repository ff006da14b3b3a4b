"""Small random problems, and their features expanded the way the solvers never do."""

import numpy as np
from scipy import sparse

from conv_assets.maths.design import Rows


def random_campaigns(sizes=(150, 90, 200), features=40, dense=3, seed=0):
    random = np.random.default_rng(seed)
    shared = random.normal(size=dense + features)
    campaigns = []
    for size in sizes:
        matrix = sparse.random_array((size, features), density=0.12, rng=random, dtype=np.float32).tocsr()
        rows = Rows(matrix, random.normal(size=(size, dense)).astype(np.float32), np.zeros(size, bool))
        logits = rows.scores(shared + random.normal(size=len(shared))) - 1.5
        campaigns.append(Rows(rows.sparse, rows.dense, random.logistic(size=size) < logits))
    return campaigns, random.normal(size=(len(sizes), 2))


def expanded(campaigns, prior):
    """[x | x ⊗ z | x in the campaign's own block], each column times its prior deviation."""
    blocks = []
    for c, rows in enumerate(campaigns):
        x = np.hstack([rows.dense, rows.sparse.toarray()]).astype(float)
        own = np.kron(np.eye(len(campaigns))[c], x * prior.own * prior.campaign[c])
        crossed = np.kron(prior.metadata[c], x[:, prior.filtered] * prior.interaction)
        blocks.append(np.hstack([x * prior.shared, crossed, own]))
    return np.vstack(blocks)


def losses(name, margins):
    if name == "logistic":
        return np.logaddexp(0, -margins)
    return np.maximum(1 - margins, 0) ** (2 if name == "squared_hinge" else 1)
