"""Rank by the conversions that the ad adds. Those whom it is expected to put off are not listed."""

from functools import partial

import numpy as np

from conv_assets.audiences.objectives.base import AudienceObjective, Predictions, Ranker
from conv_assets.audiences.uplift import Uplift
from conv_assets.project import Scope
from conv_assets.roster import Campaign


def _added(model: Uplift, predictions: Predictions) -> np.ndarray:
    return model.added(predictions.users, predictions.probabilities)


def _ranker(scope: Scope, campaign: Campaign) -> Ranker:
    return partial(_added, Uplift.open(scope, campaign))


OBJECTIVE = AudienceObjective(_ranker, "uplift", inputs=("uplift_model",), counts_added_conversions=True)
