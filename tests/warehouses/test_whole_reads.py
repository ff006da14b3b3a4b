"""A read that ends early is never stored, whichever way it takes. The client's stream is cut below our code."""

from datetime import UTC, datetime, timedelta
from pkgutil import resolve_name

import pyarrow as pa
import pytest

from conv_assets.project.basics.errors import InputError
from tests.destinations.test_database import publish
from tests.warehouses.warehouses import LOGIN, on

START = datetime(2025, 1, 6, 12, tzinfo=UTC)
ROWS = {"user_id": list("abcdef"), "timestamp": [START + timedelta(days=4 * day) for day in range(6)]}
ADBC = "adbc_driver_manager.dbapi:Cursor", "fetch_record_batch"
PAGES = "google.cloud.bigquery.table:RowIterator", "to_arrow_iterable"
STREAMS = {
    **dict.fromkeys(["sqlite", "duckdb", "postgres"], ADBC),
    "snowflake": ("snowflake.connector.cursor:SnowflakeCursor", "fetch_arrow_batches"),
    "bigquery": ("pyarrow.ipc", "read_record_batch"),
}


def cut(monkeypatch, owner, method, ending):
    """Make a client's method lose the last row of each batch, and end in silence or with an error."""
    whole = getattr(resolve_name(owner), method)

    def shortened(batch):
        if ending == "error":
            raise ConnectionResetError("reset by peer")
        return batch.slice(0, max(len(batch) - 1, 0))

    def broken(*args, **options):
        result = whole(*args, **options)
        return shortened(result) if isinstance(result, pa.RecordBatch) else map(shortened, result)

    monkeypatch.setattr(resolve_name(owner), method, broken)


@on(*STREAMS)
@pytest.mark.parametrize(
    ("table", "origin", "ending"),
    [
        ("activity", 'from_table = "events"', "silence"),
        ("activity", 'from_table = "events"', "error"),
        ("activity", 'query = "SELECT * FROM events"', "silence"),
        ("opt_outs", 'from_table = "events"', "silence"),
    ],
)
def test_a_read_that_ends_early_stores_nothing(warehouse, data, table, origin, ending):
    is_bigquery = warehouse.driver == "bigquery"
    warehouse.append("events", ROWS, *(["DAY"] if is_bigquery else []))
    data.settings(warehouse.source(origin, f'table = "{table}"', "only_mapped = true", "late_days = 0"))
    stream = PAGES if is_bigquery and "query" in origin else STREAMS[warehouse.driver]
    message = r"sent only \d of \d rows" if ending == "silence" else "failed: reset by peer"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=message):
        cut(patch, *stream, ending)
        data.ingest(table)
    assert data.project.store.find(table) is None
    assert data.rows(table, "user_id") == [(user,) for user in "abcdef"]


@on("sqlite", "snowflake", "bigquery")
def test_a_load_that_loses_rows_leaves_the_tables_as_they_were(warehouse, office, monkeypatch):
    office.configured = {"database": {"driver": warehouse.driver, "login_env": LOGIN}}
    publish(office, ["a"])
    assert office.deliver() == ["delivered"]
    publish(office, ["b", "c"])
    cut(monkeypatch, "pyarrow.parquet:ParquetFile", "iter_batches", "silence")
    assert (office.deliver(), "took 1 of 2 rows" in office.said) == (["failed"], True)
    assert warehouse.query("SELECT user_id FROM conv_assets_audiences") == [("a",)]


@on("postgres")
def test_a_postgres_server_that_ends_the_session_in_mid_stream(warehouse, data):
    query = (
        "SELECT 'u' || n AS user_id FROM generate_series(1, 20000) AS n WHERE CASE WHEN n = 15000 AND "
        "current_query() LIKE '%' || 'SELECT ' || chr(34) || 'user_id%' THEN pg_terminate_backend(pg_backend_pid()) "
        "ELSE true END"
    )
    data.settings(warehouse.source(f'query = "{query}"', 'table = "opt_outs"'))
    with pytest.raises(InputError, match=r"\$SHOP_DB (failed|sent only)"):
        data.ingest("opt_outs")
    assert data.project.store.find("opt_outs") is None
