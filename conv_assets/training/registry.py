"""The kinds of model by name, built in or plugged in, and the stored artifacts of one campaign's models."""

from dataclasses import dataclass, field
from inspect import isabstract
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, get_args

from conv_assets.maths.folds import FINAL
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.plugins import Plugin, PluginError, Registry
from conv_assets.project.settings.models import Algorithm
from conv_assets.project.store import Artifact
from conv_assets.seeds.rules import RULES
from conv_assets.training.pooled import Pooled

if TYPE_CHECKING:
    from conv_assets.training.kind import ModelKind

# The classes import this module, so they are named here and imported when they are first used.
_BUILT_IN = {
    "local": "conv_assets.training.local_model:Local",
    "merge": "conv_assets.training.pooled_models:Merge",
    "interaction": "conv_assets.training.pooled_models:Interaction",
    "global_local": "conv_assets.training.pooled_models:GlobalLocal",
    "trees": "conv_assets.training.pooled_models:BoostedTrees",
    "blend": "conv_assets.training.pooled_models:Blend",
}
_LEARNER = "conv_assets.training.learner:Learner"
_RESERVED = (
    "auto",
    # These have assets named `NAME_model`.
    *("click", "conversion", "uplift"),
    # These have AUCs beside those of the models.
    *RULES,
    *(f"local_{algorithm}" for algorithm in get_args(Algorithm)),
    *("cold_start", "user_folds", "out_of_time", "out_of_time_most_active"),
)


def _checked_target(plugin: Plugin, target: Any) -> str:
    is_learner = isinstance(target, type) and issubclass(target, resolve_name(_LEARNER))
    if not is_learner or isabstract(target) or not isinstance(getattr(target, "title", None), str):
        raise plugin.error("must be a subclass of Learner that has a `title`, `learn` and `score`")
    return plugin.target.replace(" ", "")


MODELS = Registry("model", _BUILT_IN, _checked_target, _RESERVED)
"""For the name of each model, where its class is, as `module:attribute`."""


@dataclass(frozen=True)
class StoredModels:
    """The stored models of the campaign with this key. `fit` says which fit `ModelKind.model` loads: final or early."""

    scope: Scope
    pooled: Pooled
    key: str
    fit: int = FINAL
    _artifacts: dict[str, Artifact] = field(default_factory=dict, repr=False, compare=False)

    def artifact(self, model: str) -> Artifact:
        """Return the named model's artifact. Several models rest on the same ones, so each is looked up once."""
        if model not in self._artifacts:
            self._artifacts[model] = self.scope.store.get(f"{model}_model/{self.key}")
        return self._artifacts[model]


def kind_of(name: str) -> "ModelKind":
    """Return the kind of model with this name. It imports a plug-in, so do not call it while a module is imported."""
    if name not in MODELS:
        raise InputError(
            f"The stored models include {name}, which is no longer registered. Do `conv-assets run`."
        )
    return resolve_name(MODELS[name])(name)


def model_title(name: str) -> str:
    """Return what people call a model, such as "Global+local". Any other name, or a broken plug-in's, stays as is."""
    try:
        return kind_of(name).title if name in MODELS else name
    except PluginError:
        return name
