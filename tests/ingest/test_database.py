import duckdb
import pyarrow as pa
import pytest

from conv_assets.project import database


def test_a_reused_instance_shows_nothing_of_its_last_work(data, monkeypatch):
    monkeypatch.setattr(database, "_BRIEF_SECONDS", float("inf"))
    project, folders = data.project, set()
    for _ in range(2):
        with project.sql() as sql:
            for name in "abcd":
                with pytest.raises(duckdb.CatalogException):
                    sql.execute(f"FROM {name}")
            sql.execute("CREATE TABLE a AS SELECT 1; CREATE TEMP TABLE b AS SELECT 2")
            sql.register("c", pa.table({"x": [3]}))
            sql.sql("SELECT 4").create_view("d")
            folders.update(sql.execute("SELECT current_setting('temp_directory')").fetchall())
    assert len(folders) == 1
