"""Click and conversion rates for impressions, and bids as eCPM."""

from conv_assets.response.evaluation import ResponseFacts
from conv_assets.response.experiments import study
from conv_assets.response.labels import LabelFacts
from conv_assets.response.prediction import predict, predict_file
from conv_assets.response.training import ResponseModelFacts

__all__ = [
    "LabelFacts",
    "ResponseFacts",
    "ResponseModelFacts",
    "predict",
    "predict_file",
    "study",
]
