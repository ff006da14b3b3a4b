"""Rank by expected revenue: the probability of converting, times what the user would then spend."""

import numpy as np

from conv_assets.audiences.objectives.base import Objective, Scored


def _revenue(scored: Scored) -> np.ndarray:
    return scored.probabilities * scored.values


OBJECTIVE = Objective(lambda scope, campaign: _revenue, column="expected_value", needs_values=True)
