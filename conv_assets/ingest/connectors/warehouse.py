"""A table or query in a database, streamed as Arrow through ADBC.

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


def take(offer: Offer) -> None:
    feed = offer.feed
    if not (database := feed.database) or not re.search(feed.names, feed.from_table or ""):
        return
    name = feed.from_table or f"query {fingerprint(feed.query)[:6]}"
    url = f"{name} in the {database.driver} database"
    for condition, stamp, rows in _periods(database, feed) if feed.is_log else [("1 = 1", None, 0)]:
        digest = fingerprint([condition, stamp or uuid.uuid4()])
        offer.inputs.append(
            Input(name, url, feed, partial(_read, database, condition), digest, rows * _BYTES_PER_ROW)
        )


def _relation(database: Database, feed: Feed) -> str:
    if feed.query:
        return f"(\n{feed.query.strip().rstrip(';')}\n) AS src"
    # Snowflake keeps a name that was given without quotes in capitals.
    names = [
        p.upper() if database.driver == "snowflake" and p.islower() else p
        for p in str(feed.from_table).split(".")
    ]
    return ".".join(quoted(database, name) for name in names) + " AS src"


def _ask(connection: Any, query: str) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()


def _periods(database: Database, feed: Feed) -> list[tuple[str, object, int]]:
    """For each week: its SQL condition, its counts (None if it is to be read anyway) and its rows.

    The conditions meet end to end and are open at both ends, so every row is in exactly one, whatever it holds.
    """
    relation = _relation(database, feed)
    with connect(database, read_only=True) as connection:
        if not (calendar := _calendar(connection, database, feed, relation)):
            return [("1 = 1", None, 0)]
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
    periods: list[tuple[str, object, int]] = []
    for k, monday in enumerate(mondays):
        bounds = [f"{calendar.column} >= {calendar.start(monday)}"] if k else []
        bounds += [f"{calendar.column} < {calendar.start(following)}" for following in mondays[k + 1 : k + 2]]
        condition = (" AND ".join(bounds) or "1 = 1") + ("" if k else f" OR {calendar.column} IS NULL")
        # A row without a time is in the first week. One with an unreadable time may be in any.
        stamp = [sorted(weeks[monday]), [each for each in undated if not k or each[0] != "None"]]
        periods.append(
            (condition, stamp if monday + 7 <= recent else None, sum(n for _, n, _ in weeks[monday]))
        )
    return periods or [("1 = 1", None, 0)]


def _calendar(connection: Any, database: Database, feed: Feed, relation: str) -> _Calendar | None:
    header = _ask(connection, f"SELECT * FROM {relation} WHERE 1 = 0").column_names
    places = Layout(header, feed).known.get("timestamp", [])
    if len(places) != 1 or places[0][1] or feed.time_format:
        return None
    column = quoted(database, header[places[0][0]])
    [first] = _ask(connection, f"SELECT max({column}) FROM {relation}")[0].to_pylist()
    if isinstance(first, date):
        return _Calendar(column, f"CAST({column} AS DATE)", lambda day: f"'{day_date(day)}'")
    if isinstance(first, str) and re.match(r"\d{4}-\d\d-\d\d", first):
        return _Calendar(column, f"substr({column}, 1, 10)", lambda day: f"'{day_date(day)}'")
    for per_second in (1, 10**3, 10**6, 10**9):
        if isinstance(first, int | float | Decimal) and 3e8 < first / per_second < 5e9:
            per_day = 86_400 * per_second
            days = (
                f"CAST({column} / {per_day} AS INTEGER)"
                if database.driver == "sqlite"
                else f"floor({column} / {per_day})"
            )
            return _Calendar(column, days, lambda day: str(day * per_day))  # noqa: B023
    return None


def _monday(value: object) -> int | None:
    """Of a day as the database gives it: a date, ISO text or a day number."""
    with suppress(ValueError, OverflowError):
        day = day_number(date.fromisoformat(str(value))) if "-" in str(value) else int(float(str(value)))
        return (day + 3) // 7 * 7 - 3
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
    """SQLite's columns have no one type, and Postgres sends a UUID or an enum as bytes. These are read as text."""
    column = quoted(database, field.name)
    is_opaque = isinstance(field.type, pa.BaseExtensionType) or field.type == pa.binary()
    if database.driver == "sqlite" or (database.driver == "postgres" and is_opaque):
        return f"coalesce(CAST({column} AS TEXT), '') AS {column}"
    return column
