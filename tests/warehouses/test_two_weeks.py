"""From tables to tables, through the makers' clients. Others wrote the emulators of BigQuery and Snowflake."""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets import cli
from tests.destinations.test_database import publish
from tests.warehouses.warehouses import LOGIN, PASSWORD, needed, on

MONDAY = pd.Timestamp("2025-01-06", tz="UTC")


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


@pytest.fixture(scope="module")
def weeks(new_data):
    """The small tables, and for each of two weeks the new orders and the audiences that files give."""
    needed("CONV_ASSETS_TEST_EMULATORS")
    tables, files = shop(), new_data()
    orders = tables.pop("activity")
    for name, rows in tables.items():
        files.put(f"{name}.csv", rows.to_csv(index=False))
    # The second week also brings late rows, some of them months old.
    is_first = (orders["timestamp"] < MONDAY + pd.Timedelta(weeks=13)) & (orders.index % 50 > 0)
    steps = []
    for week, rows in enumerate((orders[is_first], orders[~is_first])):
        files.put(f"activity/{week}.csv", rows.to_csv(index=False))
        steps.append((pa.Table.from_pandas(rows, preserve_index=False), run(files)))
    assert steps[0][1] != steps[1][1]
    return tables, steps


def test_a_delta_table_gives_the_audiences_that_files_do(weeks, data):
    deltalake = pytest.importorskip("deltalake")
    tables, [(first, expected), (later, _)] = weeks
    for name, rows in tables.items():
        data.put(f"{name}.csv", rows.to_csv(index=False))
    orders = pd.concat(
        [first.to_pandas().assign(early=True), later.to_pandas().assign(early=False)], ignore_index=True
    )
    deltalake.write_deltalake(path := data.path / "input/activity", orders)
    deltalake.DeltaTable(path).delete("NOT early")
    assert run(data) == expected


@on("bigquery", "snowflake", "postgres")
def test_two_weeks_from_tables_to_tables_equal_those_from_files(weeks, warehouse, data):
    tables, steps = weeks
    sources = [
        warehouse.source(f'from_table = "{name}"', f'table = "{name}"') for name in ("activity", *tables)
    ]
    data.settings(f"destinations = {{ database = {{ {warehouse.database} }} }}\n" + "".join(sources))
    for name, rows in tables.items():
        warehouse.append(name, rows)
    for orders, expected in steps:
        warehouse.append("activity", orders, *(["DAY"] if warehouse.driver == "bigquery" else []))
        assert run(data) == expected and {campaign for campaign, *_ in expected} == {"a", "b"}
        columns = ["campaign_id", "user_id", "score", "rank"]
        delivered = warehouse.query(f"SELECT {', '.join(columns)} FROM conv_assets_audiences")
        assert ranked(pd.DataFrame(delivered, columns=columns)) == expected
        assert sorted(warehouse.query("SELECT DISTINCT campaign_id FROM conv_assets_evaluation")) == [
            ("a",),
            ("b",),
        ]
    assert not any(PASSWORD.encode() in file.read_bytes() for file in data.path.rglob("*") if file.is_file())


@on("bigquery", "snowflake")
def test_a_delivery_to_another_schema_replaces_both_tables_or_neither(warehouse, office):
    if warehouse.driver == "bigquery":
        warehouse.client.create_dataset("ads")
    else:
        warehouse.query("CREATE SCHEMA ads")
    office.configured = {"database": {"driver": warehouse.driver, "login_env": LOGIN, "schema": "ads"}}

    def users():
        return sorted(user for (user,) in warehouse.query("SELECT user_id FROM ads.conv_assets_audiences"))

    for published in (["007", "x'); --"], [], ["a"]):
        publish(office, published)
        assert (office.deliver(), users()) == (["delivered"], published), office.said
    [(day, rank)] = warehouse.query("SELECT as_of, rank FROM ads.conv_assets_audiences")
    assert (str(day), rank) == ("2025-03-10", None)
    assert warehouse.query("SELECT * FROM ads.conv_assets_evaluation ORDER BY model") == [
        ("007", "local", 0.75, None, 12, True),
        ("=a,\nb", "merge", None, None, 0, False),
    ]
    warehouse.query("DROP TABLE ads.conv_assets_evaluation")
    warehouse.query("CREATE TABLE ads.conv_assets_evaluation AS SELECT 'theirs' AS user_id")
    publish(office, ["b"])
    assert (office.deliver(), users()) == (["failed"], ["a"])
    with pytest.raises(Exception, match=r"(?i)conv_assets_audiences_loading"):
        warehouse.query("SELECT * FROM ads.conv_assets_audiences_loading")
