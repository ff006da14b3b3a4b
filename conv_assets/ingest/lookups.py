"""Reads and applies a vendor's match tables, which say what the keys in a column of its feed stand for."""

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
    """Return the value of each key in the feed's match tables. Later files win."""
    lookup = feed.lookup
    if not lookup:
        return {}
    # Read as a small table whose two required columns are the key and the value.
    columns = {"campaign_id": (lookup.key,), "creative_id": (lookup.value,)}
    reading = feed.model_copy(update={"table": "creatives", "columns": columns, "only": {}, "constants": {}})
    stamps, _ = matching(scope.input, feed.files)
    names = sorted(name for name in stamps if re.search(lookup.names, name) and not why_not_data(name))
    values_by_key: dict[str, str] = {}
    for name in names:
        for rows in FileReading(file_input(scope.input, name, reading)).rows(sql):
            values_by_key |= sorted(
                zip(rows["campaign_id"].to_pylist(), rows["creative_id"].to_pylist(), strict=True)
            )
    return values_by_key


def apply_lookup(rows: pa.Table, feed: Feed, values_by_key: dict[str, str]) -> pa.Table:
    """Replace the keys in the feed's lookup column by their values. An unknown key becomes null."""
    if not feed.lookup:
        return rows
    column = feed.lookup.column
    positions = pc.index_in(rows[column], pa.array(list(values_by_key), pa.string()))
    return rows.set_column(
        rows.column_names.index(column), column, pa.array(values_by_key.values(), pa.string()).take(positions)
    )
