"""The settings that define a trait: a value that is computed from `activity`, and that `audience_only` can name."""

from typing import Literal

from pydantic import Field, field_validator

from conv_assets.project.settings.section import Section

MAX_DAYS = 36_500


class TraitSettings(Section):
    """One table `[traits.NAME]`. `kind`, `item` and `category` select rows as the columns of a goal do."""

    measure: Literal["days_since", "count", "value"]
    kind: tuple[str, ...] = ()
    item: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    days: int | None = Field(default=None, ge=1, le=MAX_DAYS, strict=True)
    """How many days before the as-of day count. None means all of them."""

    @field_validator("measure", mode="before")
    @classmethod
    def _ignore_case(cls, given: object) -> object:
        return given.strip().lower() if isinstance(given, str) else given

    @field_validator("kind", "item", "category", mode="before")
    @classmethod
    def _parse_values(cls, given: object) -> object:
        """Accept a list, a text with `;` between its values, or a whole number such as an item's id."""
        entries = given if isinstance(given, list | tuple) else [given]
        if not all(type(entry) in (str, int) for entry in entries):
            raise ValueError('write a text in quotes, such as "K-100; K-2*", or a list of them')
        values = {value.strip() for entry in entries for value in str(entry).split(";")} - {""}
        if entries and not values:
            raise ValueError("it is blank. Leave the key out to take every row")
        return sorted(values)

    def describe(self) -> str:
        """Return the definition on one line, such as `count, kind purchase, in 90 days`."""
        selectors = {"kind": self.kind, "item": self.item, "category": self.category}
        parts = [self.measure, *(f"{key} {'; '.join(values)}" for key, values in selectors.items() if values)]
        return ", ".join([*parts, f"in {self.days} days"] if self.days else parts)
