"""Rank by expected revenue: the probability of converting, times what the user would then spend."""

import numpy as np

from conv_assets.audiences.objectives.base import Objective, Predictions


def _revenue(predictions: Predictions) -> np.ndarray:
    return predictions.probabilities * predictions.values


OBJECTIVE = Objective(lambda scope, campaign: _revenue, column="expected_value", needs_values=True)
