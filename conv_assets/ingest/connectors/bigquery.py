"""Reads a table, the shards of a wildcard table, or a query in BigQuery, in few scans.

BigQuery bills a query for every row of the columns that it touches, so a query for each week of a log, as
`warehouse` sends, would cost a whole scan each. Here the metadata, which is free, says what has changed:

- Each shard of a wildcard table, such as a day of GA4's `events_*`, is an input of its own.
- A log that is partitioned by time has an input for each week of partitions, or for each longer partition.
- Any other table, view or query is one input.

A log's input is cached by a *stamp* of its metadata. One without a stamp is read in every run: a recent week, a view, a
query, or a table that is no log. `max_gigabytes` limits the tables together, and each view or query by itself.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, cast

from conv_assets.ingest.connectors.offer import Offer
from conv_assets.ingest.connectors.periods import (
    Period,
    conditions_between,
    database_input,
    query_relation,
    recent_from,
)
from conv_assets.ingest.connectors.plain_files import replaced_versions
from conv_assets.ingest.databases import connect
from conv_assets.ingest.databases.base import EVERY_ROW
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats.batches import Batch, Input, from_arrow
from conv_assets.ingest.logs.segments import monday_of
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.errors import InputError

if TYPE_CHECKING:
    from google.cloud.bigquery import Table, TableReference

    from conv_assets.ingest.databases.bigquery import BigQueryConnection

_GIGABYTE = 10**9
_STORED = ("TABLE", "SNAPSHOT")
"""The types of table that the Storage Read API reads. The others, such as views, need a query."""


@dataclass(frozen=True)
class _TablePart:
    """What a worker needs to read a period of a stored table."""

    table: "TableReference"
    header: list[str]
    period: Period


@contextmanager
def _connect(feed: Feed, max_bytes: int | None = None) -> Iterator["BigQueryConnection"]:
    assert feed.database
    with connect(feed.database) as opened:
        connection = cast("BigQueryConnection", opened)
        connection.max_bytes = max_bytes
        yield connection


def take(offer: Offer) -> None:
    """Add the inputs of a feed that names BigQuery.

    Raises:
        InputError: The tables and partitions that are not cached hold more than `max_gigabytes`.
    """
    if not offer.feed.database or offer.feed.database.driver != "bigquery":
        return
    max_bytes = math.ceil(offer.feed.max_gigabytes * _GIGABYTE)
    # The feed is part of the cache key, and a new limit is no reason to read anything again.
    feed = offer.feed.model_copy(update={"max_gigabytes": Feed.model_fields["max_gigabytes"].default})
    if feed.query:
        # A preset tells its tables apart by their names. A query has none, so it goes to the feeds that take any name.
        if re.search(feed.names, ""):
            offer.inputs.append(
                database_input(feed, Period(), partial(_read_query, query_relation(feed.query), max_bytes))
            )
        return
    with _connect(feed) as connection:
        inputs = [
            source
            for name, table in _tables(offer, connection).items()
            for source in _inputs(connection, feed, name, table, max_bytes)
        ]
    unread = sum(source.size for source in inputs if not offer.is_cached(source))
    if unread > max_bytes:
        raise InputError(
            f"{feed.from_table} in BigQuery has {unread / _GIGABYTE:,.6g} GB to read, and its source's "
            f"max_gigabytes is {offer.feed.max_gigabytes:g}. Nothing was read. "
            "Raise that limit, or name fewer tables, as in events_2025*."
        )
    offer.inputs += inputs


def _tables(offer: Offer, connection: "BigQueryConnection") -> dict[str, "Table"]:
    """Return the feed's tables by name. As among files, a preset picks its own, and the last version of each day."""
    pattern = str(offer.feed.from_table)
    dataset_prefix = "".join(pattern.rpartition(".")[:2])
    tables = {dataset_prefix + table.table_id: table for table in connection.tables(pattern)}
    names = [name for name in sorted(tables) if re.search(offer.feed.names, name)]
    replaced = replaced_versions(offer, names)
    return {name: tables[name] for name in names if name not in replaced}


