"""All local models at the paper's scale: 10 campaigns of 30,000 rows, 3 folds, 8 penalties.

Rows have unit length, and the penalties are the product's own grids. For each algorithm, every contender runs at
the loosest of its tolerances whose objective is on average within 1e-3 of the best found, judged on one fold of
the first campaign, and has a trial on one fold for each core. Then ours and the fastest peer are timed on all.
Ours and scikit-learn spread fits over the cores; liblinear-multicore tries that and its own threads. Only the
peers' training is timed.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks import _liblinear
from benchmarks._measure import timed
from benchmarks._profiles import seed_set
from conv_assets.maths.bayes import fit_bayes
from conv_assets.maths.dual import fit_dual
from conv_assets.maths.lasso import fit_lasso, smallest_cost
from conv_assets.maths.local import GRIDS
from conv_assets.maths.losses import LOSSES
from conv_assets.project.engine import SERIAL, Engine, Threads, cores

_GAP = 1e-3
_SCALING = 10.0
"""The size of the constant feature that stands in for an intercept where a peer penalises it."""
Path8 = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Fold:
    matrix: sparse.csr_array
    labels: np.ndarray

    @cached_property
    def doubles(self) -> sparse.csr_matrix:
        return sparse.csr_matrix(self.matrix, dtype=np.float64)

    @cached_property
    def prepared(self) -> Any:
        return _liblinear.problem(self.doubles, self.labels, 1)

    @cached_property
    def _l1_start(self) -> float:
        return smallest_cost(self.matrix, self.labels)

    def costs(self, algorithm: str) -> np.ndarray:
        return GRIDS[algorithm] * (self._l1_start if algorithm == "l1_logistic" else 1)

    def objectives(self, algorithm: str, weights: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
        margins = np.where(self.labels, 1, -1)[:, None] * (self.doubles @ weights.astype(float) + intercepts)
        slack = np.maximum(1 - margins, 0)
        loss = {"hinge": slack, "squared_hinge": slack**2}.get(algorithm, np.logaddexp(0, -margins))
        size = np.abs(weights) if algorithm == "l1_logistic" else weights**2 / 2
        return size.sum(axis=0, dtype=float) + self.costs(algorithm) * loss.sum(axis=0)


def _folds(campaign: int, rows: int) -> list[Fold]:
    data = seed_set(rows, campaign)
    counts = np.diff(data.sparse.indptr)
    data.sparse.data /= np.sqrt(np.repeat(counts, counts), dtype=np.float32)
    matrix = data.sparse[:, np.unique(data.sparse.indices)]
    return [
        Fold(matrix[kept], data.labels[kept]) for kept in (np.arange(rows) % 3 != fold for fold in range(3))
    ]


def _ours(algorithm: str, tolerance: float, fold: Fold) -> Path8:
    costs = fold.costs(algorithm)
    if algorithm == "naive_bayes":
        return fit_bayes(fold.matrix, fold.labels, costs)
    if algorithm == "l1_logistic":
        return fit_lasso(fold.matrix, fold.labels, costs, tolerance)
    return fit_dual(
        fold.matrix, fold.labels, np.arange(len(fold.labels)), LOSSES[algorithm], costs, tolerance
    )


def _scikit_learn(algorithm: str, tolerance: float, fold: Fold) -> Path8:
    model = {
        "logistic": LogisticRegression(solver="newton-cg", warm_start=True, tol=tolerance / 100),
        "l1_logistic": LogisticRegression(
            solver="liblinear", l1_ratio=1, intercept_scaling=_SCALING, tol=tolerance
        ),
        "squared_hinge": LinearSVC(dual=False, intercept_scaling=_SCALING, tol=tolerance),
        "hinge": LinearSVC(loss="hinge", intercept_scaling=_SCALING / 3, tol=tolerance * 3, max_iter=300),
        "naive_bayes": BernoulliNB(),
    }[algorithm]
    weights, intercepts = np.zeros((fold.matrix.shape[1], 8)), np.zeros(8)
    for lane, cost in enumerate(fold.costs(algorithm)):
        model.set_params(**{"alpha" if algorithm == "naive_bayes" else "C": cost}).fit(
            fold.doubles, fold.labels
        )
        if algorithm != "naive_bayes":
            weights[:, lane], intercepts[lane] = model.coef_[0], model.intercept_[0]
    return weights, intercepts


def _multicore(threads: int, algorithm: str, tolerance: float, fold: Fold) -> Path8:
    solver = {"logistic": "0 -R", "squared_hinge": "2 -R", "hinge": "3", "l1_logistic": "6 -R"}[algorithm]
    bias = _SCALING / 3 if algorithm == "hinge" else 1
    fold.prepared.set_bias(-1)  # the binding cannot go straight from one bias to another
    options = (
        f"-s {solver} -B {bias} -e {tolerance * (3 if algorithm == 'hinge' else 1)}"
        + f" -m {threads}" * (threads > 1)
    )
    path = np.column_stack(
        [_liblinear.train(fold.prepared, f"{options} -c {cost}") for cost in fold.costs(algorithm)]
    )
    return path[:-1], path[-1] * bias


def _vowpal_wabbit(fold: Fold) -> dict[str, float]:
    """One fold's L2 logistic path by L-BFGS from its binary cache, on one thread."""
    from vowpalwabbit import Workspace

    with tempfile.TemporaryDirectory() as folder:
        rows = zip(fold.labels, np.split(fold.matrix.indices, fold.matrix.indptr[1:-1]), strict=True)
        lines = (f"{1 if y else -1} |:{len(row) ** -0.5} {' '.join(map(str, row))}\n" for y, row in rows)
        Path(folder, "rows").write_text("".join(lines))

        def fit(cost: float) -> None:
            options = (
                f"--quiet --bfgs --loss_function logistic --holdout_off -b 17 --passes 30 --l2 {1 / cost}"
            )
            Workspace(f"{options} -d {folder}/rows --cache_file {folder}/cache").finish()

        fit(1.0)
        seconds = sum(timed(fit, cost)[1] for cost in fold.costs("logistic"))
    return {"seconds": seconds, "ours_seconds": timed(_ours, "logistic", 1e-3, fold)[1]}


