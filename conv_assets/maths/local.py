"""A campaign's local models: five algorithms, each tuned on the campaign's own seed set."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conv_assets.maths.bayes import fit_bayes, presence
from conv_assets.maths.design import Rows
from conv_assets.maths.dual import fit_dual
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, Split, inner_folds
from conv_assets.maths.lasso import fit_lasso, smallest_cost
from conv_assets.maths.losses import LOSSES
from conv_assets.maths.precision import rounded
from conv_assets.maths.products import squared_norms, times
from conv_assets.maths.simd import LANES

GRIDS = {
    "logistic": np.logspace(-2, 1.5, LANES),
    "squared_hinge": np.logspace(-3.5, 0, LANES),
    "hinge": np.logspace(-3, 0.5, LANES),
    "l1_logistic": np.geomspace(1.2, 16, LANES),
    "naive_bayes": np.logspace(0, 4.9, LANES),
}
"""Each algorithm's constants: C times the rows' mean squared length for the L2 models, C over the largest that
keeps all weights zero for L1, and the smoothing for Naive Bayes."""
_CLEAR_LEAD = 0.8


def fit_grid(
    algorithm: str, matrix: sparse.csr_array, labels: np.ndarray, training: np.ndarray, last: int = -1
) -> np.ndarray:
    """Weights (features, constants); all zero unless both classes are there to learn from.

    The constants after the `last` that is wanted repeat it, since the weakest penalty takes longest.
    """
    grid, rows = np.minimum(GRIDS[algorithm], GRIDS[algorithm][last]), np.flatnonzero(training)
    if not 0 < labels[rows].sum() < len(rows) or not matrix.nnz:
        return np.zeros((matrix.shape[1], LANES), np.float32)
    if algorithm == "naive_bayes":
        return fit_bayes(matrix[rows], labels[rows], grid)[0]
    if algorithm == "l1_logistic":
        some = matrix[rows]
        return fit_lasso(some, labels[rows], grid * smallest_cost(some, labels[rows]))[0]
    length = max(float(squared_norms(matrix)[rows].mean()), 1e-3)
    return fit_dual(matrix, labels, rows, LOSSES[algorithm], grid / length)[0]


def reads_presence(algorithm: str) -> bool:
    return algorithm == "naive_bayes"


def best_constant(aucs: np.ndarray) -> int:
    """The peak of the validation curve, smoothed so that one lucky constant does not win."""
    padded = np.pad(np.nan_to_num(aucs, nan=0.5), 1, mode="edge")
    smooth = np.convolve(padded, [0.25, 0.5, 0.25], "valid")
    return int(np.argmax(smooth - 1e-9 * np.abs(np.arange(len(aucs)) - len(aucs) / 2)))


@dataclass(frozen=True)
class LocalFit:
    algorithm: str
    weights: np.ndarray
    early_weights: np.ndarray
    """Of the final fit, and of the early one."""
    scores: np.ndarray
    """(examples, fits)"""
    inner_auc: np.ndarray
    """For each fit, the AUC that its tuning saw."""
    grid_auc: np.ndarray
    """Each constant's cross-validated AUC."""
    constant: float


def _mean(aucs: list[np.ndarray]) -> np.ndarray:
    return np.mean(np.nan_to_num(aucs, nan=0.5), axis=0)


def fit_local(algorithm: str, matrix: sparse.csr_array, split: Split) -> LocalFit:
    rows, seen = Rows.of(matrix, split.labels).compact()
    compact = rows.sparse
    scored = presence(compact) if reads_presence(algorithm) else compact
    cache: dict[bytes, np.ndarray] = {}

    def aucs(training: np.ndarray, validation: np.ndarray) -> np.ndarray:
        if (key := training.tobytes()) not in cache:
            cache[key] = times(scored, fit_grid(algorithm, compact, split.labels, training))
        pairs = split.pairs(validation)
        return np.array([pairs.auc(lane) for lane in cache[key].T])

    curves = []
    for fit in range(FOLDS):
        usable = split.tuning(fit)
        curves.append(
            _mean(
                [aucs(usable & (split.folds == a), usable & (split.folds == b)) for a, b in inner_folds(fit)]
            )
        )
    curves += [_mean(curves)] * (len(FITS) - FOLDS)
    best = [best_constant(curve) for curve in curves]
    weights, early = np.zeros((2, matrix.shape[1]), np.float32)
    fitted = np.column_stack(
        [
            rounded(fit_grid(algorithm, compact, split.labels, split.training(fit), best[fit])[:, best[fit]])
            for fit in FITS
        ]
    )
    weights[seen], early[seen] = fitted[:, FINAL], fitted[:, EARLY]
    return LocalFit(
        algorithm,
        weights,
        early,
        scores=times(scored, fitted),
        inner_auc=np.array([curve[lane] for curve, lane in zip(curves, best, strict=True)]),
        grid_auc=curves[FINAL],
        constant=float(GRIDS[algorithm][best[FINAL]]),
    )


def best_of(fits: list[LocalFit], converters: int) -> LocalFit:
    """For each fit, the algorithm that its tuning preferred. The first wins unless it is clearly beaten.

    The best of several AUCs leads by luck alone, and the more so the fewer the converters.
    """
    aucs = np.array([fit.inner_auc for fit in fits])
    aucs[0] += _CLEAR_LEAD / np.sqrt(max(converters, 1))
    winners = [fits[index] for index in aucs.argmax(axis=0)]
    final = winners[FINAL]
    return LocalFit(
        final.algorithm,
        final.weights,
        final.early_weights,
        scores=np.column_stack([winner.scores[:, fit] for fit, winner in enumerate(winners)]),
        inner_auc=np.array([winner.inner_auc[fit] for fit, winner in enumerate(winners)]),
        grid_auc=final.grid_auc,
        constant=final.constant,
    )
