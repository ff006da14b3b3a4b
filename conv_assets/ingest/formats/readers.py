"""Reads a file of any supported format and compression as a stream of batches."""

import gc
import io
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO, Any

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
    Batch,
    Input,
    from_arrow,
)
from conv_assets.ingest.formats.delimited import ROWS, from_rows, read_delimited
from conv_assets.ingest.formats.header import HEADER_SEARCH_ROWS, find_header
from conv_assets.ingest.formats.json_text import read_objects
from conv_assets.ingest.formats.nested import as_texts, number_text
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder

_RECORD_ROWS = 40_000
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
_SPREADSHEET_DIGITS = 15
_CODED_BYTES = 2
"""A Parquet column that takes fewer bytes a row than this is taken to have few distinct values."""
_CODECS = {"gz": "gzip", "bz2": "bz2", "xz": "xz", "zst": "zstd"}
_MAGIC_BYTES = {b"PAR1": "parquet", b"Obj\x01": "avro"}


class EncodingError(InputError):
    """A text file is not in the encoding that it was read in."""


def file_input(folder: Folder, name: str, feed: Feed, stamp: str = "", size: int = 0) -> Input:
    """Return the `Input` that reads the file `name` of a folder. `stamp` and `size` are those of its `Stamp`."""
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
    """Decompress the stream, and yield its batches. All data files of a zip archive are read, one after another.

    The first bytes tell the compression, Parquet and Avro. They tell other formats only if the name states none.
    """
    start = stream.read(8192)
    stream.seek(0)
    kind = filetype.guess_extension(start)
    text_format = "json" if re.match(rb"(\xef\xbb\xbf)?[\s\[]*\{", start) else "csv"
    file_format = _MAGIC_BYTES.get(start[:4]) or suffix(source.name) or kind or text_format
    if kind in _CODECS:
        with compr[_CODECS[kind]](stream, mode="rb") as inner:
            yield from _unwrap(inner, source)
    elif kind == "zip" and not source.name.lower().endswith(".xlsx"):
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                if name.endswith("/") or why_not_data(name):
                    continue
                with archive.open(name) as inner:
                    yield from _unwrap(inner, replace(source, name=name, url=f"{source.url}/{name}"))
    elif file_format not in _READERS:
        raise InputError(
            f"{source.url} is not in a format that can be read. Save it as .parquet, .csv, .tsv, .jsonl, "
            ".avro or .xlsx, or move it out of the input."
        )
    else:
        is_empty = True
        for batch in _READERS[file_format](stream, source):
            is_empty = False
            yield batch
        if is_empty and file_format in ("csv", "xlsx") and not (source.feed.is_log or source.feed.header):
            raise InputError(f"{source.url} is empty. Export it again, give it a header row, or delete it.")


def _text(stream: IO[bytes], feed: Feed) -> IO[str]:
    """Decode a stream. The feed's `encoding` applies only if the file is not UTF-8 and has no byte-order mark.

    So a setting that was made for one old sheet does not garble the logs beside it.
    """
    encoding, mark = read_bom(stream.read(4))
    if not encoding and feed.encoding != "utf-8":
        stream.seek(0)
        valid = {line.decode(errors="ignore").encode() == line for line in stream if not line.isascii()}
        encoding = "utf-8" if valid == {True} else None
    stream.seek(len(mark or b""))
    return io.TextIOWrapper(stream, encoding or feed.encoding)


def _is_coded(metadata: pq.FileMetaData, column: int) -> bool:
    """Tell whether a column has few values and can be read as a dictionary, which a delta encoding rules out."""
    chunks = [metadata.row_group(group).column(column) for group in range(metadata.num_row_groups)]
    has_deltas = any(name.startswith("DELTA") for chunk in chunks for name in chunk.encodings)
    return (
        not has_deltas
        and sum(stored.total_uncompressed_size for stored in chunks) < _CODED_BYTES * metadata.num_rows
    )