def _settle(fit: Callable[..., Path8], algorithm: str, fold: Fold, best: np.ndarray) -> tuple[float, float]:
    """The loosest tolerance that is good enough, or past which a solver gains no more, and the gap it leaves."""
    if algorithm == "naive_bayes":
        return 0.0, 0.0
    found = 0.0, np.inf
    for tolerance in (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4):
        gap = float(np.mean(fold.objectives(algorithm, *fit(algorithm, tolerance, fold)) / best - 1))
        if tolerance < 0.01 and gap > 0.9 * found[1]:
            break
        found = tolerance, gap
        if gap <= _GAP:
            break
    return found


def _seconds(engine: Engine, fit: Callable[[Fold], Path8], folds: list[Fold]) -> float:
    return round(timed(lambda: [len(path) for path in engine.map(fit, folds)])[1], 2)


def _compare(algorithm: str, folds: list[Fold], peers: bool) -> dict[str, Any]:
    threads, best = Threads(), folds[0].objectives(algorithm, *_ours(algorithm, 1e-5, folds[0]))
    contenders = {"ours": (_ours, threads)} | ({"scikit_learn": (_scikit_learn, threads)} if peers else {})
    if peers and algorithm != "naive_bayes":
        contenders["multicore_by_fit"] = partial(_multicore, 1), threads
        contenders["multicore_own_threads"] = partial(_multicore, cores()), SERIAL
    found: dict[str, Any] = {}
    for name, (fit, engine) in contenders.items():
        by_fit = found["multicore_by_fit"] if name == "multicore_own_threads" else None
        tolerance, gap = (
            (by_fit["tolerance"], by_fit["gap"]) if by_fit else _settle(fit, algorithm, folds[0], best)
        )
        trial = _seconds(engine, partial(fit, algorithm, tolerance), folds[: cores()])
        found[name] = {"tolerance": tolerance, "gap": round(gap, 5), "trial_seconds": trial}
    for name in ["ours", *sorted(list(found)[1:], key=lambda name: found[name]["trial_seconds"])[:1]]:
        fit, engine = contenders[name]
        found[name]["seconds"] = _seconds(engine, partial(fit, algorithm, found[name]["tolerance"]), folds)
    print(algorithm, found, file=sys.stderr, flush=True)
    return found


def main(campaigns: int = 10, rows: int = 30_000, peers: bool = True) -> dict[str, Any]:
    folds = [fold for c in range(campaigns) for fold in _folds(c, rows)]
    for fold in folds:  # cached, and so not timed
        _ = fold.costs("l1_logistic"), peers and fold.prepared
    with threadpool_limits(1, "blas"):
        results: dict[str, Any] = {algorithm: _compare(algorithm, folds, peers) for algorithm in GRIDS}
    if not peers:
        return results
    ours = sum(found["ours"]["seconds"] for found in results.values())
    fastest = sum(each.get("seconds", 0) for found in results.values() for each in found.values()) - ours
    totals = {"ours_seconds": ours, "fastest_peers_seconds": fastest, "speedup": fastest / ours}
    return results | {"vowpal_wabbit_one_fold": _vowpal_wabbit(folds[0])} | totals
