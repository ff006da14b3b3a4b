"""CSV and TSV, read by DuckDB from a clean UTF-8 copy. What is ours is to find the header and number the rows."""

import csv
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.basics.errors import InputError
from conv_assets.ingest.batches import BATCH_ROWS, Batch, Input, empty_file
from conv_assets.ingest.columns import (
    HEADER_SEARCH_ROWS,
    MAX_FIELD_BYTES,
    MAX_ROW_CHARACTERS,
    Feed,
    find_header,
    too_wide,
)
from conv_assets.tables import exact

_BLANK, _END = "\x1e", "\x1e\x1e"
"""Marks on lines of their own. DuckDB would skip a blank line, and say nothing of a quote that is never closed."""
_SPARK_FIELD = re.compile(r'(?<![^,;|\t\n])"[^"\\]*+(?:\\[^"][^"\\]*+)*+\\"(?:[^"\\]|\\.)*+"[,;|\t\n]')
_SEPARATORS = ",\t;|"
_LONGEST_REJECT = 10_000
"""DuckDB keeps no more of a rejected row."""
_READ = r"""
CREATE OR REPLACE TEMP TABLE lines AS
SELECT row_number() OVER () AS n, c0 = '{end}' AS is_end,
    {second} IS NULL AND regexp_full_match(c0, '[\s\x1e`]*') AS blank,
    CASE WHEN {last} IS NULL THEN regexp_matches(concat({every}), '[^\s\x1e`]') ELSE false END AS short, {cells}
FROM read_csv($path, columns = $columns, delim = $separator, quote = $quote, escape = $escape, header = false,
    auto_detect = false, null_padding = true, nullstr = chr(31), parallel = false, store_rejects = true,
    max_line_size = 4100000, hive_partitioning = false)"""


def read_delimited(text: IO[str], source: Input, sql: duckdb.DuckDBPyConnection) -> Iterator[Batch]:
    feed = source.feed
    head = [
        line.lstrip("\ufeff") for line in islice(iter(partial(_line, text, source), ""), HEADER_SEARCH_ROWS)
    ]
    if not "".join(head).strip():
        if feed.is_log or feed.header:
            return
        raise empty_file(source.url)
    splits = [list(enumerate((_split(line, each, feed) for line in head), 1)) for each in _SEPARATORS]
    choice, at, header, titles = find_header(splits, feed, source.url)
    separator, used = _SEPARATORS[choice], source.needed(header)
    # A log's short row may have been cut off. A small table's was typed without its last blank cells.
    last = (
        max(i for i, name in enumerate(header) if name.strip())
        if feed.is_log and not feed.partial_rows
        else 0
    )
    columns = [f"c{i}" for i in range(len(header))]
    cells = ", ".join(f"replace(c{i}, '{_BLANK}', '')" for i in used)
    query = _READ.format(
        end=_END, second=[*columns, "NULL"][1], last=f"c{last}", every=",".join(columns), cells=cells
    )
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        escape = _copy("".join(head[at:]), text, path := Path(scratch, "rows.csv"), source)
        dialect = {"separator": separator, "quote": '"' * feed.quotes, "escape": escape * feed.quotes}
        sql.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
        sql.execute(
            query, {"path": exact(str(path)), "columns": dict.fromkeys(columns, "VARCHAR"), **dialect}
        )
    rejects = _rejects(sql, source, separator, at)
    mended = {
        n: row for n, row in rejects.items() if len(row) > last and not "".join(row[len(header) :]).strip()
    }
    malformed, names = sorted(rejects.keys() - mended.keys()), [header[i] for i in used]
    gaps = np.array(list(rejects), int) - at - np.arange(len(rejects))
    for start in range(0, len(sql.table("lines")), BATCH_ROWS):
        lines = sql.sql(
            f"FROM lines WHERE n > {start} AND n <= {start + BATCH_ROWS} ORDER BY n"
        ).to_arrow_table()
        n, _, blank, short = (column.to_numpy() for column in lines.columns[:4])
        numbers, kept = at + n + np.searchsorted(gaps, n, "right"), ~(blank | short)
        skipped = {
            "above the header": titles,
            "malformed row": sorted([*malformed, *numbers[short].tolist()]),
        }
        extra = {number: mended.pop(number) for number in list(mended) if number < numbers[-1]}
        rows = pa.concat_tables(
            [pa.table(lines.filter(kept).columns[4:], names), as_table(extra.values(), used, names)]
        )
        numbers, titles, malformed = np.array([*numbers[kept], *extra]) if extra else numbers[kept], [], []
        yield Batch(rows.take(np.argsort(numbers)) if extra else rows, np.sort(numbers), header, skipped)


def _rejects(
    sql: duckdb.DuckDBPyConnection, source: Input, separator: str, above: int
) -> dict[int, list[str]]:
    """The cells of each rejected row, by number. It may only end in spare separators, or have text after a quote.

    A stray quote is refused, since the rows that it swallows would be counted as one.
    """
    rejects = sql.sql(
        "SELECT line, min(csv_line), bool_or(error_type <> 'TOO MANY COLUMNS') FROM reject_errors GROUP BY 1 ORDER BY 1"
    ).fetchall()
    [(count, is_closed)] = sql.sql("SELECT count(*), bool_or(is_end) FROM lines").fetchall()
    unclosed = [
        n
        for n, line, is_misquoted in rejects
        if is_misquoted and ("\n" in line.strip() or len(line) >= _LONGEST_REJECT)
    ]
    if unclosed or not is_closed:
        raise InputError(
            f"{source.url}, row {above + [*unclosed, count + len(rejects)][0]}: a quote is opened and not closed. "
            "Mend the row, or set ingest.quotes = false if the file does not quote its fields."
        )
    return {
        above + n: _split(line, separator, source.feed) if len(line) < _LONGEST_REJECT else []
        for n, line, _ in rejects
    }


def as_table(rows: Collection[Sequence[str]], positions: Sequence[int], names: list[str]) -> pa.Table:
    """Some columns of rows that may end early."""
    return pa.table(
        [pa.array(["".join(row[i : i + 1]) for row in rows], pa.string()) for i in positions], names
    )


def _line(text: IO[str], source: Input) -> str:
    if len(line := text.readline(MAX_ROW_CHARACTERS + 2)) > MAX_ROW_CHARACTERS + 1:
        raise too_wide(source.url)
    return line


def _copy(start: str, text: IO[str], path: Path, source: Input) -> str:
    """Write the rows with their marks. Returns what escapes a quote: another quote or, as in Spark, a backslash."""
    escape = '"'
    with path.open("w", encoding="utf-8", newline="") as copy:
        while chunk := start + text.read(MAX_ROW_CHARACTERS // 2) + _line(text, source):
            escape = "\\" if '\\"' in chunk and _SPARK_FIELD.search(f"{chunk}\n") else escape
            copy.write(re.sub(r"\n(?=\n)", f"\n{_BLANK}", f"\n{chunk.removesuffix(chr(10))}\n")[1:])
            start = ""
        copy.write(f"{_END}\n")
    return escape


def _split(line: str, separator: str, feed: Feed) -> list[str]:
    text, quote = line[:MAX_FIELD_BYTES].strip("\n"), '"' if feed.quotes else None
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True, quotechar=quote), [])
