"""Reads a table or query in Postgres, Snowflake, DuckDB or SQLite, streamed as Arrow.

A log is cut into weeks by its time column. One query asks the database for each day's row count and, where
that is cheap, a checksum. A week is read again if these changed, or if it is within `late_days` of the log's
end. Small tables, and logs whose times the database cannot order, are read whole on every run.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import partial

from conv_assets.ingest.columns import Layout
from conv_assets.ingest.connectors.offer import Offer
from conv_assets.ingest.connectors.periods import (
    Period,
    conditions_between,
    database_input,
    query_relation,
    recent_from,
)
from conv_assets.ingest.databases import Connection, connect
from conv_assets.ingest.databases.base import check_row_count
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.ingest.logs.segments import monday_of
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.settings.ingest import Database

_CHECKSUMS = {
    "postgres": "sum(hashtext(src::text))",
    "duckdb": "sum(hash(src))",
    "snowflake": "sum(hash({columns}))",
    "sqlite": "0",  # It has no hash function.
}
_BYTES_PER_ROW = 100


@dataclass(frozen=True)
class _Calendar:
    """How a time column is cut into days: SQL for a row's day, and the SQL value at which a day starts."""

    column: str
    day: str
    start: Callable[[int], str]


def take(offer: Offer) -> None:
    """Add the inputs of a feed that names a database: one for each week of a log, or one for a whole table."""
    feed = offer.feed
    database = feed.database
    if not database or database.driver not in _CHECKSUMS or not re.search(feed.names, feed.from_table or ""):
        return
    periods = [Period()]
    if feed.is_log:
        with connect(database) as connection:
            periods = _weeks(connection, feed) or periods
    offer.inputs += [
        database_input(feed, period, partial(_read, database, period.condition)) for period in periods
    ]


def _relation(connection: Connection, feed: Feed) -> str:
    """Return the feed's table or query as an SQL relation named `src`."""
    if feed.query:
        return query_relation(feed.query)
    return connection.quoted(*map(connection.stored_name, str(feed.from_table).split("."))) + " AS src"


def _weeks(connection: Connection, feed: Feed) -> list[Period]:
    """Cut a log into weeks. There are none if the database cannot order its times."""
    relation = _relation(connection, feed)
    header = connection.columns(relation)
    if not (calendar := _calendar(connection, feed, relation, header)):
        return []
    checksum = _CHECKSUMS[connection.database.driver].format(
        columns=", ".join(map(connection.quoted, header))
    )
    days = connection.fetch(
        f"SELECT {calendar.day}, count(*) AS n, {checksum} AS c, count(*) OVER () AS days FROM {relation} GROUP BY 1"
    )
    check_row_count(len(days), int(days[0][3]) if days else 0)
    weeks: dict[int | None, list[tuple[str, int, str]]] = defaultdict(list)
    for value, rows, digest, _ in days:
        weeks[_monday(value)].append((str(value), int(rows), str(digest)))
    undated = sorted(weeks.pop(None, []))
    mondays = sorted(monday for monday in weeks if monday is not None)
    recent = recent_from(mondays, feed)
    periods = []
    for monday, condition in zip(
        mondays, conditions_between(calendar.column, mondays[1:], calendar.start), strict=False
    ):
        # A row without a time is in the first week. One with an unreadable time may be in any.
        is_first = monday == mondays[0]
        stamp = [sorted(weeks[monday]), [counted for counted in undated if is_first or counted[0] != "None"]]
        rows = sum(day_rows for _, day_rows, _ in weeks[monday])
        periods.append(
            Period(condition, stamp if monday + 7 <= recent else None, rows, rows * _BYTES_PER_ROW)
        )
    return periods


def _calendar(connection: Connection, feed: Feed, relation: str, header: list[str]) -> _Calendar | None:
    """Work out from the largest value how the time column is cut into days. Return None if it cannot be."""
    places = Layout(header, feed).known.get("timestamp", [])
    if len(places) != 1 or places[0][1] or feed.time_format:
        return None
    column, driver = connection.quoted(header[places[0][0]]), connection.database.driver
    [(latest,)] = connection.fetch(f"SELECT max({column}) FROM {relation}")
    if isinstance(latest, date):
        # Snowflake takes a time's date by its own offset, but compares it with a date in the session's time zone.
        has_offset = driver == "snowflake" and isinstance(latest, datetime) and latest.tzinfo
        time = f"CAST({column} AS TIMESTAMP_LTZ)" if has_offset else column
        return _Calendar(column, f"CAST({time} AS DATE)", lambda day: f"'{day_date(day)}'")
    if isinstance(latest, str) and re.match(r"\d{4}-\d\d-\d\d", latest):
        return _Calendar(column, f"substr({column}, 1, 10)", lambda day: f"'{day_date(day)}'")
    for per_second in (1, 10**3, 10**6, 10**9):
        if isinstance(latest, int | float | Decimal) and 3e8 < latest / per_second < 5e9:
            per_day = 86_400 * per_second
            days = (
                f"CAST({column} / {per_day} AS INTEGER)"
                if driver == "sqlite"
                else f"floor({column} / {per_day})"
            )
            return _Calendar(column, days, lambda day: str(day * per_day))  # noqa: B023
    return None


def _monday(value: object) -> int | None:
    """Return the Monday of a day that the database gives as a date, ISO text or a day number, or else None."""
    with suppress(ValueError, OverflowError):
        day = day_number(date.fromisoformat(str(value))) if "-" in str(value) else int(float(str(value)))
        return monday_of(day)
    return None


def _read(database: Database, condition: str, source: Input) -> Iterator[Batch]:
    with connect(database) as connection:
        relation = _relation(connection, source.feed)
        header = connection.columns(relation)
        yield from from_arrow(source, header, lambda names: connection.read(relation, names, condition))
