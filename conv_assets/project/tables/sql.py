"""Helpers for SQL: users' text that stays text in a query, and a query's rows in batches."""

import re
from collections.abc import Collection, Iterator

import duckdb
import pyarrow as pa

from conv_assets.project.store.folder import BATCH_ROWS


def fetch(query: duckdb.DuckDBPyRelation) -> Iterator[pa.Table]:
    """The rows of a query, some at a time."""
    for batch in query.to_arrow_reader(BATCH_ROWS):
        yield pa.Table.from_batches([batch])


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def among(value: str, options: Collection[str]) -> str:
    return f"{value} IN ({', '.join(map(literal, sorted(options)))})" if options else "false"


def like(cell: str, pattern: str) -> str:
    """Only `*` is special in a pattern."""
    if "*" not in pattern:
        return f"{cell} = {literal(pattern)}"
    return rf"{cell} LIKE {literal(like_pattern(pattern))} ESCAPE '\'"


def like_pattern(pattern: str) -> str:
    """For `LIKE` with a backslash as its escape."""
    return re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%")
