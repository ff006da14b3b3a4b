"""Read back with each database's own Python driver, not through ADBC."""

import os
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from conv_assets.audiences.table import SCHEMA
from conv_assets.publishing import destinations
from tests.operations import servers

EVALUATION = 'campaign_id,model,auc,auc_low,positives,served\r\n007,local,{},,12,true\r\n"\'=a,\nb",merge,,,0,false\r\n'


def publish(office, users, auc=0.75):
    rows = [(date(2025, 3, 10), "007", user, 0.5, k or None, "audience") for k, user in enumerate(users)]
    table = pa.Table.from_pylist([dict(zip(SCHEMA.names, row, strict=True)) for row in rows], SCHEMA)
    pq.write_table(table, parquet := pa.BufferOutputStream())
    evaluation = EVALUATION.format(auc).encode()
    office.publish({"audiences.parquet": parquet.getvalue().to_pybytes(), "evaluation.csv": evaluation})


@pytest.fixture(scope="module")
def postgres():
    if not (programs := os.environ.get("CONV_ASSETS_TEST_SERVERS")):
        pytest.skip("CONV_ASSETS_TEST_SERVERS names no folder with Postgres")
    pytest.importorskip("adbc_driver_postgresql")
    with servers.postgres(Path(programs)) as url:
        yield url.replace("+psycopg2", "")


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def query(request, office, tmp_path, monkeypatch):
    """Configures the database, and gives a function that runs SQL on it."""
    pytest.importorskip("adbc_driver_sqlite")
    uri, connect = (
        str(tmp_path / "shop.db"),
        {"sqlite": sqlite3.connect, "duckdb": duckdb.connect}.get(request.param),
    )
    if connect is None:
        uri, connect = request.getfixturevalue("postgres"), pytest.importorskip("psycopg2").connect
    monkeypatch.setenv("SHOP_DATABASE", uri)
    office.configured = {"database": {"driver": request.param, "login_env": "SHOP_DATABASE"}}

    def run(statement):
        with closing(connect(uri)) as connection:
            (cursor := connection.cursor()).execute(statement)
            rows = cursor.fetchall() if cursor.description else []
            connection.commit()
            return rows

    if request.param == "postgres":
        run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return run


def users(query, table="conv_assets_audiences"):
    return sorted(user for (user,) in query(f"SELECT user_id FROM {table}"))


def test_the_tables_follow_what_is_published_and_views_on_them_last(office, query):
    publish(office, ["007", "x'); --"])
    assert "by 2 rows" in destinations.preview(office.project)[0].message
    assert office.deliver() == ["delivered"]
    rows = query(
        'SELECT as_of, campaign_id, user_id, score, rank, "group" FROM conv_assets_audiences ORDER BY 3'
    )
    assert [(str(day), *rest) for day, *rest in rows] == [
        ("2025-03-10", "007", "007", 0.5, None, "audience"),
        ("2025-03-10", "007", "x'); --", 0.5, 1, "audience"),
    ]
    assert query("SELECT * FROM conv_assets_evaluation ORDER BY model") == [
        ("007", "local", 0.75, None, 12, True),
        ("=a,\nb", "merge", None, None, 0, False),
    ]
    query("CREATE VIEW targets AS SELECT user_id FROM conv_assets_audiences")
    for published in (["a", "b"], [], ["c"]):
        publish(office, published)
        assert (office.deliver(), users(query, "targets")) == (["delivered"], published)
    with pytest.raises(Exception, match="conv_assets_audiences_loading"):
        users(query, "conv_assets_audiences_loading")


def test_nothing_is_written_twice_unless_a_table_was_emptied_or_dropped(office, query):
    publish(office, ["a"])
    office.deliver()
    query("UPDATE conv_assets_audiences SET user_id = 'marked'")
    assert (office.deliver(), users(query)) == (["delivered"], ["marked"])
    for damage in ("DELETE FROM", "DROP TABLE"):
        query(f"{damage} conv_assets_audiences")
        assert (office.deliver(), users(query)) == (["delivered"], ["a"])


def test_a_failure_in_the_second_table_leaves_both_as_they_were(office, query):
    publish(office, ["a"])
    office.deliver()
    query("DROP TABLE conv_assets_evaluation")
    query("CREATE TABLE conv_assets_evaluation (user_id TEXT)")
    query("INSERT INTO conv_assets_evaluation VALUES ('theirs')")
    publish(office, ["b"])
    assert office.deliver() == ["failed"]
    assert (users(query), users(query, "conv_assets_evaluation")) == (["a"], ["theirs"])
    with pytest.raises(Exception, match="conv_assets_audiences_loading"):
        users(query, "conv_assets_audiences_loading")
    query("DROP TABLE conv_assets_evaluation")
    assert (office.deliver(), users(query)) == (["delivered"], ["b"])


def test_a_schema_and_a_prefix_of_any_spelling(office, query):
    settings = office.configured["database"]
    settings["table_prefix"], table = 'My "best" ', '"My ""best"" audiences"'
    if settings["driver"] != "sqlite":
        query('CREATE SCHEMA IF NOT EXISTS "Ad lists"')
        settings["schema"], table = "Ad lists", f'"Ad lists".{table}'
    publish(office, ["a"])
    assert (office.deliver(), users(query, table)) == (["delivered"], ["a"])


@pytest.mark.parametrize("password", ["made-up", "made%2Dup", "made-up%zz"])
def test_a_login_is_in_no_message(office, postgres, monkeypatch, password):
    monkeypatch.setenv("SHOP_DATABASE", postgres.replace("dagster@", f"stranger:{password}@"))
    office.configured = {"database": {"driver": "postgres", "login_env": "SHOP_DATABASE"}}
    publish(office, ["a"])
    assert office.deliver() == ["failed"]
    assert "SHOP_DATABASE" in office.said
    assert "made" not in office.said and "stranger" not in office.said


def test_faults_in_the_set_up_are_named(office, monkeypatch):
    publish(office, ["a"])
    assert (office.deliver(), destinations.outstanding(office.project)) == ([], None)
    office.configured = {"database": {"driver": "sqlite", "login_env": "user:made-up@host"}, "tiktok": {}}
    assert office.deliver() == ["failed"] * 2
    assert "login_env: String should match" in office.said and "made-up" not in office.said
    assert "Choose from database, google, meta" in office.said
    monkeypatch.delenv("SHOP_DATABASE", raising=False)
    office.configured = {"database": {"driver": "sqlite", "login_env": "SHOP_DATABASE"}}
    assert (office.deliver(), "Set the environment variable SHOP_DATABASE" in office.said) == (
        ["failed"],
        True,
    )
