"""The models that `settings.models.MODELS` registers, by name, and where a campaign's are stored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.settings.models import MODELS
from conv_assets.project.store import Artifact
from conv_assets.training.pooled import Pooled

if TYPE_CHECKING:
    from conv_assets.training.kind import Kind


@dataclass(frozen=True)
class Stored:
    """One campaign, once its models are fitted."""

    scope: Scope
    pooled: Pooled
    key: str

    @lazy
    def artifact(self) -> Callable[[str], Artifact]:
        """Gives a model's artifact. Several models rest on the same ones, so each is looked up once."""
        store, key = self.scope.store, self.key
        return cache(lambda model: store.get(f"{model}_model/{key}"))


@cache
def kind_of(name: str) -> "Kind":
    if name not in MODELS:
        raise InputError(
            f"The stored models include {name}, which is no longer registered. Do `conv-assets run`."
        )
    return resolve_name(MODELS[name])(name)


def model_title(name: str) -> str:
    """What people call a model, such as "Global+local". A name that is no model's is returned as it is."""
    return kind_of(name).title if name in MODELS else name
