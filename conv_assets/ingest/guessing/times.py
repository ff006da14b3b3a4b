"""Finds the column that says when a row happened, and how its cells are written."""

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column, is_date
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.sample import FileSample

_NEVER_AN_EVENT = "birth|birthday|dob|born|expir[a-z]+|due"


def _holds_times(column: Column) -> bool:
    return column.holds_dates or column.holds_epochs or column.holds_serial_days


def time_columns(sample: FileSample) -> list[Column]:
    """Return the columns that may date the rows, the likeliest first.

    A column that is named as a time comes first, then any other that holds dates, and last one that dates
    something else, such as a delivery. A column that many rows leave blank yields to a full one.
    """
    named = sample.candidates(roles.TIME, _holds_times)
    if sample.rows.empty:
        return named
    unnamed = [column for column in sample.columns if column not in named and _is_time_by_cells(column)]
    likely = [column for column in named if not column.is_empty]
    likely += [column for column in unnamed if not roles.TIME.rules_out(column)]
    fullest = max((column.filled_share for column in likely), default=0)
    likely.sort(key=lambda column: column.filled_share < 0.95 * fullest)
    unlikely = [column for column in unnamed if column not in likely and not column.is_named(_NEVER_AN_EVENT)]
    if likely or unlikely:
        return likely + unlikely
    # The name is plain, so the cells are in a format that the user must give.
    return [
        column
        for column in sample.candidates(roles.TIME, lambda column: column.mostly(_is_not_only_a_clock))
        if roles.TIME.knows(column) and not column.is_empty
    ]


def _is_not_only_a_clock(text: str) -> bool:
    return any(map(str.isdigit, text)) and ":" not in text[:3]


def _is_time_by_cells(column: Column) -> bool:
    if any(role.rank(column) is not None for role in (roles.CUSTOMER, roles.ORDER, roles.ITEM, roles.PHONE)):
        return False
    return column.holds_dates or (column.holds_epochs and column.is_named(r"column_\d+|[a-z]+ed|on"))


def has_unreadable_times(times: Column) -> bool:
    """Tell whether some filled cell of a column of dates is none. One cell of each pattern of digits is tried."""
    cells = times.cells[times.ids.notna()]
    patterns = cells.str.replace("[1-9]", "9", regex=True)
    return times.holds_dates and not all(map(is_date, cells[~patterns.duplicated()]))


def describe_times(guess: Guess, times: Column) -> None:
    """Set the keys that say how the times are written. A run reads each cell alone; here the column testifies."""
    if times.is_empty:
        return
    if not _holds_times(times):
        guess.doubts.append(f"The times in {times} cannot be read. Set time_format or time_unit.")
        return
    if times.holds_serial_days:
        guess.set("time_unit", "excel", "The times are a spreadsheet's serial numbers.")
    _guess_date_order(guess, times)
    has_zone = times.cells.str.contains(r"(?:Z|UTC|GMT|:\d\d(?:\.\d+)? ?[+-]\d\d:?(?:\d\d)?)$").any()
    if not (has_zone or times.holds_epochs or times.is_named("utc|gmt")):
        guess.note(
            "time_zone",
            'The times name no zone, and are read as UTC unless you set one, such as "Europe/London".',
        )


def _guess_date_order(guess: Guess, times: Column) -> None:
    parts = times.cells.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    if parts.empty:
        return
    orders = [order for order, months in (("dmy", parts[1]), ("mdy", parts[0])) if months.max() <= 12]
    if len(orders) == 1:
        guess.set("date_order", orders[0], "The only order that fits every date.")
    else:
        guess.doubts.append(
            f'The dates in {times} do not tell their order. Set date_order = "dmy" if the day comes first, else "mdy".'
        )
