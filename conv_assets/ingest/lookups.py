"""A vendor's match tables, which say what the keys in a column of its feed stand for."""

import re

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.reading import FileReading
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.files import matching, why_not_data
from conv_assets.ingest.formats.readers import file_input
from conv_assets.project import Scope


def read_lookup(scope: Scope, sql: duckdb.DuckDBPyConnection, feed: Feed) -> dict[str, str]:
    """What the feed's match tables say each key stands for. Later files win."""
    if not (lookup := feed.lookup):
        return {}
    # Read as a small table whose two required columns are the key and the value.
    columns = {"campaign_id": (lookup.key,), "creative_id": (lookup.value,)}
    reading = feed.model_copy(update={"table": "creatives", "columns": columns, "only": {}, "constants": {}})
    stamps, _ = matching(scope.input, feed.files)
    names = sorted(name for name in stamps if re.search(lookup.names, name) and not why_not_data(name))
    found: dict[str, str] = {}
    for name in names:
        for rows in FileReading(file_input(scope.input, name, reading)).rows(sql):
            found |= sorted(
                zip(rows["campaign_id"].to_pylist(), rows["creative_id"].to_pylist(), strict=True)
            )
    return found


def looked_up(rows: pa.Table, feed: Feed, found: dict[str, str]) -> pa.Table:
    if not feed.lookup:
        return rows
    column = feed.lookup.column
    at = pc.index_in(rows[column], pa.array(list(found), pa.string()))
    return rows.set_column(
        rows.column_names.index(column), column, pa.array(found.values(), pa.string()).take(at)
    )
