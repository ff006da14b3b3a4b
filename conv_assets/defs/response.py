"""Click and conversion rates. When the logs hold no clicks, each asset says so in its `status`."""

from conv_assets import response
from conv_assets.defs.building import from_stage

labelled_impressions = from_stage(
    "labelled_impressions",
    "response",
    ["ad_events", "opt_outs", "campaign_roster"],
    response.build_labelled_impressions,
    "One row per impression, with its click and the conversions that followed.",
)
id_churn = from_stage(
    "id_churn",
    "response",
    ["ad_events", "campaign_roster"],
    response.build_id_churn,
    "One row per kind of id: how fast creative, campaign and conversion ids appear, and how long they live.",
)
click_model = from_stage(
    "click_model",
    "response",
    ["labelled_impressions"],
    response.build_click_model,
    "The probability of a click on an impression, updated from each new day.",
)
conversion_model = from_stage(
    "conversion_model",
    "response",
    ["labelled_impressions", "conversion_delays"],
    response.build_conversion_model,
    "The probability of a conversion after a click, allowing for those still to come.",
)
response_evaluation = from_stage(
    "response_evaluation",
    "response",
    ["click_model", "conversion_model", "id_churn"],
    response.build_response_evaluation,
    "One row per model and campaign: auROC, auPRC, log loss and calibration, on later days than it learned from.",
)
