"""Response prediction: the click and conversion rates of impressions, and their worth as eCPM.

It follows Chapelle, Manavoglu and Rosales. `labels` joins impressions to clicks and conversions, `training` fits and
updates the logistic regression of `model` on them, `evaluation` measures it on later days, and `prediction` applies
it to new rows. The audiences do not depend on any of this.
"""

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
