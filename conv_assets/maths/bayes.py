"""Naive Bayes on the presence of features, written as a linear model."""

import numpy as np
from scipy import sparse


def presence(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix with 1 in place of every stored value. It shares its index arrays with `matrix`."""
    return sparse.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape)


def fit_bayes(
    matrix: sparse.csr_array, labels: np.ndarray, smoothing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit Bernoulli Naive Bayes once for each smoothing constant a.

    In each class a feature's rate is (rows that hold it + a·p) / (rows + a), p being its rate in both classes
    together. With rates r₁ among converters and r₀ among the others, its weight is logit r₁ − logit r₀.

    Args:
        matrix: (rows, features). Only whether a value is stored matters.
        labels: (rows,) booleans, with both classes present.
        smoothing: (constants,). The values of a, in rows.

    Returns:
        The weights for `presence(matrix)`, (features, constants), and the intercepts, (constants,), which account
        for the absent features.
    """
    class_sizes = np.array([(~labels).sum(), labels.sum()])
    holders = np.stack([~labels, labels]).astype(np.float32) @ presence(matrix)
    overall_rate = holders.sum(axis=0, dtype=np.float64) / len(labels)
    varies = (overall_rate > 0) & (overall_rate < 1)
    pseudo_counts = overall_rate[varies, None] * smoothing
    negative, positive = (
        (holders[label, varies, None] + pseudo_counts) / (class_sizes[label] + smoothing) for label in (0, 1)
    )
    absent = np.log((1 - positive) / (1 - negative))
    weights = np.zeros((matrix.shape[1], len(smoothing)), np.float32)
    weights[varies] = np.log(positive / negative) - absent
    return weights, absent.sum(axis=0) + np.log(class_sizes[1] / class_sizes[0])
