"""One campaign's linear model as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from conv_assets.estimators.base import (
    BinaryClassifier,
    check_option,
    class_probabilities,
    for_solvers,
    random_folds,
)
from conv_assets.maths.bayes import presence
from conv_assets.maths.calibration import fit_intercept, fit_slope, standardiser
from conv_assets.maths.folds import FINAL
from conv_assets.maths.local import GRIDS, fit_local, reads_presence


class LocalClassifier(BinaryClassifier):
    """One campaign's linear model, b + x·w, with its penalty chosen among eight by 3-fold AUC.

    Whatever the algorithm, scores are scaled to log-odds by Platt's method on the held-out folds.

    Parameters
    ----------
    algorithm : "logistic", "squared_hinge", "hinge", "l1_logistic" or "naive_bayes"
        The first three have an L2 penalty. Naive Bayes reads only whether a cell is non-zero.
    random_state : int, RandomState or None
        Draws the folds.

    Attributes
    ----------
    coef_ : array of shape (1, features)
    intercept_ : array of shape (1,)
    classes_ : array of shape (2,)
    """

    def __init__(self, algorithm: str = "logistic", random_state: Any = 0) -> None:
        self.algorithm = algorithm
        self.random_state = random_state

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Choose the penalty, fit the model to all rows, and calibrate it.

        Parameters
        ----------
        X : array or sparse matrix of shape (rows, features)
        y : array of shape (rows,)
            Two classes, of which the greater is the converters'.
        """
        check_option("algorithm", self.algorithm, GRIDS)
        matrix, labels = self._validate_training(X, y)
        split = random_folds(labels, check_random_state(self.random_state))
        fitted = fit_local(self.algorithm, for_solvers(matrix), split)
        mean, deviation = standardiser(fitted.scores.astype(float))
        slope = fit_slope(split.held_out((fitted.scores - mean) / deviation), labels, 1.0) / deviation[FINAL]
        self.coef_ = slope * fitted.weights[None].astype(float)
        scores = slope * fitted.scores[:, FINAL].astype(float)
        self.intercept_ = np.array([fit_intercept(scores, np.ones(len(labels)), labels.mean())])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each row's log-odds of being a converter."""
        check_is_fitted(self)
        matrix = sparse.csr_array(self._validate(X))
        if reads_presence(self.algorithm):
            matrix = presence(for_solvers(matrix))
        return matrix @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (rows, 2)."""
        return class_probabilities(self.decision_function(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's more probable class."""
        converts = self.decision_function(X) > 0
        return self.classes_[converts.astype(int)]
