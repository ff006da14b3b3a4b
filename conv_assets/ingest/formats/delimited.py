"""CSV and TSV, read by Python's `csv`, and the rows of text that they share with a workbook's sheets.

DuckDB and Arrow are faster, but reject or garble hand-made rows such as `a,  "b, c"` and `"Big" tent`.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, compress, count, islice, tee
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats.batches import BATCH_ROWS, MAX_ROW_CHARACTERS, Batch, Input, too_wide
from conv_assets.ingest.formats.header import HEADER_SEARCH_ROWS, find_header
from conv_assets.project.basics.errors import InputError

ROWS = pa.list_(pa.string())
_SEPARATORS = ",\t;|"
_BATCH_CHARACTERS = 8_000_000
_SPARK_FIELD = re.compile(r'(?<![^,;|\t\n])"[^"\\]*+(?:\\[^"][^"\\]*+)*+\\"(?:[^"\\]|\\.)*+"(?=[,;|\t\n])')
csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))


def read_delimited(text: IO[str], source: Input) -> Iterator[Batch]:
    """The separator is the one that makes a header of the table's columns. Sniffers are misled by commas in text."""
    lines = chain.from_iterable(map(io.StringIO, _chunks(text, source)))
    head = [line.lstrip("\ufeff") for line in islice(lines, HEADER_SEARCH_ROWS)]
    if not "".join(head).strip():
        return
    split = partial(csv.reader, quotechar='"' if source.feed.quotes else None, skipinitialspace=True)
    separators = _SEPARATORS + " " if _is_space_separated(head, source.feed) else _SEPARATORS
    readers = [partial(split, delimiter=separator) for separator in separators]
    splits = [[next(reader([line[:-1]])) for line in head] for reader in readers]
    choice, done, header, titles = find_header(splits, source.feed, source.url)
    yield replace(from_rows(pa.array([], ROWS), done, header, source), skipped={"above the header": titles})
    size = min(BATCH_ROWS, _BATCH_CHARACTERS // max(map(len, head)))
    for rows in _rows(readers[choice], chain(head[done:], lines), size, done, source.url):
        yield from_rows(rows, done, header, source)
        done += len(rows)


def _is_space_separated(head: list[str], feed: Feed) -> bool:
    """Tell whether runs of spaces separate the columns of a file that starts with these lines.

    Names and texts hold spaces too. So the first line must have no other separator and must not be the name of
    one column, and nearly all lines must have as many fields as it has.
    """
    lines = [line.strip() for line in head if line.strip()]
    if set(lines[0]) & set(_SEPARATORS) or (not feed.header and Layout(lines[:1], feed).known):
        return False
    widths = [len(next(csv.reader([line], delimiter=" ", skipinitialspace=True))) for line in lines]
    return widths[0] > 1 and widths.count(widths[0]) >= 0.9 * len(widths)


def _chunks(text: IO[str], source: Input) -> Iterator[str]:
    r"""Whole lines, in which Spark's `\"` has become the standard's doubled quote."""
    while chunk := text.read(MAX_ROW_CHARACTERS // 8):
        if len(rest := text.readline(MAX_ROW_CHARACTERS + 2)) > MAX_ROW_CHARACTERS + 1:
            raise too_wide(source.url)
        chunk = (chunk + rest).removesuffix("\n") + "\n"
        if source.feed.quotes and '\\"' in chunk:
            chunk = _SPARK_FIELD.sub(lambda field: re.sub(r'\\(\\)|\\(")', r"\1\2\2", field[0]), chunk)
        yield chunk


def _rows(reader: Any, lines: Iterator[str], size: int, done: int, url: str) -> Iterator[pa.ListArray]:
    """A row of several lines must also pass strict quoting, or a stray quote could swallow the rows after it."""
    (lines, again), numbers = tee(lines), count(done + 1)
    rows, suspect = compress(reader(lines), numbers), None
    try:
        while cells := pa.array(islice(rows, size), ROWS):
            heights = pc.count_substring(pc.binary_join(cells, ""), "\n").to_numpy() + 1
            taken, ends = list(islice(again, heights.sum())), heights.cumsum()
            for k in np.flatnonzero(heights > 1):
                suspect = done + k + 1
                next(reader(taken[ends[k] - heights[k] : ends[k]], strict=True))
            yield cells
            done, suspect = done + len(cells), None
    except csv.Error:
        raise InputError(
            f"{url}, row {suspect or next(numbers)}: a quote is opened and not closed. Mend the row, "
            "or set ingest.quotes = false if the file does not quote its fields."
        ) from None


def from_rows(rows: pa.ListArray, done: int, header: list[str], source: Input) -> Batch:
    """A log's short row may have been cut off. A small table's was typed without its last blank cells."""
    widths, numbers = rows.value_lengths().to_numpy(), np.arange(len(rows)) + done + 1
    named = max(i for i, name in enumerate(header, 1) if name.strip())
    fewest, filled = named if source.feed.is_log and not source.feed.partial_rows else 0, _has_text(rows)
    is_malformed = (filled & (widths < fewest)) | _has_text(pc.list_slice(rows, len(header)))
    kept, used = ~is_malformed & ((widths > 1) | filled), source.needed(header)
    starts, widths = rows.offsets.to_numpy()[:-1][kept], widths[kept]
    columns = [rows.values.take(pa.array(starts + i, mask=widths <= i)) for i in used]
    skipped = {"malformed row": numbers[is_malformed].tolist()}
    return Batch(pa.table(columns, [header[i] for i in used]), numbers[kept], header, skipped)


def _has_text(rows: pa.ListArray) -> np.ndarray:
    """A line of backticks, as around a table pasted from a chat, has none."""
    return np.asarray(pc.match_substring_regex(pc.binary_join(rows, ""), r"[^\s`]"))
