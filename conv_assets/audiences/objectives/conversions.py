"""Rank by the probability of converting."""

import numpy as np

from conv_assets.audiences.objectives.base import Objective, Scored


def _probability(scored: Scored) -> np.ndarray:
    return scored.probabilities


OBJECTIVE = Objective(lambda scope, campaign: _probability)
