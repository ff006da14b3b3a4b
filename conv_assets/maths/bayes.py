"""Naive Bayes on the presence of features, written as a linear model."""

import numpy as np
from scipy import sparse


def presence(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), matrix.shape)


def fit_bayes(
    matrix: sparse.csr_array, labels: np.ndarray, smoothing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (features, smoothings) for `presence(matrix)`, and intercepts, which count the absent features.

    In each class a feature's rate is (holders + a·p) / (users + a), p being its rate in the whole seed set.
    """
    sizes = np.array([(~labels).sum(), labels.sum()])
    holders = np.stack([~labels, labels]).astype(np.float32) @ presence(matrix)
    overall = holders.sum(axis=0, dtype=np.float64) / len(labels)
    varies = (overall > 0) & (overall < 1)
    pseudo = overall[varies, None] * smoothing
    negative, positive = ((holders[y, varies, None] + pseudo) / (sizes[y] + smoothing) for y in (0, 1))
    absent = np.log((1 - positive) / (1 - negative))
    weights = np.zeros((matrix.shape[1], len(smoothing)), np.float32)
    weights[varies] = np.log(positive / negative) - absent
    return weights, absent.sum(axis=0) + np.log(sizes[1] / sizes[0])
