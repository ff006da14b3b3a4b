"""The facts of the stored tables, of a log's slices, and of the cleaned files that they come from."""

from typing import Annotated, Literal

from pydantic import Field

from conv_assets.project.store import Day, Facts
from conv_assets.project.store.facts import HIDDEN

ConsentRule = Literal["required", "refusable"]


class DroppedRow(Facts):
    """One example of the rows that were dropped for a reason."""

    reason: str
    file: str | None = None
    row: int | None = None
    value: str = ""
    """The cell at fault. One that could identify someone is masked, and the UI shows none."""


class ReadFacts(Facts):
    """Counts of the rows that were read from the input."""

    rows: int = 0
    """The number of rows that were kept."""
    read: int = 0
    dropped: dict[str, int] = Field(default={})
    """The number of dropped rows, by reason."""
    samples: Annotated[list[DroppedRow], HIDDEN] = Field(default=[])
    blanked_values: int = 0
    """Rows that are kept without their `value`, which could not be read."""
    unread_consent: list[str] = Field(default=[])
    """Columns that seem to state consent, and that the table does not read."""


class WeekOfFile(Facts):
    """The rows that one file has in one week. The lines of orders are counted apart from the others."""

    rows: int = 0
    digest: int = 0
    pending: int = 0
    """Conversions that do not name their campaign."""
    order_rows: int = 0
    order_digest: int = 0


class Segment(Facts):
    """One Parquet file of a log's cleaned file."""

    rows: int
    first_us: int
    last_us: int
    """The times of its earliest and latest row, in microseconds since 1970."""
    may_repeat: bool
    """False if its rows are certain to be distinct events."""
    is_bulk: bool
    """True for activity and for views. Clicks, conversions and holdouts have a segment of their own."""
    has_orders: bool = False
    """True for the rows of activity that have an `order_id`, which also have a segment of their own."""


class FileFacts(ReadFacts):
    """The facts of a cleaned file, which is the artifact `TABLE_files/KEY`."""

    file: str
    """Its name in the input folder."""
    url: str
    conversions: int = 0
    digest: int = 0
    """For a small table, a digest of its rows that does not depend on their order."""
    weeks: dict[int, WeekOfFile] = Field(default={})
    """For a log, its weeks by the day number of the Monday."""
    segments: dict[str, Segment] = Field(default={})
    """For a log, its segments by file name."""
    campaigns: list[str] = Field(default=[])
    paths_found: dict[str, bool] = Field(default={})
    """Whether each of the user's nested paths has led to any value."""

    @property
    def order_rows(self) -> int:
        """The number of its rows that are lines of orders."""
        return sum(week.order_rows for week in self.weeks.values())


class TableFacts(ReadFacts):
    """The facts that every input table has."""

    files: int = 0
    superseded_files: int = 0
    empty_files: list[str] = Field(default=[])


class UserFacts(TableFacts):
    """The facts of `users`."""

    consent: ConsentRule | None = None
    """Whether only a yes lets a user be listed, only a no forbids it, or no column states consent."""
    without_consent: int = 0


class LogFacts(TableFacts):
    """The facts of `activity` or `ad_events`."""

    first_day: Day
    last_day: Day
    slices: Annotated[list[str], HIDDEN]
    """The names of its slices that have rows, oldest first."""
    empty_slices: Annotated[list[str], HIDDEN] = Field(default=[])


class AdEventFacts(LogFacts):
    """The facts of `ad_events`."""

    attributed: int = 0
    """Conversions that came without a campaign."""
    from_goals: int = 0
    """Conversions that goals found in `activity`."""


class SliceFacts(Facts):
    """The facts of one or more UTC weeks of a log, which are the artifact `TABLE_weeks/MONDAY-KEY`.

    If it has no rows, its first and last day mean nothing.
    """

    rows: int
    first_day: Day = 0
    last_day: Day = 0
    rows_by_day: dict[int, int] = Field(default={})
    """The number of rows by day number, in ascending order of days."""
    from_goals: int = 0