def _parquet(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    """Yield the batches of a Parquet file. A log's columns with few values stay dictionary-encoded."""
    metadata = pq.read_metadata(stream)
    feed = source.feed
    coded = [
        column.path
        for position, column in enumerate(map(metadata.schema.column, range(metadata.num_columns)))
        if feed.is_log
        and not (feed.partial_rows or feed.order_columns)
        and column.path == column.name
        and _is_coded(metadata, position)
    ]
    file = pq.ParquetFile(
        stream, metadata=metadata, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False
    )

    def read(names: list[str]) -> Iterator[pa.RecordBatch]:
        yield pa.RecordBatch.from_pylist([], file.schema_arrow).select(names)
        yield from (cells.select(names) for cells in file.iter_batches(BATCH_ROWS // 4, columns=names))

    return from_arrow(source, file.schema_arrow.names, read)


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Make Python search for cycles less often. Records have none, and the search takes as long as decoding them."""
    thresholds = gc.get_threshold()
    if thresholds[0] >= _OBJECTS_BETWEEN_COLLECTIONS:  # Another thread has raised it, and will restore it.
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _records(records: Iterator[Any], source: Input) -> Iterator[Batch]:
    """Yield batches of records, of which None stands for a malformed one.

    Every value becomes text, so that a key may hold a number in one record and a string in the next.
    """
    rows_read = 0
    with _rare_garbage_collection():
        while chunk := list(islice(records, _RECORD_ROWS)):
            yield _batch_of_records(chunk, rows_read, source)
            rows_read += len(chunk)


def _batch_of_records(chunk: list[Any], rows_before: int, source: Input) -> Batch:
    numbers = np.arange(len(chunk)) + rows_before + 1
    is_whole = np.array([record is not None for record in chunk])
    chunk = [record for record in chunk if record is not None]
    header = list(dict.fromkeys(chain.from_iterable(chunk)))
    names = [header[position] for position in source.needed(header)]
    columns = {position: [record.get(name) for record in chunk] for position, name in enumerate(names)}
    # A column that only paths reach is not turned into text.
    flat = {position for position, path in Layout(names, source.feed).every_place if not path}
    objects = {
        position: columns[position] for position in columns.keys() - flat if not source.feed.partial_rows
    }
    cells = [
        pa.nulls(len(chunk)) if position in objects else as_texts(columns[position], source.feed)
        for position in columns
    ]
    skipped = {"malformed row": numbers[~is_whole].tolist()}
    return Batch(pa.table(cells, names), numbers[is_whole], header, skipped, objects)


def _avro(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    import fastavro

    return _records(fastavro.reader(stream), source)


def _workbook(stream: IO[bytes], source: Input) -> Iterator[Batch]:
    """Yield a batch for each sheet that has the table's columns. The rows of other sheets are counted as skipped."""
    import openpyxl

    faults: list[InputError] = []
    has_table = False
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()
        rows = [[_cell_text(cell, source.feed) for cell in row] for row in sheet.iter_rows()]
        filled = [number for number, row in enumerate(rows, 1) if "".join(row).strip()]
        if not filled:
            continue
        width = max(map(len, rows))
        where = f"{source.url}, sheet {sheet.title!r}"
        rows = [row + [""] * (width - len(row)) if "".join(row).strip() else [] for row in rows]
        try:
            _, header_number, header, titles = find_header(
                [rows[: filled[:HEADER_SEARCH_ROWS][-1]]], source.feed, where
            )
        except InputError as fault:
            faults.append(fault)
            yield Batch(pa.table({}), np.arange(0), [], {"on another sheet": filled})
        else:
            has_table = True
            batch = from_rows(pa.array(rows[header_number:], ROWS), header_number, header, source)
            yield replace(batch, skipped={"above the header": titles, **batch.skipped})
    if faults and (not has_table or source.feed.table == "opt_outs"):
        raise faults[0]


def _cell_text(cell: Any, feed: Feed) -> str:
    """Return a cell as the sheet shows it. A number that has lost digits gets an exponent, so an id is refused."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 10**_SPREADSHEET_DIGITS:
        return f"{value:.5E}"
    digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return number_text(feed, str(value)).zfill(digits)


_READERS: dict[str, Callable[[IO[bytes], Input], Iterator[Batch]]] = {
    "csv": lambda stream, source: read_delimited(_text(stream, source.feed), source),
    "json": lambda stream, source: _records(read_objects(_text(stream, source.feed), source), source),
    "avro": _avro,
    "parquet": _parquet,
    "xlsx": _workbook,
}