def _inputs(
    connection: "BigQueryConnection", feed: Feed, name: str, table: "Table", max_bytes: int
) -> list[Input]:
    if table.table_type not in _STORED:
        reader = partial(_read_query, connection.relation(table.reference), max_bytes)
        return [database_input(feed, Period(), reader, name)]
    if feed.is_log and table.time_partitioning:
        periods = _periods(connection, feed, table)
    else:
        # Rows that are still being streamed in are in neither the row count nor the time of the last change.
        is_settled = feed.is_log and not table.streaming_buffer
        stamp = [str(table.modified), table.num_rows] if is_settled else None
        periods = [Period(EVERY_ROW, stamp, table.num_rows or 0, table.num_bytes or 0)]
    header = [field.name for field in table.schema]
    inputs = []
    for period in periods:
        # The credentials' default project may change, and a column may be added without a change to any row.
        full_stamp = period.stamp and [period.stamp, table.full_table_id, header]
        reader = partial(_read_table, _TablePart(table.reference, header, period))
        inputs.append(database_input(feed, replace(period, stamp=full_stamp), reader, name))
    return inputs


def _first_day(partition_id: str, unit: str) -> int | None:
    """Return the day on which a partition's period starts: its Monday, or the first day of its month or year.

    The partitions of rows without a time, such as `__NULL__`, give None.
    """
    if not partition_id.isdigit():
        return None
    # An id is a year, a month, a day or an hour, as in 2025, 202501, 20250131 or 2025013123.
    day = day_number(date.fromisoformat(f"{partition_id}0101"[:8]))
    return monday_of(day) if unit in ("HOUR", "DAY") else day


def _periods(connection: "BigQueryConnection", feed: Feed, table: "Table") -> list[Period]:
    """Cut a partitioned table into periods, whose conditions let BigQuery skip all other partitions."""
    partitioning = table.time_partitioning
    by_start = defaultdict(list)
    for partition in connection.partitions(table):
        by_start[_first_day(partition[0], partitioning.type_)].append(partition)
    unplaced = by_start.pop(None, [])
    starts = sorted(start for start in by_start if start is not None) or [0]
    types = {field.name.lower(): field.field_type for field in table.schema}
    column = connection.quoted(partitioning.field) if partitioning.field else "_PARTITIONTIME"
    kind = types[partitioning.field.lower()] if partitioning.field else "TIMESTAMP"
    earlier, *conditions = conditions_between(
        column, starts, lambda day: f"CAST('{day_date(day)}' AS {kind})"
    )
    # Rows without a time, and those that are still being streamed in, are in no partition of a week.
    timeless = sum(rows or 0 for partition_id, rows, _, _ in unplaced if partition_id == "__NULL__")
    periods = [Period(earlier, None, timeless, sum(size or 0 for _, _, size, _ in unplaced))]
    recent = recent_from(starts, feed)
    for start, end, condition in zip(starts, [*starts[1:], None], conditions, strict=True):
        partitions = sorted(by_start[start])
        is_settled = end is not None and end <= recent
        rows = sum(rows or 0 for _, rows, _, _ in partitions)
        size = sum(size or 0 for _, _, size, _ in partitions)
        periods.append(Period(condition, partitions if is_settled else None, rows, size))
    return periods


def _read_table(part: _TablePart, source: Input) -> Iterator[Batch]:
    period = part.period
    with _connect(source.feed) as connection:
        yield from from_arrow(
            source,
            part.header,
            lambda names: connection.read_table(part.table, names, period.condition, period.rows),
        )


def _read_query(relation: str, max_bytes: int, source: Input) -> Iterator[Batch]:
    with _connect(source.feed, max_bytes) as connection:
        header = connection.columns(relation)
        yield from from_arrow(source, header, lambda names: connection.read(relation, names, EVERY_ROW))
