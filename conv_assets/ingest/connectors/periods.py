"""Cuts a database's table into periods, each of which is read and cached as one input."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from conv_assets.ingest.databases.base import EVERY_ROW
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats.batches import Batch, Input
from conv_assets.project.basics.days import day_number
from conv_assets.project.basics.keys import fingerprint


@dataclass(frozen=True)
class Period:
    """The rows that are read as one input. By default, that is all of them, on every run."""

    condition: str = EVERY_ROW
    """The SQL condition that selects them."""
    stamp: object = None
    """What changes when they do, such as counts and checksums. With None they are read on every run."""
    rows: int = 0
    size: int = 0
    """Their approximate size in bytes."""


def database_input(
    feed: Feed, period: Period, reader: Callable[[Input], Iterator[Batch]], name: str | None = None
) -> Input:
    """Return the input for a period of the feed's table or query. `name` replaces that of the table."""
    assert feed.database
    name = name or feed.from_table or f"query {fingerprint(feed.query)[:6]}"
    digest = fingerprint([period.condition, period.stamp or uuid.uuid4()])
    return Input(name, f"{name} in the {feed.database.driver} database", feed, reader, digest, period.size)


def query_relation(query: str) -> str:
    """Return the user's query as an SQL relation named `src`. It may end in a comment or a semicolon."""
    return f"(\n{query.strip().rstrip(';')}\n) AS src"


def conditions_between(column: str, days: Sequence[int], start_of: Callable[[int], str]) -> list[str]:
    """Return SQL conditions that cut a table at these days: one more than there are days.

    They meet end to end and are open at both ends, so every row meets exactly one. The first also takes the rows
    without a time. `start_of` gives the column's SQL value at the start of a day.
    """
    if not days:
        return [EVERY_ROW]
    cuts = list(map(start_of, days))
    between = [f"{column} >= {start} AND {column} < {end}" for start, end in pairwise(cuts)]
    return [f"{column} < {cuts[0]} OR {column} IS NULL", *between, f"{column} >= {cuts[-1]}"]


def recent_from(starts: Sequence[int], feed: Feed) -> int:
    """Return the day from which rows may still change: `late_days` before the start of the last period so far."""
    today = day_number(datetime.now(UTC).date())
    return max((start for start in starts if start <= today), default=today) - feed.late_days
