"""A file of any supported format, in any supported wrapping, as a stream of batches."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, compress, islice
from typing import IO, Any, cast

import filetype
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.compression import compr
from w3lib.encoding import read_bom

from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.files import suffix, why_not_data
from conv_assets.ingest.formats.batches import (
    BATCH_ROWS,
    MAX_ROW_CHARACTERS,
    Batch,
    Input,
    from_arrow,
    too_wide,
)
from conv_assets.ingest.formats.delimited import ROWS, from_rows, read_delimited
from conv_assets.ingest.formats.header import HEADER_SEARCH_ROWS, find_header
from conv_assets.ingest.formats.nested import as_texts, json_decoder, number_text
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder

_RECORD_ROWS, _SPREADSHEET_DIGITS = 40_000, 15
_CODED_BYTES = 2
_CODECS = {"gz": "gzip", "bz2": "bz2", "xz": "xz", "zst": "zstd"}
_BETWEEN_OBJECTS, _NEXT_OBJECT = re.compile(r"(?:[\s,\[\]\ufeff]+|```\w*)*"), re.compile(r"\n|(?<=\})\{|\Z")


class EncodingError(InputError):
    """A text file is not in the encoding that it was read in."""


def file_input(folder: Folder, name: str, feed: Feed, stamp: str = "", size: int = 0) -> Input:
    return Input(name, folder.url(name), feed, partial(_read_file, folder), stamp, size)


def _read_file(folder: Folder, source: Input) -> Iterator[Batch]:
    try:
        with folder.open(source.name) as stream:
            yield from _unwrap(stream, source)
    except UnicodeError:
        raise EncodingError(
            f"{source.url} is not {source.feed.encoding} text. Save it as UTF-8, or set ingest.encoding: "
            'Excel on Windows often writes "cp1252".'
        ) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each codec and reader has errors of its own for a damaged file
        cause = " ".join(map(masked, (getattr(error, "strerror", None) or str(error)).split()))
        raise InputError(f"{source.url} cannot be read as {suffix(source.name) or 'data'}: {cause}") from None


def _unwrap(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    """Compression is told by the first bytes. So is the format, if the name has no suffix that says it."""
    start = stream.read(8192)
    stream.seek(0)
    kind = filetype.guess_extension(start)
    text = "json" if re.match(rb"(\xef\xbb\xbf)?[\s\[]*\{", start) else "csv"
    found = {b"PAR1": "parquet", b"Obj\x01": "avro"}.get(start[:4], suffix(source.name) or kind or text)
    if kind in _CODECS:
        with compr[_CODECS[kind]](stream, mode="rb") as inner:
            yield from _unwrap(inner, source)
    elif kind == "zip" and not source.name.lower().endswith(".xlsx"):
        with zipfile.ZipFile(stream) as archive:
            for name in (name for name in archive.namelist() if name[-1] != "/" and not why_not_data(name)):
                with archive.open(name) as inner:
                    yield from _unwrap(inner, replace(source, name=name, url=f"{source.url}/{name}"))
    elif found not in _READERS:
        raise InputError(
            f"{source.url} is not in a format that can be read. Save it as .parquet, .csv, .tsv, .jsonl, "
            ".avro or .xlsx, or move it out of the input."
        )
    elif first := next(batches := _READERS[found](stream, source), None):
        yield from chain([first], batches)
    elif found in ("csv", "xlsx") and not (source.feed.is_log or source.feed.header):
        raise InputError(f"{source.url} is empty. Export it again, give it a header row, or delete it.")


def _text(stream: IO[bytes], feed: Feed) -> IO[str]:
    """`encoding` is for files that are not UTF-8, so that one old sheet does not garble the logs beside it."""
    encoding, mark = read_bom(stream.read(4))
    if not encoding and feed.encoding != "utf-8":
        stream.seek(0)
        valid = {line.decode(errors="ignore").encode() == line for line in stream if not line.isascii()}
        encoding = "utf-8" if valid == {True} else None
    stream.seek(len(mark or b""))
    return io.TextIOWrapper(stream, encoding or feed.encoding)


def _is_coded(facts: pq.FileMetaData, column: int) -> bool:
    """Whether it takes only a few bytes a row, and Arrow can read it as a dictionary, as it cannot from deltas."""
    chunks = [facts.row_group(k).column(column) for k in range(facts.num_row_groups)]
    has_deltas = any(name.startswith("DELTA") for chunk in chunks for name in chunk.encodings)
    return (
        not has_deltas
        and sum(each.total_uncompressed_size for each in chunks) < _CODED_BYTES * facts.num_rows
    )


def _parquet(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    """A log's columns of few values are read as the dictionaries that they are stored as."""
    facts, feed = pq.read_metadata(stream), source.feed
    coded = [
        column.path
        for i, column in enumerate(map(facts.schema.column, range(facts.num_columns)))
        if feed.is_log
        and not (feed.partial_rows or feed.order_columns)
        and column.path == column.name
        and _is_coded(facts, i)
    ]
    file = pq.ParquetFile(
        stream, metadata=facts, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False
    )

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_pylist([], file.schema_arrow).select(names)
        yield from (cells.select(names) for cells in file.iter_batches(BATCH_ROWS // 4, columns=names))

    return from_arrow(source, file.schema_arrow.names, read)


def _records(records: Iterator[Any], source: Input) -> Iterator[Batch]:
    """Every value becomes text, so that a key may hold a number in one record and a string in the next."""
    done = 0
    while some := list(islice(records, _RECORD_ROWS)):
        numbers, is_whole = np.arange(len(some)) + done + 1, np.array([each is not None for each in some])
        some, done = list(compress(some, is_whole)), done + len(some)
        header = list(dict.fromkeys(chain.from_iterable(some)))
        names = [header[i] for i in source.needed(header)]
        columns = {i: [record.get(name) for record in some] for i, name in enumerate(names)}
        # A column that only paths reach is not turned into text.
        flat = {i for i, path in Layout(names, source.feed).every_place if not path}
        objects = {i: columns[i] for i in columns.keys() - flat if not source.feed.partial_rows}
        cells = [pa.nulls(len(some)) if i in objects else as_texts(columns[i], source.feed) for i in columns]
        skipped = {"malformed row": numbers[~is_whole].tolist()}
        yield Batch(pa.table(cells, names), numbers[is_whole], header, skipped, objects)


def _objects(text: IO[str], source: Input) -> Iterator[Any]:
    """JSON objects, on lines, in an array or back to back. None stands for a broken one."""
    decode, buffer, more, end = json_decoder(source.feed).raw_decode, "", " ", 0
    while more or end < len(buffer):
        if more and len(buffer) - end <= MAX_ROW_CHARACTERS:
            buffer, end = buffer[end:] + (more := text.read(MAX_ROW_CHARACTERS + 1)), 0
        start = end = cast("re.Match[str]", _BETWEEN_OBJECTS.match(buffer, end)).end()
        if start < len(buffer):
            try:
                record, end = decode(buffer, start) if buffer[start] == "{" else decode("")
            except (ValueError, RecursionError):
                record, end = None, cast("re.Match[str]", _NEXT_OBJECT.search(buffer, start + 1)).start()
            if end - start > MAX_ROW_CHARACTERS:
                raise too_wide(source.url)
            yield record


def _avro(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    import fastavro

    return _records(fastavro.reader(stream), source)


def _workbook(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    """Every sheet that has the table's columns is read, and the rows of the others are counted."""
    import openpyxl

    faults: list[InputError | None] = []
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()
        rows = [[_cell_text(cell, source.feed) for cell in row] for row in sheet.iter_rows()]
        if not (filled := [n for n, row in enumerate(rows, 1) if "".join(row).strip()]):
            continue
        width, where = max(map(len, rows)), f"{source.url}, sheet {sheet.title!r}"
        rows = [row + [""] * (width - len(row)) if "".join(row).strip() else [] for row in rows]
        try:
            _, at, header, titles = find_header([rows[: filled[:HEADER_SEARCH_ROWS][-1]]], source.feed, where)
        except InputError as fault:
            faults.append(fault)
            yield Batch(pa.table({}), np.arange(0), [], {"on another sheet": filled})
        else:
            faults.append(None)
            batch = from_rows(pa.array(rows[at:], ROWS), at, header, source)
            yield replace(batch, skipped={"above the header": titles, **batch.skipped})
    if any(faults) and (all(faults) or source.feed.table == "opt_outs"):
        raise next(filter(None, faults))


def _cell_text(cell: Any, feed: Feed) -> str:
    """As the sheet shows it. A number too long for a spreadsheet keeps the notation that says so."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 10**_SPREADSHEET_DIGITS:
        return f"{value:.5E}"
    digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return number_text(feed, str(value)).zfill(digits)


_READERS: dict[str, Callable[[IO[bytes], Input], Iterator[Batch]]] = {
    "csv": lambda stream, source: read_delimited(_text(stream, source.feed), source),
    "json": lambda stream, source: _records(_objects(_text(stream, source.feed), source), source),
    "avro": _avro,
    "parquet": _parquet,
    "xlsx": _workbook,
}
