"""A file of any supported format as a stream of Arrow batches."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, cast
from zipfile import BadZipFile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from w3lib.encoding import read_bom

from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.ingest.columns import (
    HEADER_SEARCH_ROWS,
    MAX_ROW_CHARACTERS,
    Feed,
    Layout,
    check_titles,
    find_header,
)
from conv_assets.ingest.delimited import Batch, chunks, from_rows, read_delimited, too_wide
from conv_assets.ingest.drops import masked
from conv_assets.ingest.values import literal, text

BATCH_ROWS = 400_000
_RECORD_ROWS = 50_000
_SPREADSHEET_DIGITS = 15
# Parsed as a number, an id such as 1234.1736935200 would lose digits.
_FRACTIONAL_ID = r'(?i)(id"\s*:\s*)(\d+\.\d\d+)(\s*[,}])'
_DAMAGE = (OSError, EOFError, ValueError, KeyError, SyntaxError, zlib.error, BadZipFile, pa.ArrowException)


@dataclass(frozen=True)
class InputFile:
    folder: Folder
    name: str
    feed: Feed
    stamp: str = ""
    """Changes when the file does."""
    size: int = 0

    @property
    def url(self) -> str:
        return self.folder.url(self.name)


def suffix(name: str) -> str | None:
    """The format's suffix, if it is one that can be read."""
    ending = name.lower().removesuffix(".gz").removesuffix(".gzip").rpartition(".")[2]
    return ending if ending in _READERS else None


def has_fixed_columns(name: str) -> bool:
    """False where the batches of one file can differ in their columns."""
    return _READERS.get(suffix(name) or "") not in (_json_lines, _workbook)


