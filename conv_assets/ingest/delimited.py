"""CSV and TSV. Arrow parses the chunks in which each line is one full row; `csv` parses the rest."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from conv_assets.errors import InputError
from conv_assets.ingest.columns import (
    HEADER_SEARCH_ROWS,
    MAX_FIELD_BYTES,
    MAX_ROW_CHARACTERS,
    Feed,
    Layout,
    check_titles,
    find_header,
)

CHUNK_CHARACTERS = 32_000_000
_SEPARATORS = ",\t;|"


@dataclass
class Batch:
    """Some rows of a file, under the file's own column names."""

    cells: pa.Table
    rows: np.ndarray
    """The line or row number of each."""
    skipped: dict[str, list[int]] = field(default_factory=dict)
    """The numbers of the rows left out, by reason."""


def too_wide(where: str) -> InputError:
    return InputError(
        f"{where} has a row of more than {MAX_ROW_CHARACTERS:,} characters, which is the limit."
    )


def too_long(where: str) -> InputError:
    return InputError(f"{where}: a field is over the limit of {MAX_FIELD_BYTES:,} bytes.")


def lines(text: IO[str], where: str) -> Iterator[str]:
    while line := text.readline(MAX_ROW_CHARACTERS + 2):
        if len(line) > MAX_ROW_CHARACTERS + 1:
            raise too_wide(where)
        yield line


def chunks(text: IO[str], where: str, start: str = "") -> Iterator[str]:
    """Whole lines, each with its line end."""
    while chunk := start + text.read(CHUNK_CHARACTERS) + next(lines(text, where), ""):
        yield chunk if chunk.endswith("\n") else f"{chunk}\n"
        start = ""


def from_rows(rows: Iterable[tuple[int, Sequence[str]]], layout: Layout) -> Batch:
    """A log's short row may have been cut off; a small table's was typed without its last blank cells."""
    width, kept, numbers, malformed = len(layout.header), [], [], []
    named = max(i for i, name in enumerate(layout.header) if name.strip()) + 1
    fewest = named if layout.feed.is_log and not layout.feed.partial_rows else 0
    for number, row in rows:
        if len(row) != width:
            if not (filled := "".join(row).strip()) and len(row) < 2:
                continue
            if "".join(row[width:]).strip() or (filled and len(row) < fewest):
                malformed.append(number)
                continue
            row = [*row, *[""] * width][:width]
        kept.append(row)
        numbers.append(number)
    columns = [pa.array([row[i] for row in kept], pa.string()) for i in range(width)]
    return Batch(pa.table(columns, list(layout.header)), np.array(numbers, int), {"malformed row": malformed})


def read_delimited(text: IO[str], where: str, feed: Feed) -> Iterator[Batch]:
    head = [line.lstrip("\ufeff") for line in islice(lines(text, where), HEADER_SEARCH_ROWS)]
    if not "".join(head).strip():
        return
    splits = {
        (i, separator): _split(line[:MAX_FIELD_BYTES], _dialect(separator, feed))
        for i, line in enumerate(head)
        for separator in _SEPARATORS
        if line.strip() and (separator in line or separator == ",")
    }
    at, layout = find_header(((i, row) for (i, _), row in splits.items()), feed)
    layout.check_names(where)
    layout.check_complete(where)
    dialect = _dialect(
        next(separator for (_, separator), row in splits.items() if row is layout.header), feed
    )
    check_titles(where, (_split(line[:MAX_FIELD_BYTES], dialect) for line in head[:at]), layout)
    titles = from_rows([], layout)
    titles.skipped["above the header"] = [i + 1 for i in range(at) if head[i].strip()]
    yield titles
    done = at + 1
    for chunk in chunks(text, where, "".join(head[done:])):
        count = chunk.count("\n")
        if (cells := _regular(chunk, count, len(layout.header), dialect)) is not None:
            yield Batch(cells.rename_columns(list(layout.header)), np.arange(count) + done + 1)
            done += count
        else:
            records = _Records(chain(io.StringIO(chunk), lines(text, where)), done, where, dialect)
            yield from_rows(records.through(done + count), layout)
            done = records.done


def _dialect(separator: str, feed: Feed) -> dict[str, Any]:
    quoting = csv.QUOTE_MINIMAL if feed.quotes else csv.QUOTE_NONE
    return {"delimiter": separator, "skipinitialspace": True, "quoting": quoting}


def _split(line: str, dialect: dict[str, Any]) -> list[str]:
    return next(csv.reader([line], **dialect), [])


def _regular(chunk: str, count: int, width: int, dialect: dict[str, Any]) -> pa.Table | None:
    separator, quoted = dialect["delimiter"], dialect["quoting"] != csv.QUOTE_NONE and '"' in chunk
    if quoted and (f'{separator} "' in chunk or '\n "' in chunk):
        return None
    names = [str(i) for i in range(width)]
    with suppress(pa.ArrowInvalid):
        # The added row is swallowed if the chunk ends inside quotes.
        cells = arrow_csv.read_csv(
            pa.BufferReader(f"{chunk}-{separator * (width - 1)}\n".encode()),
            arrow_csv.ReadOptions(column_names=names, block_size=MAX_ROW_CHARACTERS),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=quoted and '"', newlines_in_values=quoted),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        if len(cells) == count + 1:
            return cells[:count]
    return None


@dataclass
class _Records:
    """Rows that may span lines. A stray quote must not swallow the rows after it."""

    source: Iterator[str]
    done: int
    where: str
    dialect: dict[str, Any]

    def through(self, last: int) -> Iterator[tuple[int, list[str]]]:
        taken: list[str] = []

        def take(line: str) -> str:
            if len(line) > MAX_ROW_CHARACTERS + 1:
                raise too_wide(self.where)
            taken.append(line)
            return line

        reader = csv.reader(map(take, self.source), strict=True, **self.dialect)
        while self.done < last:
            taken.clear()
            try:
                row = next(reader)
            except csv.Error:
                if len(taken) == 1 and len(taken[0]) > MAX_FIELD_BYTES:
                    raise too_long(f"{self.where}, row {self.done + 1}") from None
                row = _split(taken[0], self.dialect)
                if len(taken) > 1 or row[-1].endswith("\n"):
                    raise InputError(
                        f"{self.where}, row {self.done + 1}: a quote is opened and not closed. Mend the row, "
                        "or set ingest.quotes = false if the file does not quote its fields."
                    ) from None
            yield self.done + 1, row
            self.done += len(taken)
