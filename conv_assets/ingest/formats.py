"""A file of any supported format, in any supported wrapping, as a stream of batches."""

import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, Any, cast

import duckdb
import filetype
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.compression import compr
from w3lib.encoding import read_bom

from conv_assets.basics.errors import InputError
from conv_assets.ingest.batches import BATCH_ROWS, Batch, Input, empty_file, from_arrow
from conv_assets.ingest.columns import HEADER_SEARCH_ROWS, MAX_ROW_CHARACTERS, Feed, find_header, too_wide
from conv_assets.ingest.delimited import as_table, read_delimited
from conv_assets.ingest.drops import masked
from conv_assets.ingest.files import suffix, why_not_data
from conv_assets.ingest.nested import as_texts, json_decoder, number_text
from conv_assets.store import Folder

_RECORD_ROWS, _SPREADSHEET_DIGITS = 20_000, 15
_CODECS = {"gz": "gzip", "bz2": "bz2", "xz": "xz", "zst": "zstd"}
_BETWEEN_OBJECTS, _NEXT_OBJECT = re.compile(r"(?:[\s,\[\]\ufeff]+|```\w*)*"), re.compile(r"\n|(?<=\})\{|\Z")
Sql = duckdb.DuckDBPyConnection


class EncodingError(InputError):
    """A text file is not in the encoding that it was read in."""


def file_input(folder: Folder, name: str, feed: Feed, stamp: str = "", size: int = 0) -> Input:
    return Input(name, folder.url(name), feed, partial(_read_file, folder), stamp, size)


def _read_file(folder: Folder, source: Input, sql: Sql) -> Iterator[Batch]:
    try:
        with folder.open(source.name) as stream:
            yield from _unwrap(stream, source, sql)
    except UnicodeError:
        raise EncodingError(
            f"{source.url} is not {source.feed.encoding} text. Save it as UTF-8, or set ingest.encoding: "
            'Excel on Windows often writes "cp1252".'
        ) from None
    except (InputError, MemoryError, duckdb.OutOfMemoryException, duckdb.IOException):
        raise
    except Exception as error:  # each codec and reader has errors of its own for a damaged file
        cause = " ".join(map(masked, (getattr(error, "strerror", None) or str(error)).split()))
        raise InputError(
            f"{source.url} cannot be read as {suffix(source.name) or 'a table'}: {cause}"
        ) from None


def _unwrap(stream: IO[bytes], source: Input, sql: Sql) -> Iterator[Batch]:
    """Compression is told by the first bytes. So is the format, if the name has no suffix that says it."""
    start = stream.read(8192)
    stream.seek(0)
    kind, named = filetype.guess_extension(start), suffix(source.name)
    if kind in _CODECS:
        with compr[_CODECS[kind]](stream, mode="rb") as inner:
            yield from _unwrap(inner, source, sql)
    elif kind == "zip" and not source.name.lower().endswith(".xlsx"):
        with zipfile.ZipFile(stream) as archive:
            for name in (name for name in archive.namelist() if name[-1] != "/" and not why_not_data(name)):
                with archive.open(name) as inner:
                    yield from _unwrap(inner, replace(source, name=name, url=f"{source.url}/{name}"), sql)
    elif found := {b"PAR1": "parquet", b"Obj\x01": "avro"}.get(start[:4], named or kind):
        if found not in _READERS:
            raise InputError(
                f"{source.url} is not in a format that can be read. Save it as .parquet, .csv, .tsv, .jsonl, "
                ".avro or .xlsx, or move it out of the input."
            )
        yield from _READERS[found](stream, source, sql)
    else:
        yield from _READERS["json" if re.match(rb"(\xef\xbb\xbf)?[\s\[]*\{", start) else "csv"](
            stream, source, sql
        )


def _text(stream: IO[bytes], feed: Feed) -> IO[str]:
    """`encoding` is for files that are not UTF-8, so that one old sheet does not garble the logs beside it."""
    encoding, mark = read_bom(stream.read(4))
    if not encoding and feed.encoding != "utf-8":
        stream.seek(0)
        pieces = iter(lambda: stream.read(1 << 20) + stream.readline(), b"")
        valid = [piece.decode(errors="ignore").encode() == piece for piece in pieces if not piece.isascii()]
        encoding = "utf-8" if valid and all(valid) else None
    stream.seek(len(mark or b""))
    return io.TextIOWrapper(stream, encoding or feed.encoding)


