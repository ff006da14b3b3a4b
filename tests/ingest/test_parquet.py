"""Parquet files as other programs write them."""

from datetime import datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TIMES = [datetime(2025, 1, 13) + timedelta(minutes=k) for k in range(3000)]
ROWS = [
    (f"u{k // 100:02}", time, "buy" if k % 500 else "search", "café" if k % 2 else None, k % 3 + 0.5)
    for k, time in enumerate(TIMES)
]
NAMES, TEXTS = ["user_id", "timestamp", "kind", "text", "value"], ["user_id", "kind", "text"]
TABLE = pa.table(list(zip(*ROWS, strict=True)), NAMES)


def with_options(**options):
    return lambda path: pq.write_table(TABLE, path, **options)


def with_types(**types):
    schema = pa.schema({each.name: types.get(each.name, each.type) for each in TABLE.schema})
    return lambda path: pq.write_table(TABLE.cast(schema), path, row_group_size=1000)


def encoded(encoding):
    return with_options(use_dictionary=False, column_encoding=dict.fromkeys(TEXTS, encoding))


def with_decimals(path):
    values = pa.array([Decimal(row[-1]) for row in ROWS], pa.decimal128(9, 2))
    pq.write_table(TABLE.set_column(4, "value", values), path, store_decimal_as_integer=True)


def by_duckdb(path):
    with duckdb.connect() as sql:
        sql.register("events", TABLE)
        sql.execute("COPY events TO ? (PARQUET_VERSION V2, DICTIONARY_SIZE_LIMIT 1)", [str(path)])


WRITERS = {
    "no dictionaries": with_options(use_dictionary=False),
    "a dictionary that overflows": with_options(dictionary_pagesize_limit=20, write_batch_size=100),
    "shared prefixes, as in Spark's version 2": encoded("DELTA_BYTE_ARRAY"),
    "lengths apart": encoded("DELTA_LENGTH_BYTE_ARRAY"),
    "Hive's times": with_options(use_deprecated_int96_timestamps=True, store_schema=False, version="1.0"),
    "pages of version 2": with_options(data_page_version="2.0", compression="lz4"),
    "Impala's texts": with_types(**dict.fromkeys(TEXTS, pa.binary())),
    "Polars' texts": with_types(**dict.fromkeys(TEXTS, pa.string_view())),
    "categories": with_types(**dict.fromkeys(TEXTS, pa.dictionary(pa.int8(), pa.string()))),
    "nanoseconds in a zone": with_types(timestamp=pa.timestamp("ns", "Asia/Tokyo"), value=pa.float32()),
    "decimals": with_decimals,
    "DuckDB's version 2": by_duckdb,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_writers_file_reads_alike(data, writer):
    WRITERS[writer](data.path / "input/activity.parquet")
    assert data.rows("activity", *NAMES) == [(user, time.isoformat(), *rest) for user, time, *rest in ROWS]
