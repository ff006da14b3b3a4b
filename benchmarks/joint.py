"""The joint logistic fit beside LIBLINEAR on explicitly expanded features [x | x ⊗ z | x in its own block].

100,000 rows of 96 features, 70,000 features of which 3,000 interact, 10 campaigns of 50 words. All solve one
problem; LIBLINEAR's intercepts are columns large enough that their penalty is negligible. Each contender runs at
the loosest of its tolerances that comes within 1e-4 of the optimum. Our time includes laying out the rows; the
peers' leaves out building theirs.
"""

import time
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks._measure import alone, timed
from benchmarks._profiles import FEATURES, metadata, seed_set
from conv_assets.maths.design import Design
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import Prior
from conv_assets.maths.solvers import fit_l2, l2_value
from conv_assets.project.engine import Threads, cores

_CAMPAIGNS, _INTERACTING, _COST, _INTERCEPT, _GAP = 10, 3000, 0.01, 30.0, 1e-4


def _ours(rows: int, tolerance: float) -> dict[str, Any]:
    campaigns, engine = [seed_set(rows, c) for c in range(_CAMPAIGNS)], Threads()

    def fit() -> float:
        left, strengths, _ = np.linalg.svd(metadata(_CAMPAIGNS), full_matrices=False)
        variances = {"shared": _COST, "interaction": _COST, "own": _COST}
        prior = Prior.of(FEATURES, left * strengths, filtered=np.arange(_INTERACTING), **variances)
        objective = Objective(Design.of(campaigns, engine), prior, np.ones(rows * _CAMPAIGNS))
        return l2_value(fit_l2(objective, tolerance=tolerance))

    with threadpool_limits(1):
        runs = [timed(fit) for _ in range(4)][1:]  # the first loads the compiled kernels
    return {"objective": runs[0][0], "seconds": float(np.median([seconds for _, seconds in runs]))}


def _peer(rows: int, multicore: bool, optimum: float) -> dict[str, Any]:
    from sklearn.linear_model import LogisticRegression

    from benchmarks import _liblinear

    start, blocks, labels = time.perf_counter(), [], []
    for c, words in enumerate(metadata(_CAMPAIGNS)):
        campaign, own = seed_set(rows, c), sparse.eye_array(_CAMPAIGNS, format="csr")[[c]]
        crossed = sparse.kron(sparse.csr_array(words[None]), campaign.sparse[:, :_INTERACTING], "csr")
        intercept = sparse.kron(own, np.full((rows, 1), _INTERCEPT), "csr")
        blocks.append(
            sparse.hstack(
                [campaign.sparse, crossed, sparse.kron(own, campaign.sparse, "csr"), intercept], "csr"
            )
        )
        labels.append(campaign.labels)
    x, y = sparse.vstack([blocks.pop(0) for _ in range(_CAMPAIGNS)], "csr"), np.concatenate(labels)
    x = sparse.csr_matrix(
        (x.data.astype(float, copy=False), x.indices.astype(np.int32, copy=False), x.indptr.astype(np.int32)),
        x.shape,
    )
    prepared = _liblinear.problem(x, y) if multicore else None
    building = time.perf_counter() - start
    for tolerance in (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5):
        if multicore:
            weights, seconds = timed(
                _liblinear.train, prepared, f"-s 0 -c {_COST} -e {tolerance} -m {cores()}"
            )
        else:
            model, seconds = timed(
                LogisticRegression(C=_COST, solver="liblinear", fit_intercept=False, tol=tolerance).fit, x, y
            )
            weights = model.coef_[0]
        penalised = weights[:-_CAMPAIGNS]
        value = np.logaddexp(0, np.where(y, -1, 1) * (x @ weights)).sum() + penalised @ penalised / (
            2 * _COST
        )
        if value <= optimum * (1 + _GAP):
            break
    return {"objective": value, "seconds": seconds, "tolerance": tolerance, "building_seconds": building}


def main(rows_per_campaign: int = 10_000, peers: bool = True) -> dict[str, Any]:
    tight = alone(_ours, rows_per_campaign, 1e-8)
    for tolerance in (1e-4, 3e-5, 1e-5, 1e-6):
        ours = alone(_ours, rows_per_campaign, tolerance) | {"tolerance": tolerance}
        if ours["objective"] <= tight["objective"] * (1 + _GAP):
            break
    results: dict[str, Any] = {"ours": ours, "ours_at_default_tolerance": tight}
    if not peers:
        return results
    sklearn, multicore = (alone(_peer, rows_per_campaign, each, tight["objective"]) for each in (False, True))
    best = min(each["objective"] for each in (tight, sklearn, multicore))
    return results | {
        "scikit_learn": sklearn,
        "liblinear_multicore": multicore,
        "speedup": sklearn["seconds"] / ours["seconds"],
        "speedup_over_multicore": multicore["seconds"] / ours["seconds"],
        "objective_gap": ours["objective"] / best - 1,
        "memory_share": ours["peak_gb"] / sklearn["peak_gb"],
    }
