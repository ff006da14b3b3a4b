"""What every kind of source gives: inputs, each read as a stream of batches."""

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
    """Some rows of an input, under its own column names."""

    cells: pa.Table
    rows: np.ndarray
    """The number of each, for messages."""
    header: list[str]
    """All the input's columns, also those that `cells` leaves out because nothing needs them."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """The numbers of the rows left out, by reason."""
    objects: dict[int, list[Any]] = field(default_factory=dict)
    """Nested columns that are already decoded, by position."""


@dataclass(frozen=True)
class Input:
    """What is read and cached as one: a file, a Delta table, or a week of a database's table."""

    name: str
    url: str
    """What messages call it."""
    feed: Feed
    reader: Callable[["Input"], Iterator[Batch]]
    """Must pickle, so that a cluster can run it."""
    stamp: str = ""
    """Changes whenever the rows may have."""
    size: int = 0
    """Roughly, in bytes."""

    def needed(self, header: list[str]) -> list[int]:
        """The positions of the columns that are worth reading."""
        layout = Layout(header, self.feed)
        layout.check_names(self.url)
        return list(range(len(header))) if self.feed.partial_rows or layout.missing else layout.used


def read_batches(source: Input) -> Iterator[Batch]:
    """The input's batches. It is refused at the end if none had a column that its table needs."""
    names: dict[str, None] = {}
    for batch in source.reader(source):
        names |= dict.fromkeys(batch.header)
        yield batch
    if names:
        Layout(list(names), source.feed).check_complete(source.url)


def from_arrow(
    source: Input, header: list[str], read: Callable[[list[str]], Iterable[pa.RecordBatch]]
) -> Iterator[Batch]:
    """Batches of typed columns. `read` is given the names of those needed.

    Small batches are joined, since cleaning one has a fixed cost for each column.
    """
    Layout(header, source.feed).check_complete(source.url)
    names, done = [header[i] for i in source.needed(header)], 0
    for joined in _joined(read(names)):
        yield Batch(joined.rename_columns(names), np.arange(len(joined)) + done + 1, header)
        done += len(joined)


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, rows, size = list[pa.RecordBatch](), 0, 0
    for batch in batches:
        waiting.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= BATCH_ROWS or size >= _BATCH_BYTES_A_COLUMN * batch.num_columns:
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def too_wide(where: str) -> InputError:
    return InputError(
        f"{where} has a row of more than {MAX_ROW_CHARACTERS:,} characters, which is the limit."
    )
