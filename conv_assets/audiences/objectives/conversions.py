"""Rank by the probability of converting."""

import numpy as np

from conv_assets.audiences.objectives.base import Objective, Predictions


def _probability(predictions: Predictions) -> np.ndarray:
    return predictions.probabilities


OBJECTIVE = Objective(lambda scope, campaign: _probability)
