"""Which models are trained, and how."""

from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from conv_assets.project.plugins import of_kind
from conv_assets.project.settings.section import Section

Extra = Literal["history", "summary", "latent", "match"]
Algorithm = Literal["logistic", "squared_hinge", "hinge", "l1_logistic", "naive_bayes"]

BUILT_IN_MODELS = ("local", "merge", "interaction", "global_local", "trees", "blend")
"""The names of the models that come with conv-assets. `training.registry` has their classes, and the plug-ins."""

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
            "all_tests": True,
            "serve": "global_local",
        },
    }
}
"""Other defaults, by the name in `models.preset`. Keys that the user sets still win."""


class ModelSettings(Section):
    """The table `[models]` of `settings.toml`. docs/models.md explains its keys."""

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
    all_tests: bool = False
    serve: str = "auto"

    @field_validator("serve")
    @classmethod
    def _is_registered(cls, name: str) -> str:
        choices = dict.fromkeys(["auto", *BUILT_IN_MODELS, *of_kind("model")])
        if name not in choices:
            raise ValueError(f"there is no model {name!r}. Choose from {', '.join(choices)}")
        return name


FIT_SETTINGS = tuple(f"models.{key}" for key in ModelSettings.model_fields if key != "serve")
"""The keys that bear on fitting. `serve` only chooses among the fitted models, so changing it refits none."""
