"""Click and conversion rates for impressions, and bids as eCPM."""

from conv_assets.response.churn import build_id_churn
from conv_assets.response.evaluation import ResponseFacts, build_response_evaluation
from conv_assets.response.experiments import study
from conv_assets.response.labels import LabelFacts, build_labelled_impressions
from conv_assets.response.prediction import predict, predict_file
from conv_assets.response.training import ResponseModelFacts, build_click_model, build_conversion_model

__all__ = [
    "LabelFacts",
    "ResponseFacts",
    "ResponseModelFacts",
    "build_click_model",
    "build_conversion_model",
    "build_id_churn",
    "build_labelled_impressions",
    "build_response_evaluation",
    "predict",
    "predict_file",
    "study",
]
