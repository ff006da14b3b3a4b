"""The typed record that an artifact keeps beside its files."""

from collections.abc import Mapping
from typing import Annotated, Any, Protocol, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, SerializationInfo

from conv_assets.project.basics.days import day_date

_FOR_PEOPLE = "for people"


def _spell_day(day: int, info: SerializationInfo) -> int | str:
    return str(day_date(day)) if info.context == _FOR_PEOPLE else day


Day = Annotated[int, PlainSerializer(_spell_day)]
"""A number of days since 1970-01-01. People are shown a date."""
HIDDEN = "hidden"
"""`Annotated[X, HIDDEN]` marks a field that is not for people, or that may say something about a user."""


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

    def for_people(self) -> dict[str, Any]:
        """The fields that the UI shows, as JSON would hold them."""
        hidden = {name for name, field in type(self).model_fields.items() if HIDDEN in field.metadata}
        return self.model_dump(mode="json", exclude=hidden, context=_FOR_PEOPLE)

    def but(self, **changes: object) -> Self:
        """A copy with other values for some fields."""
        return self.model_validate(dict(self) | changes)


class RowFacts(Facts):
    """Of an artifact that is one table."""

    rows: int = 0
