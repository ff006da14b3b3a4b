"""Tables in databases, Delta Lake and Iceberg. These need the extras of those names."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa
import pytest

from conv_assets.ingest.cleaning import reading
from conv_assets.ingest.sources import passed_over
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.facts import TableFacts

START = datetime(2025, 1, 6, 12)
ROWS = {"user_id": ["a", "b", "c"], "timestamp": [START] * 3, "kind": ["view", "view", "buy"]}


@pytest.mark.parametrize(
    ("driver", "kind", "spell"),
    [
        ("duckdb", "TIMESTAMP", str),
        ("sqlite", "TEXT", str),
        ("sqlite", "INTEGER", lambda t: int((t - datetime(1970, 1, 1)).total_seconds())),
    ],
)
def test_later_runs_read_recent_and_changed_weeks_only(data, monkeypatch, driver, kind, spell):
    pytest.importorskip("adbc_driver_sqlite")
    monkeypatch.setenv("SHOP_DB", path := str(data.path / "shop.db"))
    read, opened = reading.read_batches, []
    monkeypatch.setattr(reading, "read_batches", lambda source: opened.append(source) or read(source))

    def run(statement, *rows):
        with closing((duckdb if driver == "duckdb" else sqlite3).connect(path)) as connection:
            for row in rows or [()]:
                connection.execute(statement, row)
            connection.commit()

    def insert(*pairs):
        run(
            'INSERT INTO "Shop Events" VALUES (?, ?)',
            *((u, None if d is None else spell(START + timedelta(d))) for u, d in pairs),
        )

    def weeks_read():
        opened.clear()
        data.ingest("activity")
        return len(opened)

    data.settings(f"""
        [ingest]
        max_bad_share = 0.5
        [[ingest.sources]]
        database = {{ driver = "{driver}", login_env = "SHOP_DB" }}
        from_table = "Shop Events"
        table = "activity"
        late_days = 7
        columns = {{ user_id = "buyer", timestamp = "when" }}
    """)
    run(f'CREATE TABLE "Shop Events" (buyer TEXT, "when" {kind})')
    insert(*((f"u{week}", 7 * week) for week in range(5)), ("timeless", None))
    assert [weeks_read(), weeks_read()] == [5, 2]
    insert(("late", 8))
    run("""UPDATE "Shop Events" SET buyer = 'mended' WHERE buyer = 'u3'""")
    assert weeks_read() == 3
    table = data.project.store.get("activity")
    assert data.stored("activity", "user_id") == [
        (user,) for user in ("late", "mended", "u0", "u1", "u2", "u4")
    ]
    assert TableFacts.of(table).dropped == {"no timestamp": 1}
    data.forget()
    assert data.ingest("activity").id == table.id


def test_a_query_and_what_can_go_wrong(data, monkeypatch):
    pytest.importorskip("adbc_driver_sqlite")
    source = (
        '[[ingest.sources]]\ndatabase = { driver = "sqlite", login_env = "CRM" }\ntable = "users"\nquery = '
    )
    data.settings(source + "\"SELECT 7.0 AS user_id, NULL AS age UNION SELECT 'b', 'old'; \"")
    with pytest.raises(InputError, match="Set the environment variable CRM"):
        data.ingest("users")
    monkeypatch.setenv("CRM", str(data.path / "hunter2.db"))
    with pytest.raises(InputError, match=r"\$CRM is not a file"):
        data.ingest("users")
    (data.path / "hunter2.db").touch()
    assert data.rows("users", "user_id", "age") == [("7", None), ("b", "old")]
    assert not any(b"hunter2" in file.read_bytes() for file in (data.path / "store").rglob("*.*"))
    data.settings(source + '"SELECT * FROM absent"')
    with pytest.raises(InputError, match="no such table: absent"):
        data.ingest("users")


def test_a_delta_table_gives_its_current_rows(data):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(path := data.path / "input/activity", pa.table(ROWS), partition_by="kind")
    assert len(data.rows("activity")) == 3
    deltalake.DeltaTable(path).delete("user_id = 'b'")
    assert data.rows("activity", "user_id", "kind") == [("a", "view"), ("c", "buy")]
    data.settings('[[ingest.sources]]\nfiles = "activity/*.parquet"\ntable = "activity"')
    assert data.rows("activity", "user_id") == [("a",), ("c",)]
    assert passed_over(data.project) == {}


def test_a_copied_iceberg_table_gives_its_current_rows(data, tmp_path):
    catalogs = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = catalogs.SqlCatalog("shop", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}/lake")
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.events", pa.table(ROWS).schema)
    table.append(pa.table(ROWS))
    table.delete("user_id = 'b'")
    with table.update_schema() as change:
        change.rename_column("kind", "text")
    shutil.move(table.location().removeprefix("file://"), data.path / "input/activity")
    assert data.rows("activity", "user_id", "text") == [("a", "view"), ("c", "buy")]
    assert passed_over(data.project) == {}

    # pyiceberg cannot write equality deletes, so the snapshot only says that it has some, as Flink's would.
    current = max((data.path / "input/activity/metadata").glob("*.metadata.json"))
    metadata = json.loads(current.read_text())
    metadata["snapshots"][-1]["summary"]["total-equality-deletes"] = "3"
    current.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match=r"has equality deletes.*Compact it"):
        data.ingest("activity")
