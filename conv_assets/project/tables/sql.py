"""Helpers for DuckDB: quoting users' text in a query, and fetching a query's rows in batches."""

import re
from collections.abc import Collection, Iterator

import duckdb
import pyarrow as pa

from conv_assets.project.store.folder import BATCH_ROWS


def fetch(query: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    """Yield the rows of a query in batches of up to `BATCH_ROWS`."""
    for batch in query.to_arrow_reader(BATCH_ROWS):
        yield pa.Table.from_batches([batch])


def literal(text: str) -> str:
    """Return the text as an SQL string literal, without any NUL characters."""
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def sql_in(value: str, options: Collection[str]) -> str:
    """Return an SQL condition that the expression `value` equals one of the options."""
    return f"{value} IN ({', '.join(map(literal, sorted(options)))})" if options else "false"


def like(cell: str, pattern: str) -> str:
    """Return an SQL condition that the expression `cell` matches a pattern, in which only `*` is special."""
    if "*" not in pattern:
        return f"{cell} = {literal(pattern)}"
    return rf"{cell} LIKE {literal(like_pattern(pattern))} ESCAPE '\'"


def like_pattern(pattern: str) -> str:
    """Translate a pattern with `*` into one for `LIKE` with a backslash as its escape character."""
    return re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%")