def read_batches(file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    ending = suffix(file.name)
    if ending is None:
        raise InputError(
            f"{file.url} is not in a format that can be read. Save it as .parquet, .csv, .tsv, .jsonl, "
            ".avro or .xlsx, or move it out of the input."
        )
    names: dict[str, None] = {}
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(file.folder.open(file.name))
            zipped = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            if zipped:
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
            for batch in _READERS[ending](stream, file, sql):
                names |= dict.fromkeys(batch.cells.column_names)
                yield batch
    except UnicodeError:
        raise InputError(
            f"{file.url} is not {file.feed.encoding} text. Save it as UTF-8, or set ingest.encoding: "
            'Excel on Windows often writes "cp1252".'
        ) from None
    except _DAMAGE as error:
        cause = " ".join(map(masked, (getattr(error, "strerror", None) or str(error)).split()))
        raise InputError(f"{file.url} cannot be read as {ending}: {cause}") from None
    if names:
        Layout(list(names), file.feed).check_complete(file.url)
    elif not file.feed.is_log and _READERS[ending] is not _json_lines:
        raise InputError(f"{file.url} is empty. Export it again, give it a header row, or delete it.")


def _text(stream: IO[bytes], file: InputFile) -> IO[str]:
    marked, mark = read_bom(stream.read(4))
    stream.seek(len(mark or b""))
    return io.TextIOWrapper(stream, marked or file.feed.encoding)


def _delimited(stream: IO[bytes], file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    return read_delimited(_text(stream, file), file.url, file.feed)


def _needed(names: list[str], file: InputFile) -> list[str]:
    layout = Layout(names, file.feed)
    layout.check_names(file.url)
    return names if file.feed.partial_rows or layout.missing else [names[i] for i in layout.used]


def _parquet(stream: IO[bytes], file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    parquet, done = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False), 0
    Layout(parquet.schema_arrow.names, file.feed).check_complete(file.url)
    names = _needed(parquet.schema_arrow.names, file)
    yield Batch(parquet.schema_arrow.empty_table().select(names), np.arange(0))
    for cells in parquet.iter_batches(BATCH_ROWS, columns=names):
        yield Batch(pa.table(cells), np.arange(len(cells)) + done + 1)
        done += len(cells)


def _avro(stream: IO[bytes], file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    import fastavro

    reader, done = fastavro.reader(stream), 0
    names = _needed([field["name"] for field in cast(Any, reader.writer_schema)["fields"]], file)
    while records := [[record[name] for name in names] for record in cast(Any, islice(reader, _RECORD_ROWS))]:
        yield Batch(pa.table(list(zip(*records, strict=True)), names), np.arange(len(records)) + done + 1)
        done += len(records)


def _json_lines(stream: IO[bytes], file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    """Every value becomes text, so that a key may hold a number in one row and a string in the next."""
    done = 0
    for chunk in chunks(_text(stream, file), file.url):
        if not done and chunk.lstrip().startswith("["):
            raise InputError(
                f"{file.url} is a JSON array. Save it as JSON Lines, with one object on each line."
            )
        lines = pc.utf8_trim_whitespace(pa.array(chunk.split("\n")[:-1], pa.string()))
        if pc.max(pc.utf8_length(lines)).as_py() > MAX_ROW_CHARACTERS:
            raise too_wide(file.url)
        lines = pc.replace_substring_regex(lines, _FRACTIONAL_ID, r'\1"\2"\3')
        numbered = pa.table({"line": lines, "n": np.arange(len(lines)) + done + 1})
        done += len(lines)
        sql.register("lines", numbered.filter(pc.field("line") != ""))
        sql.execute(
            "CREATE OR REPLACE TEMP TABLE objects AS "
            "SELECT *, CASE WHEN line[1] = '{' THEN try(json_keys(line)) END AS keys FROM lines"
        )
        shapes = sql.sql("SELECT keys FROM objects WHERE keys NOT NULL GROUP BY 1 ORDER BY min(n)").fetchall()
        names = _needed(list(dict.fromkeys(key for (keys,) in shapes for key in keys)), file)
        malformed = [n for (n,) in sql.sql("SELECT n FROM objects WHERE keys IS NULL ORDER BY n").fetchall()]
        paths = [literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names]
        values = [_json_text(f"cells[{i}]", path) for i, path in enumerate(paths, 1)]
        cells = sql.sql(
            f"""SELECT {", ".join(["n", *values])} FROM (
                SELECT *, json_extract_string(line, [{", ".join(paths)}]::VARCHAR[]) AS cells
                FROM objects WHERE keys NOT NULL) ORDER BY n"""
        ).to_arrow_table()
        yield Batch(pa.table(cells.columns[1:], names), cells[0].to_numpy(), {"malformed row": malformed})


def _json_text(cell: str, path: str) -> str:
    """The number 12.0 reads as it does from Parquet; the string "12.0" is left alone."""
    number = text(f"{cell}::DOUBLE", pa.float64(), is_id=True)
    is_float = f"CASE WHEN suffix({cell}, '.0') THEN json_type(line, {path}) = 'DOUBLE' END"
    return f"CASE WHEN {is_float} THEN {number} ELSE {cell} END"


def _workbook(stream: IO[bytes], file: InputFile, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    """Every sheet that has the table's columns is read."""
    import openpyxl

    sheets = []
    for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()
        rows = [(n, [_cell_text(cell) for cell in row]) for n, row in enumerate(sheet.iter_rows(), 1)]
        if rows := [(n, row) for n, row in rows if "".join(row).strip()]:
            sheets.append(
                (
                    f"{file.url}, sheet {sheet.title!r}",
                    rows,
                    *find_header(rows[:HEADER_SEARCH_ROWS], file.feed),
                )
            )
    tables = [sheet for sheet in sheets if not sheet[-1].missing or file.feed.table == "opt_outs"]
    for where, rows, at, layout in tables or sheets:
        layout.check_names(where)
        layout.check_complete(where)
        check_titles(where, (row for n, row in rows if n < at), layout)
        width = max(len(row) for _, row in rows)
        padded = [(n, row + [""] * (width - len(row))) for n, row in rows if n >= at]
        batch = from_rows(padded[1:], Layout(padded[0][1], file.feed))
        batch.skipped["above the header"] = [n for n, _ in rows if n < at]
        yield batch


def _cell_text(cell: Any) -> str:
    """As the sheet shows it. A number too long for a spreadsheet keeps the notation that says so."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 10**_SPREADSHEET_DIGITS:
        return f"{value:.5E}"
    digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return str(int(value)).zfill(digits) if value == int(value) else str(value)


_READERS: dict[str, Callable[[IO[bytes], InputFile, duckdb.DuckDBPyConnection], Iterator[Batch]]] = {
    **dict.fromkeys(("csv", "tsv", "txt"), _delimited),
    **dict.fromkeys(("jsonl", "ndjson", "json"), _json_lines),
    **dict.fromkeys(("parquet", "pq"), _parquet),
    "avro": _avro,
    "xlsx": _workbook,
}
