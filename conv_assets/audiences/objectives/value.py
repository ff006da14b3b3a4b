"""Rank by expected revenue: the probability of converting, times what the user would then spend."""

import numpy as np

from conv_assets.audiences.objectives.base import AudienceObjective, Predictions


def _revenue(predictions: Predictions) -> np.ndarray:
    return predictions.probabilities * predictions.values


OBJECTIVE = AudienceObjective(lambda scope, campaign: _revenue, column="expected_value", needs_values=True)
