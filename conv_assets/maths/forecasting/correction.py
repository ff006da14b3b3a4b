"""Learns by what factor baselines missed, from the features that `baseline` gives them.

A ridge Poisson regression comes first, since it leaves the baseline alone when there is little to learn from. With
enough examples, boosted trees add what it cannot express, such as the fall after a promotion.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import lightgbm

_RIDGE = 30
_NEWTON_STEPS = 8
_DISPERSION = 0.1
"""The squared relative error that even a large series has. It keeps the largest from deciding the fit alone."""
_LOG_FACTOR_RANGE = (-4, 2)
_FEWEST_FOR_TREES = 300
_ROUNDS = 30
_OPTIONS = {
    "objective": "poisson",
    "learning_rate": 0.2,
    "num_leaves": 8,
    "min_data_in_leaf": 30,
    "lambda_l2": 20,
    "poisson_max_delta_step": 0.1,
    "max_bin": 31,
    "feature_pre_filter": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def _linear_factors(features: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(features @ coefficients, *_LOG_FACTOR_RANGE))


@dataclass(frozen=True)
class Correction:
    """A model of the real converters over the baseline."""

    coefficients: np.ndarray
    trees: "lightgbm.Booster | None" = None

    @staticmethod
    def fit(
        features: np.ndarray, baselines: np.ndarray, converters: np.ndarray, weights: np.ndarray
    ) -> "Correction":
        """Fit it to examples: `features` is (examples, features), and the other arrays are (examples,)."""
        weights = weights / (1 + _DISPERSION * baselines)
        coefficients = np.zeros(features.shape[1])
        for _ in range(_NEWTON_STEPS):
            expected = baselines * _linear_factors(features, coefficients)
            gradient = features.T @ (weights * (converters - expected)) - _RIDGE * coefficients
            hessian = (features.T * (weights * expected)) @ features + _RIDGE * np.eye(len(coefficients))
            coefficients += np.linalg.solve(hessian, gradient).clip(-1, 1)
        if np.count_nonzero(converters) < _FEWEST_FOR_TREES:
            return Correction(coefficients)

        import lightgbm  # slow to import, and scoring does without it

        offsets = np.log(baselines * _linear_factors(features, coefficients))
        examples = lightgbm.Dataset(features, converters, weight=weights, init_score=offsets)
        return Correction(coefficients, lightgbm.train(_OPTIONS, examples, _ROUNDS))

    def factors(self, features: np.ndarray) -> np.ndarray:
        """Return what to multiply each row's baseline by."""
        factors = _linear_factors(features, self.coefficients)
        if self.trees is None or not len(features):
            return factors
        return factors * np.exp(self.trees.predict(features, raw_score=True, num_threads=1))
