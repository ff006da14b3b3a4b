"""The base class of the tables of `settings.toml`."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict

from conv_assets.project.basics.errors import Undeclared


class Section(BaseModel):
    """An immutable table of settings. A misspelt key is an error, and never silently ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def narrowed(self, paths: Collection[str]) -> Self:
        """Return a copy with only these keys, such as `seeds` or `models.serve`. Any other raises `Undeclared`."""
        copy = self.model_copy()
        for name, value in vars(self).items():
            if name in paths:
                continue
            if inner := [path.partition(".")[2] for path in paths if path.startswith(f"{name}.")]:
                vars(copy)[name] = value.narrowed(inner)
            else:
                del vars(copy)[name]
        return copy

    def overridden(self, values: Mapping[str, object]) -> Self:
        """Return a validated copy with other values for some keys. Keys that `narrowed` left out stay out."""
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(values)).narrowed(vars(self))

    if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept misspelt keys

        def __getattr__(self, name: str) -> object:
            if name in type(self).model_fields:
                raise Undeclared(f"This stage reads the setting {name}, which it has not declared.")
            return super().__getattr__(name)
