"""Reads CSV and TSV, and turns rows of text into batches, for workbooks too.

Python's `csv` decides what a text means. `regular_csv` is a faster way to the same rows, for the blocks of a file
that a program wrote by the rules.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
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
from conv_assets.ingest.formats.regular_csv import has_regular_quotes, parse_regular
from conv_assets.project.basics.errors import InputError

ROWS = pa.list_(pa.string())
"""The Arrow type of a row of text cells."""
_SEPARATORS = ",\t;|"
_BATCH_CHARACTERS = 8_000_000
_SPARK_FIELD = re.compile(r'(?<![^,;|\t\n])"[^"\\]*+(?:\\[^"][^"\\]*+)*+\\"(?:[^"\\]|\\.)*+"(?=[,;|\t\n])')
r"""Matches a whole quoted field that holds a quote written as `\"`, as Spark writes it."""
csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))


def read_delimited(text: IO[str], source: Input) -> Iterator[Batch]:
    """Yield the batches of a delimited text. The first has no rows, and reports the lines above the header.

    The separator is the one under which a row names the table's columns. Sniffers are misled by commas in text.
    """
    chunks = _chunks(text, source)
    head, after_head = _split_off_head(chunks)
    if not "".join(head).strip():
        if any(chunk.strip() for chunk in chain([after_head], chunks)):
            raise InputError(f"{source.url} begins with {len(head)} blank lines or more. Remove them.")
        return
    split = partial(csv.reader, quotechar='"' if source.feed.quotes else None, skipinitialspace=True)
    separators = _SEPARATORS + " " if _is_space_separated(head, source.feed) else _SEPARATORS
    readers = [partial(split, delimiter=separator) for separator in separators]
    splits = [[next(reader([line[:-1]])) for line in head] for reader in readers]
    choice, rows_read, header, titles = find_header(splits, source.feed, source.url)
    yield replace(
        from_rows(pa.array([], ROWS), rows_read, header, source), skipped={"above the header": titles}
    )
    body = _Body(source, header, separators[choice], readers[choice], max(map(len, head)), rows_read)
    yield from body.batches(chain(["".join(head[rows_read:]), after_head], chunks))


def _split_off_head(chunks: Iterator[str]) -> tuple[list[str], str]:
    """Take the lines among which the header is sought. Return them, and the rest of the last chunk that was taken."""
    head: list[str] = []
    for chunk in map(io.StringIO, chunks):
        head += [line.lstrip("\ufeff") for line in islice(chunk, HEADER_SEARCH_ROWS - len(head))]
        if len(head) == HEADER_SEARCH_ROWS:
            return head, chunk.read()
    return head, ""


@dataclass
class _Body:
    """Reads the rows below the header.

    Attributes:
        reader: Python's `csv.reader`, with this text's dialect.
        line_length: The length of the longest of the first lines, by which batches are sized.
        rows_read: The number of the last row that was read, from the top of the file.
    """

    source: Input
    header: list[str]
    separator: str
    reader: Callable[..., Any]
    line_length: int
    rows_read: int

    def batches(self, chunks: Iterator[str]) -> Iterator[Batch]:
        """Yield the batches of these chunks of whole lines."""
        quotes = self.source.feed.quotes
        # Arrow knows neither runs of spaces as a separator, nor that a lone cell of white space is no row.
        if self.separator == " " or len(self.header) == 1:
            yield from self._parse_with_python(chunks)
            return
        needed = self.source.needed(self.header)
        for block in _blocks(chunks, quotes):
            lines = block.encode()
            if quotes and not has_regular_quotes(lines, self.separator):
                # From here on, nothing short of parsing tells whether a block ends inside a quoted field.
                yield from self._parse_with_python(chain([block], chunks))
                return
            cells = parse_regular(lines, self.separator, quotes, len(self.header), needed)
            if cells is None:
                yield from self._parse_with_python([block])
            else:
                names = [self.header[position] for position in needed]
                yield Batch(
                    cells.rename_columns(names), np.arange(len(cells)) + self.rows_read + 1, self.header
                )
                self.rows_read += len(cells)

    def _parse_with_python(self, chunks: Iterable[str]) -> Iterator[Batch]:
        lines = chain.from_iterable(map(io.StringIO, chunks))
        batch_rows = min(BATCH_ROWS, _BATCH_CHARACTERS // self.line_length)
        for rows in _rows(self.reader, lines, batch_rows, self.rows_read, self.source.url):
            yield from_rows(rows, self.rows_read, self.header, self.source)
            self.rows_read += len(rows)


def _blocks(chunks: Iterator[str], quotes: bool) -> Iterator[str]:
    """Join chunks into blocks of a batch's size. A block is made somewhat longer, so as not to end inside quotes."""
    waiting: list[str] = []
    characters = quote_count = 0
    for chunk in chunks:
        waiting.append(chunk)
        characters += len(chunk)
        if quotes:
            quote_count += chunk.count('"')
        is_inside_quotes = quote_count % 2 == 1
        if characters >= _BATCH_CHARACTERS * (2 if is_inside_quotes else 1):
            yield "".join(waiting)
            waiting = []
            characters = quote_count = 0
    if characters:
        yield "".join(waiting)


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
    r"""Yield the text in chunks of whole lines, with Spark's `\"` replaced by the standard doubled quote."""
    while chunk := text.read(MAX_ROW_CHARACTERS // 8):
        rest = text.readline(MAX_ROW_CHARACTERS + 2)
        if len(rest) > MAX_ROW_CHARACTERS + 1:
            raise too_wide(source.url)
        chunk = (chunk + rest).removesuffix("\n") + "\n"
        if source.feed.quotes and '\\"' in chunk:
            chunk = _SPARK_FIELD.sub(lambda field: re.sub(r'\\(\\)|\\(")', r"\1\2\2", field[0]), chunk)
        yield chunk


def _rows(
    reader: Any, lines: Iterator[str], batch_rows: int, rows_read: int, url: str
) -> Iterator[pa.ListArray]:
    """Yield the parsed rows in batches.

    A row that spans several lines is parsed again with strict quoting, or a stray quote could swallow later
    rows.
    """
    lines, raw_lines = tee(lines)
    numbers = count(rows_read + 1)
    # `compress` keeps every row, and advances `numbers` as it goes, so that an error can name its row.
    rows = compress(reader(lines), numbers)
    suspect = None
    try:
        while cells := pa.array(islice(rows, batch_rows), ROWS):
            line_counts = pc.count_substring(pc.binary_join(cells, ""), "\n").to_numpy() + 1
            taken = list(islice(raw_lines, line_counts.sum()))
            ends = line_counts.cumsum()
            for index in np.flatnonzero(line_counts > 1):
                suspect = rows_read + index + 1
                next(reader(taken[ends[index] - line_counts[index] : ends[index]], strict=True))
            yield cells
            rows_read += len(cells)
            suspect = None
    except csv.Error:
        raise InputError(
            f"{url}, row {suspect or next(numbers)}: a quote is opened and not closed. Mend the row, "
            "or set ingest.quotes = false if the file does not quote its fields."
        ) from None


def from_rows(rows: pa.ListArray, rows_before: int, header: list[str], source: Input) -> Batch:
    """Turn lists of cells into a batch of the needed columns, leaving out blank and malformed rows.

    A row with text beyond the header is malformed. So is a short row of a log, which may have been cut off. In
    other tables a short row is taken to have been typed without its last blank cells.
    """
    widths = rows.value_lengths().to_numpy()
    numbers = np.arange(len(rows)) + rows_before + 1
    named = max(position for position, name in enumerate(header, 1) if name.strip())
    fewest = named if source.feed.is_log and not source.feed.partial_rows else 0
    filled = _has_text(rows)
    is_malformed = (filled & (widths < fewest)) | _has_text(pc.list_slice(rows, len(header)))
    kept = ~is_malformed & ((widths > 1) | filled)
    starts = rows.offsets.to_numpy()[:-1][kept]
    kept_widths = widths[kept]
    used = source.needed(header)
    columns = [rows.values.take(pa.array(starts + column, mask=kept_widths <= column)) for column in used]
    skipped = {"malformed row": numbers[is_malformed].tolist()}
    return Batch(pa.table(columns, [header[column] for column in used]), numbers[kept], header, skipped)


def _has_text(rows: pa.ListArray) -> np.ndarray:
    """Tell for each row whether it has text. A line of backticks, as around a table pasted from a chat, has none."""
    return np.asarray(pc.match_substring_regex(pc.binary_join(rows, ""), r"[^\s`]"))
