"""The one way that clean rows are written, so that all files of a table have the same types."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.ingest.cleaning.coding import coded, is_coded
from conv_assets.project.store import Folder
from conv_assets.project.tables import FEW_VALUES

_DELTAS = {pa.string(): "DELTA_LENGTH_BYTE_ARRAY", pa.timestamp("us"): "DELTA_BINARY_PACKED"}
_GROUP_ROWS = 100_000


@contextmanager
def parquet_writer(folder: Folder, name: str, first: pa.Table) -> Iterator[pq.ParquetWriter]:
    """Every column may be null, and reads back plain.

    The `first` rows decide which, beside `FEW_VALUES` and `url`, are stored as dictionaries.
    """
    schema = pa.schema(each.with_nullable(True) for each in first.schema)
    few = [
        each
        for each in schema.names
        if each in (*FEW_VALUES, "url") or (each != "timestamp" and is_coded(coded(first[each])))
    ]
    deltas = {
        each.name: _DELTAS[each.type] for each in schema if each.name not in few and each.type in _DELTAS
    }
    with (
        folder.open(name, "wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            compression_level={"text": 3, "url": 3},
            dictionary_pagesize_limit=1 << 22,
            use_dictionary=few,
            column_encoding=deltas,
            write_statistics=["timestamp", "event"],
            store_schema=False,
        ) as writer,
    ):
        yield writer


def write_query(sql: duckdb.DuckDBPyConnection, query: str, folder: Folder, name: str) -> None:
    """The rows stream through. DuckDB's own writer would mark a column as required where a filter proves it full."""
    reader = sql.sql(query).to_arrow_reader(_GROUP_ROWS)
    batches = map(pa.table, reader)
    first = next(batches, reader.schema.empty_table())
    with parquet_writer(folder, name, first) as writer:
        for rows in chain([first], batches):
            writer.write_table(rows.cast(writer.schema))
