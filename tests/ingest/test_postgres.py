"""From tables to tables. CONV_ASSETS_TEST_SERVERS names the folder with Postgres's programs."""

import os
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets import cli
from conv_assets.project.basics.errors import InputError
from tests.operations import servers

PROGRAMS = os.environ.get("CONV_ASSETS_TEST_SERVERS")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="needs the servers that .ci/run installs")
DATABASE = 'driver = "postgres", login_env = "SHOP_DB"'
MONDAY = pd.Timestamp("2025-01-06", tz="UTC")


@pytest.fixture(scope="module")
def cursor():
    driver = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with ExitStack() as stack:
        url = stack.enter_context(servers.postgres(Path(PROGRAMS))).replace("+psycopg2", "")
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SHOP_DB", url.replace("@", ":s3cretword@"))
        yield stack.enter_context(stack.enter_context(driver.connect(url, autocommit=True)).cursor())


def shop():
    """Simulated: 300 customers, each with a favourite of three aisles, over 14 weeks."""
    random = np.random.default_rng(0)
    user = random.integers(300, size=6000)
    item = np.where(random.random(len(user)) < 0.7, user % 3, random.integers(3, size=len(user))) * 10
    item += random.integers(10, size=len(user))
    orders = {
        "user_id": [f"u{n}" for n in user],
        "timestamp": MONDAY + pd.to_timedelta(random.integers(14 * 7 * 86400, size=len(user)), "s"),
        "item_id": item,
        "text": [f"aisle{n // 10} thing{n}" for n in item],
        "value": 1.25 + item,
    }
    return {
        "activity": pd.DataFrame(orders),
        "campaigns": pd.DataFrame({"campaign_id": ["a", "b"], "goal_item": ["1", "12"]}),
        "users": pd.DataFrame({"user_id": [f"u{n}" for n in range(300)], "consent": np.arange(300) % 5 > 0}),
        "opt_outs": pd.DataFrame({"user_id": ["u1", "u4"]}),
    }


def run(data):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        for name in ("DAGSTER_HOME", "CONV_ASSETS_DATA"):  # a run sets these for its children
            patch.setenv(name, "")
        patch.setattr(sys, "argv", ["conv-assets", "run", "--data", str(data.path)])
        cli.main()
    assert ended.value.code == 0
    return ranked(pd.read_parquet(data.path / "output/audiences.parquet"))


def ranked(audiences):
    return (
        audiences.sort_values(["campaign_id", "rank"])[["campaign_id", "user_id", "score"]]
        .to_numpy()
        .tolist()
    )


def test_two_weeks_from_tables_to_tables_and_from_delta_equal_those_from_files(new_data, cursor):
    deltalake = pytest.importorskip("deltalake")
    tables, files, warehouse, lake = shop(), new_data(), new_data(), new_data()
    orders = tables.pop("activity")
    sources = [
        f'[[ingest.sources]]\ndatabase = {{ {DATABASE} }}\nfrom_table = "public.{name}"\ntable = "{name}"\n'
        for name in ("activity", *tables)
    ]
    warehouse.settings(f"destinations = {{ database = {{ {DATABASE} }} }}\n" + "".join(sources))
    for name, rows in tables.items():
        cursor.adbc_ingest(name, pa.table(rows))
        for data in (files, lake):
            data.put(f"{name}.csv", rows.to_csv(index=False))
    # The second week also brings late rows, some of them months old.
    is_first = (orders["timestamp"] < MONDAY + pd.Timedelta(weeks=13)) & (orders.index % 50 > 0)
    for week, rows in enumerate((orders[is_first], orders[~is_first])):
        files.put(f"activity/{week}.csv", rows.to_csv(index=False))
        cursor.adbc_ingest("activity", pa.Table.from_pandas(rows, preserve_index=False), mode="create_append")
        expected = run(files)
        assert {campaign for campaign, *_ in expected} == {"a", "b"}
        run(warehouse)
        cursor.execute("SELECT * FROM conv_assets_audiences")
        assert ranked(cursor.fetch_df()) == expected
        if not week:
            deltalake.write_deltalake(path := lake.path / "input/activity", orders.assign(early=is_first))
            deltalake.DeltaTable(path).delete("NOT early")
            assert run(lake) == expected
    assert not any(b"s3cretword" in file.read_bytes() for file in warehouse.path.rglob("*") if file.is_file())


def test_types_of_its_own_and_a_change_to_an_old_row(data, cursor):
    key = uuid.UUID(int=7)
    cursor.execute("CREATE TYPE deed AS ENUM ('buy')")
    cursor.execute(
        "CREATE TABLE odd (user_id uuid, timestamp timestamptz, kind deed, value numeric, more jsonb)"
    )
    for day in ("2025-01-01", "2025-06-01"):
        cursor.execute(
            f"""INSERT INTO odd VALUES ('{key}', '{day} 01:00+01', 'buy', 1.250, '{{"Sku": 5}}')"""
        )
    data.settings(f"""
        [ingest]
        decimal = ","
        [[ingest.sources]]
        database = {{ {DATABASE} }}
        query = "SELECT * FROM odd -- all of it"
        table = "activity"
        columns = {{ item_id = "more.sku" }}
    """)
    first = data.rows("activity", "timestamp", "user_id", "kind", "value", "item_id")[0]
    assert first == ("2025-01-01T00:00:00", str(key), "buy", 1.25, "5")
    cursor.execute("UPDATE odd SET value = 2")
    assert data.rows("activity", "value") == [(2,), (2,)]


def test_a_login_that_fails_is_not_repeated(data, cursor, monkeypatch):
    data.settings(f'[[ingest.sources]]\ndatabase = {{ {DATABASE} }}\nfrom_table = "users"\ntable = "users"')
    login = os.environ["SHOP_DB"]
    for wrong in (login.replace("dagster", "mrnobody"), login.replace("s3cretword", "s3cretword%zz")):
        monkeypatch.setenv("SHOP_DB", wrong)
        with pytest.raises(InputError, match=r"\$SHOP_DB failed") as raised:
            data.ingest("users")
        assert not any(word in str(raised.value) for word in ("s3cretword", "mrnobody"))
