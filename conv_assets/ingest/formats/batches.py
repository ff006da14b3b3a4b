"""The interface between connectors and cleaning: an `Input`, which is read as a stream of `Batch`es."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.errors import InputError

BATCH_ROWS = 200_000
MAX_ROW_CHARACTERS = 1_000_000
_BATCH_BYTES_A_COLUMN = 1_500_000


@dataclass
class Batch:
    """Consecutive raw rows of an input, under the input's own column names."""

    cells: pa.Table
    rows: np.ndarray
    """The number of each row in the input, from 1, for messages."""
    header: list[str]
    """All the input's columns, also those that `cells` leaves out because nothing needs them."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """The numbers of the rows left out, by reason."""
    objects: dict[int, list[Any]] = field(default_factory=dict)
    """Nested columns that are already decoded, by position."""


@dataclass(frozen=True)
class Input:
    """The unit that is read and cached: a file, a Delta or Iceberg table, or a week of a database's table."""

    name: str
    url: str
    """How messages name the input."""
    feed: Feed
    reader: Callable[["Input"], Iterator[Batch]]
    """Yields the input's batches. It must be picklable, so that a cluster can run it."""
    stamp: str = ""
    """A digest that changes whenever the rows may have changed. It is part of the cache key."""
    size: int = 0
    """The approximate size in bytes, by which work is shared out."""

    def needed(self, header: list[str]) -> list[int]:
        """Return the positions in the header of the columns that must be read."""
        layout = Layout(header, self.feed)
        layout.check_names(self.url)
        return list(range(len(header))) if self.feed.partial_rows or layout.missing else layout.used


def read_batches(source: Input) -> Iterator[Batch]:
    """Yield the input's batches. Raises `InputError` at the end if a required column was in none of them."""
    names: dict[str, None] = {}
    for batch in source.reader(source):
        names |= dict.fromkeys(batch.header)
        yield batch
    if names:
        Layout(list(names), source.feed).check_complete(source.url)


def from_arrow(
    source: Input, header: list[str], read: Callable[[list[str]], Iterable[pa.RecordBatch]]
) -> Iterator[Batch]:
    """Yield the batches of an input that is read as Arrow data.

    Small record batches are joined, because cleaning a batch has a fixed cost for each column.

    Args:
        source: The input.
        header: The names of all its columns.
        read: Takes the names of the needed columns, and yields record batches of those, in that order.
    """
    Layout(header, source.feed).check_complete(source.url)
    names = [header[position] for position in source.needed(header)]
    rows_read = 0
    for joined in _joined(read(names)):
        yield Batch(joined.rename_columns(names), np.arange(len(joined)) + rows_read + 1, header)
        rows_read += len(joined)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        size += batch.nbytes
        if rows >= BATCH_ROWS or size >= _BATCH_BYTES_A_COLUMN * batch.num_columns:
            yield pa.Table.from_batches(waiting)
            waiting = []
            rows = size = 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def too_wide(where: str) -> InputError:
    """Return the error for a row that is longer than `MAX_ROW_CHARACTERS`."""
    return InputError(
        f"{where} has a row of more than {MAX_ROW_CHARACTERS:,} characters, which is the limit."
    )
