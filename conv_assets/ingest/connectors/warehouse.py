"""Reads a table or query in a database, streamed as Arrow through ADBC.

A log is cut into weeks by its time column. One query asks the database for each day's row count and, where
that is cheap, a checksum. A week is read again if these changed, or if it is within `late_days` of the log's
end. Small tables, and logs whose times the database cannot order, are read whole on every run.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from conv_assets.ingest.columns import Layout
from conv_assets.ingest.connectors.offer import Offer
from conv_assets.ingest.databases import connect, quoted
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.ingest.logs.segments import monday_of
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.settings.ingest import Database

# BigQuery bills for every column that a query touches, and SQLite has no hash function.
_CHECKSUMS = {"postgres": "sum(hashtext(src::text))", "duckdb": "sum(hash(src))", "snowflake": "HASH_AGG(*)"}
_BYTES_PER_ROW = 100


@dataclass(frozen=True)
class _Calendar:
    """How a time column is cut into days: SQL for a row's day, and the SQL value at which a day starts."""

    column: str
    day: str
    start: Callable[[int], str]


@dataclass(frozen=True)
class _Period:
    """The rows that are read and cached as one input."""

    condition: str
    """The SQL condition that selects them."""
    stamp: object
    """Their counts and checksums, or None if they are to be read on every run."""
    rows: int


_WHOLE_TABLE = _Period("1 = 1", None, 0)


def take(offer: Offer) -> None:
    """Add the inputs of a feed that names a database: one for each week of a log, or one for a whole table."""
    feed = offer.feed
    database = feed.database
    if not database or not re.search(feed.names, feed.from_table or ""):
        return
    name = feed.from_table or f"query {fingerprint(feed.query)[:6]}"
    url = f"{name} in the {database.driver} database"
    periods = _periods(database, feed) if feed.is_log else [_WHOLE_TABLE]
    for period in periods:
        digest = fingerprint([period.condition, period.stamp or uuid.uuid4()])
        reader = partial(_read, database, period.condition)
        offer.inputs.append(Input(name, url, feed, reader, digest, period.rows * _BYTES_PER_ROW))


def _relation(database: Database, feed: Feed) -> str:
    """Return the feed's table or query as an SQL relation named `src`."""
    if feed.query:
        return f"(\n{feed.query.strip().rstrip(';')}\n) AS src"
    # Snowflake keeps a name that was given without quotes in capitals.
    names = [
        part.upper() if database.driver == "snowflake" and part.islower() else part
        for part in str(feed.from_table).split(".")
    ]
    return ".".join(quoted(database, name) for name in names) + " AS src"


def _ask(connection: Any, query: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()


def _periods(database: Database, feed: Feed) -> list[_Period]:
    """Cut a log into weeks, or return it whole if the database cannot order its times.

    The conditions meet end to end and are open at both ends, so every row is in exactly one, whatever it holds.
    """
    relation = _relation(database, feed)
    with connect(database, read_only=True) as connection:
        if not (calendar := _calendar(connection, database, feed, relation)):
            return [_WHOLE_TABLE]
        checksum = _CHECKSUMS.get(database.driver, "0")
        counts = _ask(
            connection, f"SELECT {calendar.day}, count(*) AS n, {checksum} AS c FROM {relation} GROUP BY 1"
        )
    weeks: dict[int | None, list[tuple[str, int, str]]] = defaultdict(list)
    for value, rows, digest in zip(*(column.to_pylist() for column in counts.columns), strict=True):
        weeks[_monday(value)].append((str(value), int(rows), str(digest)))
    undated = sorted(weeks.pop(None, []))
    mondays = sorted(monday for monday in weeks if monday is not None)
    today = day_number(datetime.now(UTC).date())
    recent = max((monday for monday in mondays if monday <= today), default=today) - feed.late_days
    periods = []
    for index, monday in enumerate(mondays):
        is_first = index == 0
        bounds = []
        if not is_first:
            bounds.append(f"{calendar.column} >= {calendar.start(monday)}")
        if index + 1 < len(mondays):
            bounds.append(f"{calendar.column} < {calendar.start(mondays[index + 1])}")
        condition = " AND ".join(bounds) or "1 = 1"
        if is_first:
            condition += f" OR {calendar.column} IS NULL"
        # A row without a time is in the first week. One with an unreadable time may be in any.
        stamp = [sorted(weeks[monday]), [counted for counted in undated if is_first or counted[0] != "None"]]
        row_count = sum(day_rows for _, day_rows, _ in weeks[monday])
        periods.append(_Period(condition, stamp if monday + 7 <= recent else None, row_count))
    return periods or [_WHOLE_TABLE]


def _calendar(connection: Any, database: Database, feed: Feed, relation: str) -> _Calendar | None:
    """Work out from the largest value how the time column is cut into days. Return None if it cannot be."""
    header = _ask(connection, f"SELECT * FROM {relation} WHERE 1 = 0").column_names
    places = Layout(header, feed).known.get("timestamp", [])
    if len(places) != 1 or places[0][1] or feed.time_format:
        return None
    column = quoted(database, header[places[0][0]])
    [latest] = _ask(connection, f"SELECT max({column}) FROM {relation}")[0].to_pylist()
    if isinstance(latest, date):
        return _Calendar(column, f"CAST({column} AS DATE)", lambda day: f"'{day_date(day)}'")
    if isinstance(latest, str) and re.match(r"\d{4}-\d\d-\d\d", latest):
        return _Calendar(column, f"substr({column}, 1, 10)", lambda day: f"'{day_date(day)}'")
    for per_second in (1, 10**3, 10**6, 10**9):
        if isinstance(latest, int | float | Decimal) and 3e8 < latest / per_second < 5e9:
            per_day = 86_400 * per_second
            days = (
                f"CAST({column} / {per_day} AS INTEGER)"
                if database.driver == "sqlite"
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
    relation = _relation(database, source.feed)
    with connect(database, read_only=True) as connection, connection.cursor() as cursor:
        schema = _ask(connection, f"SELECT * FROM {relation} WHERE 1 = 0").schema

        def read(names: list[str]) -> Any:
            cells = ", ".join(_cell(database, schema.field(name)) for name in names)
            cursor.execute(f"SELECT {cells} FROM {relation} WHERE {condition}")
            return cursor.fetch_record_batch()

        yield from from_arrow(source, schema.names, read)


def _cell(database: Database, field: pa.Field) -> str:
    """Return SQL that selects a column, as text if its type needs that.

    SQLite's columns have no one type, and Postgres sends a UUID or an enum as bytes.
    """
    column = quoted(database, field.name)
    is_opaque = isinstance(field.type, pa.BaseExtensionType) or field.type == pa.binary()
    if database.driver == "sqlite" or (database.driver == "postgres" and is_opaque):
        return f"coalesce(CAST({column} AS TEXT), '') AS {column}"
    return column
