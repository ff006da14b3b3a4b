"""What every table of `settings.toml` has in common."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict

from conv_assets.project.basics.errors import Undeclared


class Section(BaseModel):
    """A misspelt key is an error, not a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def narrowed(self, paths: Collection[str]) -> Self:
        """A copy that has just these keys, such as `seeds` or `models.serve`. Reading another raises `Undeclared`."""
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
        """With other values for some keys, checked as those in a file are. Keys that `narrowed` left out stay out."""
        return self.model_validate(self.model_dump(exclude_unset=True) | dict(values)).narrowed(vars(self))

    if not TYPE_CHECKING:  # where it would hide misspelt keys

        def __getattr__(self, name: str) -> object:
            if name in type(self).model_fields:
                raise Undeclared(f"This stage reads the setting {name}, which it has not declared.")
            return super().__getattr__(name)
