"""The typed record that an artifact keeps beside its files."""

from collections.abc import Mapping
from typing import Annotated, Any, Protocol, Self

from pydantic import BaseModel, ConfigDict

IS_DAY = "day"
Day = Annotated[int, IS_DAY]
"""A number of days since 1970-01-01. The UI shows it as a date."""


class _Recorded(Protocol):
    @property
    def meta(self) -> Mapping[str, Any]: ...


class Facts(BaseModel):
    """Each kind of artifact has a subclass, which its builder returns and its readers get from `of`.

    A field that an earlier format version lacks needs a default that is true of that version.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    @classmethod
    def of(cls, artifact: _Recorded) -> Self:
        return cls.model_validate(artifact.meta)

    def but(self, **changes: object) -> Self:
        """A copy with other values for some fields."""
        return self.model_validate(dict(self) | changes)


class RowFacts(Facts):
    """Of an artifact that is one table."""

    rows: int = 0
