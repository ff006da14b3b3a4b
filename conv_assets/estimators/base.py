"""What the classifiers share: checking their input, and turning it into what the solvers take."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import validate_data

from conv_assets.maths.folds import FOLDS, Split


def check_option(name: str, value: object, options: Any) -> None:
    """Raise `ValueError` unless the parameter `name` has one of the `options` as its value."""
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def random_folds(labels: np.ndarray, random: np.random.RandomState) -> Split:
    """Split rows at random into three stratified folds, which each hold a third of each class."""
    draws = random.random_sample(len(labels))
    zeros = np.zeros(len(labels), int)
    return Split(labels, np.argsort(np.lexsort([draws, labels])) % FOLDS, zeros, draws, zeros, zeros)


class BinaryClassifier(ClassifierMixin, BaseEstimator):
    """The base of the classifiers, which validates their input. The second of `classes_` is the converters'."""

    def _validate(self, X: Any, reset: bool = False, **y: Any) -> Any:
        return validate_data(self, X, **y, reset=reset, accept_sparse="csr", dtype=np.float64)

    def _validate_training(self, X: Any, y: ArrayLike) -> tuple[sparse.csr_array, np.ndarray]:
        """Validate the training data and set `classes_`. Returns the matrix, and whether each row is a converter."""
        X, y = self._validate(X, reset=True, y=y)
        check_classification_targets(y)
        kind = type_of_target(y, input_name="y")
        if kind != "binary":
            raise ValueError(f"Only binary classification is supported. The type of the target is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y holds only one class. Both converters and non-converters are needed.")
        return sparse.csr_array(X), codes == 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class, tags.input_tags.sparse = False, True
        return tags


def for_solvers(matrix: sparse.csr_array) -> sparse.csr_array:
    """Copy a matrix into the solvers' form: float32 values, int32 indices, and no repeated or zero cells."""
    matrix = matrix.astype(np.float32)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    cells = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_array(cells, matrix.shape)


def class_probabilities(log_odds: np.ndarray) -> np.ndarray:
    """Turn log-odds, (rows,), into the probabilities of the two classes, (rows, 2)."""
    return expit(np.column_stack([-log_odds, log_odds]))