def _parquet(stream: IO[bytes], source: Input, sql: Sql) -> Iterator[Batch]:
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_pylist([], file.schema_arrow).select(names)
        yield from (cells.select(names) for cells in file.iter_batches(BATCH_ROWS, columns=names))

    return from_arrow(source, file.schema_arrow.names, read)


def _records(numbered: Iterable[tuple[int, Any]], source: Input) -> Iterator[Batch]:
    """Every value becomes text, so that a key may hold a number in one record and a string in the next."""
    numbered = iter(numbered)
    while some := list(islice(numbered, _RECORD_ROWS)):
        records = {n: record for n, record in some if record is not None}
        header = list({key: None for keys in dict.fromkeys(map(tuple, records.values())) for key in keys})
        names = [header[i] for i in source.needed(header)]
        columns = [as_texts([record.get(name) for record in records.values()], source.feed) for name in names]
        malformed = [n for n, record in some if record is None]
        yield Batch(
            pa.table(columns, names), np.array(list(records), int), header, {"malformed row": malformed}
        )


def _avro(stream: IO[bytes], source: Input, sql: Sql) -> Iterator[Batch]:
    import fastavro

    return _records(enumerate(fastavro.reader(stream), 1), source)


def _objects(text: IO[str], source: Input) -> Iterator[tuple[int, Any]]:
    """JSON objects, on lines, in an array or back to back, numbered by line. None stands for a broken one."""
    decode, buffer, more, end, line, number = json_decoder(source.feed).raw_decode, "", " ", 0, 1, 0
    while more or end < len(buffer):
        if more and len(buffer) - end <= MAX_ROW_CHARACTERS:
            buffer, end = buffer[end:] + (more := text.read(MAX_ROW_CHARACTERS + 1)), 0
        before, start = end, cast(re.Match[str], _BETWEEN_OBJECTS.match(buffer, end)).end()
        if (end := start) < len(buffer):
            try:
                record, end = decode(buffer, start) if buffer[start] == "{" else decode("")
            except (ValueError, RecursionError):
                record, end = None, cast(re.Match[str], _NEXT_OBJECT.search(buffer, start + 1)).start()
            if end - start > MAX_ROW_CHARACTERS:
                raise too_wide(source.url)
            yield (number := max(line + buffer.count("\n", before, start), number + 1)), record
        line += buffer.count("\n", before, end)


def _workbook(stream: IO[bytes], source: Input, sql: Sql) -> Iterator[Batch]:
    """Every sheet that has the table's columns is read, and the rows of the others are counted."""
    import openpyxl

    batches, faults = [], []
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()
        rows = [
            (n, [_cell_text(cell, source.feed) for cell in row]) for n, row in enumerate(sheet.iter_rows(), 1)
        ]
        if not (rows := [(n, row) for n, row in rows if "".join(row).strip()]):
            continue
        width = max(len(row) for _, row in rows)
        head = [(n, row + [""] * (width - len(row))) for n, row in rows[:HEADER_SEARCH_ROWS]]
        try:
            _, at, header, titles = find_header([head], source.feed, f"{source.url}, sheet {sheet.title!r}")
        except InputError as fault:
            faults.append(fault)
            batches.append(Batch(pa.table({}), np.arange(0), [], {"on another sheet": [n for n, _ in rows]}))
            continue
        body = {n: row for n, row in rows if n > at}
        cells = as_table(list(body.values()), range(len(header)), header)
        batches.append(Batch(cells, np.array(list(body), int), header, {"above the header": titles}))
    if faults and (len(faults) == len(batches) or source.feed.table == "opt_outs"):
        raise faults[0]
    if not batches and not source.feed.is_log:
        raise empty_file(source.url)
    yield from batches


def _cell_text(cell: Any, feed: Feed) -> str:
    """As the sheet shows it. A number too long for a spreadsheet keeps the notation that says so."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 10**_SPREADSHEET_DIGITS:
        return f"{value:.5E}"
    digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return number_text(str(value), feed).zfill(digits)


_READERS: dict[str, Callable[[IO[bytes], Input, Sql], Iterator[Batch]]] = {
    "csv": lambda stream, source, sql: read_delimited(_text(stream, source.feed), source, sql),
    "json": lambda stream, source, sql: _records(_objects(_text(stream, source.feed), source), source),
    "parquet": _parquet,
    "avro": _avro,
    "xlsx": _workbook,
}
