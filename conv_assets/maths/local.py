"""A campaign's local models: five algorithms, each tuned on the campaign's own seed set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conv_assets.maths.bayes import fit_bayes, presence
from conv_assets.maths.design import Rows
from conv_assets.maths.dual import fit_dual
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, Split, inner_folds, score_columns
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
"""Over the root of the number of converters, the AUC by which another algorithm must beat the first."""


def fit_grid(
    algorithm: str, matrix: sparse.csr_array, labels: np.ndarray, training: np.ndarray, last: int = -1
) -> np.ndarray:
    """Fit one algorithm with each constant of its grid.

    Args:
        algorithm: A key of `GRIDS`.
        matrix: (examples, features).
        labels: (examples,) booleans.
        training: (examples,). A mask of the rows to learn from.
        last: The position of the last constant that is wanted. Those after it repeat it, since the weakest penalty
            takes longest.

    Returns:
        The weights, (features, constants). They are all zero unless the training rows hold both classes.
    """
    grid = np.minimum(GRIDS[algorithm], GRIDS[algorithm][last])
    rows = np.flatnonzero(training)
    if not 0 < labels[rows].sum() < len(rows) or not matrix.nnz:
        return np.zeros((matrix.shape[1], LANES), np.float32)
    if algorithm == "naive_bayes":
        return fit_bayes(matrix[rows], labels[rows], grid)[0]
    if algorithm == "l1_logistic":
        training_matrix = matrix[rows]
        return fit_lasso(training_matrix, labels[rows], grid * smallest_cost(training_matrix, labels[rows]))[
            0
        ]
    mean_squared_norm = max(float(squared_norms(matrix)[rows].mean()), 1e-3)
    return fit_dual(matrix, labels, rows, LOSSES[algorithm], grid / mean_squared_norm)[0]


def reads_presence(algorithm: str) -> bool:
    """Tell whether the algorithm's weights apply to `bayes.presence` of a matrix, and not to its values."""
    return algorithm == "naive_bayes"


def best_constant(aucs: np.ndarray) -> int:
    """Return the position of the peak of a validation curve, smoothed so that one lucky constant does not win.

    A tie goes to the constant nearest the middle of the grid.
    """
    padded = np.pad(np.nan_to_num(aucs, nan=0.5), 1, mode="edge")
    smooth = np.convolve(padded, [0.25, 0.5, 0.25], "valid")
    return int(np.argmax(smooth - 1e-9 * np.abs(np.arange(len(aucs)) - len(aucs) / 2)))


@dataclass(frozen=True)
class LocalFit:
    """One algorithm, tuned and fitted to one campaign. Scores have no intercept, since they only rank.

    Attributes:
        algorithm: A key of `GRIDS`.
        weights: (features,). The weights of the final fit.
        early_weights: (features,). The weights of the early fit.
        scores: (examples, fits). Every example's score by each of `folds.FITS`, or NaN if it was not made.
        inner_auc: (fits,). The AUC that each fit's tuning saw.
        grid_auc: (constants,). Each constant's cross-validated AUC.
        constant: The constant of the final fit.
    """

    algorithm: str
    weights: np.ndarray
    early_weights: np.ndarray
    scores: np.ndarray
    inner_auc: np.ndarray
    grid_auc: np.ndarray
    constant: float


def _mean(aucs: list[np.ndarray]) -> np.ndarray:
    return np.mean(np.nan_to_num(aucs, nan=0.5), axis=0)


def fit_local(algorithm: str, matrix: sparse.csr_array, split: Split, fits: Sequence[int] = FITS) -> LocalFit:
    """Tune an algorithm of `GRIDS` by nested cross-validation, and fit it once for each of `fits`.

    `matrix` is (examples, features), with its rows in the order of `split`.
    """
    rows, seen = Rows.of(matrix, split.labels).compact()
    compact = rows.sparse
    scored = presence(compact) if reads_presence(algorithm) else compact
    scores_by_training_rows: dict[bytes, np.ndarray] = {}

    def aucs(training: np.ndarray, validation: np.ndarray) -> np.ndarray:
        key = training.tobytes()
        if key not in scores_by_training_rows:
            scores_by_training_rows[key] = times(scored, fit_grid(algorithm, compact, split.labels, training))
        pairs = split.pairs(validation)
        return np.array([pairs.auc(lane) for lane in scores_by_training_rows[key].T])

    curves = []
    for fit in range(FOLDS):
        usable = split.tuning(fit)
        inner_aucs = [
            aucs(usable & (split.folds == training_fold), usable & (split.folds == validation_fold))
            for training_fold, validation_fold in inner_folds(fit)
        ]
        curves.append(_mean(inner_aucs))
    # The final and the early fit take the mean of the folds' validation curves.
    curves += [_mean(curves)] * (len(FITS) - FOLDS)
    best = [best_constant(curve) for curve in curves]
    weights, early_weights = np.zeros((2, matrix.shape[1]), np.float32)
    fitted = {
        fit: rounded(fit_grid(algorithm, compact, split.labels, split.training(fit), best[fit])[:, best[fit]])
        for fit in fits
    }
    weights[seen] = fitted[FINAL]
    early_weights[seen] = fitted[EARLY]
    scores = times(scored, np.column_stack(list(fitted.values())))
    return LocalFit(
        algorithm,
        weights,
        early_weights,
        scores=score_columns(dict(zip(fits, scores.T, strict=True))),
        inner_auc=np.array([curve[lane] for curve, lane in zip(curves, best, strict=True)]),
        grid_auc=curves[FINAL],
        constant=float(GRIDS[algorithm][best[FINAL]]),
    )


def best_of(fits: list[LocalFit], converters: int) -> LocalFit:
    """Combine, for each of `folds.FITS`, the algorithm that its tuning preferred.

    The first of `fits` wins unless it is clearly beaten: the best of several AUCs leads by luck alone, and the more
    so the fewer `converters` the campaign has.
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
