"""Rank by the probability of converting."""

import numpy as np

from conv_assets.audiences.objectives.base import AudienceObjective, Predictions


def _probability(predictions: Predictions) -> np.ndarray:
    return predictions.probabilities


OBJECTIVE = AudienceObjective(lambda scope, campaign: _probability)
