"""Writes clean rows as Parquet. All tables are written here, so that their files have the same types."""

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
    """Yield a writer for batches like `first`, which it does not write. Every column is nullable.

    `FEW_VALUES`, `url`, and the columns with few values in `first` are stored as dictionaries, and read back
    plain.
    """
    schema = pa.schema(field.with_nullable(True) for field in first.schema)
    dictionary_columns = [
        column
        for column in schema.names
        if column in (*FEW_VALUES, "url") or (column != "timestamp" and is_coded(coded(first[column])))
    ]
    deltas = {
        field.name: _DELTAS[field.type]
        for field in schema
        if field.name not in dictionary_columns and field.type in _DELTAS
    }
    with (
        folder.open(name, "wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd",
            compression_level={"text": 3, "url": 3},
            dictionary_pagesize_limit=1 << 22,
            use_dictionary=dictionary_columns,
            column_encoding=deltas,
            write_statistics=["timestamp", "event"],
            store_schema=False,
        ) as writer,
    ):
        yield writer


def write_query(sql: duckdb.DuckDBPyConnection, query: str, folder: Folder, name: str) -> None:
    """Stream a query's rows into the Parquet file `name`.

    DuckDB's own writer is not used, because it marks a column as required where a filter proves it has no nulls.
    """
    reader = sql.sql(query).to_arrow_reader(_GROUP_ROWS)
    batches = map(pa.table, reader)
    first = next(batches, reader.schema.empty_table())
    with parquet_writer(folder, name, first) as writer:
        for rows in chain([first], batches):
            writer.write_table(rows.cast(writer.schema))
