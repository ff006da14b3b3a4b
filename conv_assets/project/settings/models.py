"""Which models are trained, and how."""

from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from conv_assets.project.settings.section import Section

Extra = Literal["history", "summary", "latent", "match"]
Algorithm = Literal["logistic", "squared_hinge", "hinge", "l1_logistic", "naive_bayes"]

MODELS = {
    "local": "conv_assets.training.local_model:Local",
    "merge": "conv_assets.training.pooled_models:Merge",
    "interaction": "conv_assets.training.pooled_models:Interaction",
    "global_local": "conv_assets.training.pooled_models:GlobalLocal",
    "trees": "conv_assets.training.pooled_models:BoostedTrees",
    "blend": "conv_assets.training.pooled_models:Blend",
}
"""Every model, by name. To add one, write a `training.learner.Learner` in a file of its own and name it here."""

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "features": {"creative_weighting": "equal", "profile_days": 28},
        "seeds": {"examples": "first_exposure"},
        "models": {
            "weighting": "binary",
            "extras": [],
            "local_algorithms": get_args(Algorithm),
            "loss": "squared_hinge",
            "scales": "single",
            "filter": "kl",
            "serve": "global_local",
        },
    }
}
"""Other defaults, by the name in `models.preset`. Keys that the user sets still win."""


class ModelSettings(Section):
    """`[models]`"""

    preset: Literal["default", "paper"] = "default"
    weighting: Literal["frequency", "intensity", "binary"] = "frequency"
    extras: tuple[Extra, ...] = ("history", "summary", "latent", "match")
    local_algorithms: tuple[Algorithm, ...] = Field(default=("logistic",), min_length=1)
    loss: Literal["logistic", "squared_hinge", "hinge"] = "logistic"
    penalty: Literal["l2", "l1"] = "l2"
    scales: Literal["separate", "single"] = "separate"
    fit: Literal["joint", "offset"] = "joint"
    filter: Literal["deviance", "kl"] = "deviance"
    filter_features: int = Field(default=3000, ge=0)
    serve: str = "auto"

    @field_validator("serve")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        if name not in ("auto", *MODELS):
            raise ValueError(f"there is no model {name!r}. Choose from auto, {', '.join(MODELS)}")
        return name
