"""Response prediction: the click and conversion rates of impressions, and their worth as eCPM.

It follows Chapelle, Manavoglu and Rosales. `labels` joins impressions to clicks and conversions, and `past_signals`
adds what was known of their users. `training` leaves out `outages`, fits and updates the logistic regressions of
`model`, and has `blending` decide how far each is served. `evaluation` measures the result on later days. `prediction`
prices many new rows and `pricer` one, both through `price_list` and `scoring`. The audiences depend on none of this.
"""

from conv_assets.response.evaluation import ResponseFacts
from conv_assets.response.experiments import study
from conv_assets.response.labels import LabelFacts
from conv_assets.response.prediction import predict, predict_file
from conv_assets.response.pricer import Price, Pricer
from conv_assets.response.training import ResponseModelFacts

__all__ = [
    "LabelFacts",
    "Price",
    "Pricer",
    "ResponseFacts",
    "ResponseModelFacts",
    "predict",
    "predict_file",
    "study",
]
