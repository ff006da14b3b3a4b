"""liblinear-multicore, called so that only its training is timed."""

import numpy as np
from liblinear import liblinearutil
from scipy import sparse


def problem(matrix: sparse.sparray, labels: np.ndarray, bias: float = -1) -> liblinearutil.problem:
    return liblinearutil.problem(
        np.where(labels, 1.0, -1.0), sparse.csr_matrix(matrix, dtype=np.float64), bias
    )


def train(prepared: liblinearutil.problem, options: str) -> np.ndarray:
    """The weights of the positive class, the bias's last."""
    model = liblinearutil.train(prepared, f"-q {options}")
    weights = np.ctypeslib.as_array(model.w, (model.nr_feature + (model.bias >= 0),)).copy()
    return weights * model.get_labels()[0]
