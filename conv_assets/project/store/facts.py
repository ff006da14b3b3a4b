"""Facts: the typed metadata that is stored with an artifact."""

from collections.abc import Mapping
from typing import Annotated, Any, Protocol, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, SerializationInfo

from conv_assets.project.basics.days import day_date

_FOR_PEOPLE = "for people"


def _spell_day(day: int, info: SerializationInfo) -> int | str:
    return str(day_date(day)) if info.context == _FOR_PEOPLE else day


Day = Annotated[int, PlainSerializer(_spell_day)]
"""A number of days since 1970-01-01. The UI shows it as a date."""
HIDDEN = "hidden"
"""`Annotated[X, HIDDEN]` keeps a field out of the UI, because it is technical or may say something about a user."""


class _Recorded(Protocol):
    @property
    def meta(self) -> Mapping[str, Any]: ...


class Facts(BaseModel):
    """The base class of artifacts' metadata. A builder returns its subclass, and readers get that back from `of`.

    A new field needs a default that is true of the artifacts already stored, or else a conversion in `upgrades`.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    @classmethod
    def of(cls, artifact: _Recorded) -> Self:
        """Return the facts that are stored with the artifact."""
        return cls.model_validate(artifact.meta)

    def for_display(self) -> dict[str, Any]:
        """Return the fields that the UI shows, as JSON values."""
        hidden = {name for name, field in type(self).model_fields.items() if HIDDEN in field.metadata}
        return self.model_dump(mode="json", exclude=hidden, context=_FOR_PEOPLE)

    def but(self, **changes: object) -> Self:
        """Return a validated copy with other values for some fields."""
        return self.model_validate(dict(self) | changes)


class RowFacts(Facts):
    """The facts of an artifact that is one table."""

    rows: int = 0
