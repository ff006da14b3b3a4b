"""The clean tables."""

from functools import partial
from typing import Any

import duckdb
import pyarrow as pa

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.errors import InputError
from conv_assets.keys import fingerprint
from conv_assets.project import Project
from conv_assets.store import Artifact, Folder

_DAY = "timestamp::DATE - DATE '1970-01-01'"


def _files(project: Project, name: str) -> list[str]:
    return [f for f in project.input.files() if f.startswith((f"{name}.", f"{name}/"))]


def input_signature(project: Project) -> str:
    return fingerprint([project.input.fs.ukey(project.input.url(f)) for f in project.input.files()])


def _load(sql: duckdb.DuckDBPyConnection, project: Project, name: str) -> None:
    sql.register("blank", tables.SCHEMAS[name].empty_table())
    sql.execute("CREATE OR REPLACE TABLE clean AS FROM blank")
    for file in _files(project, name):
        url = project.input.url(file)
        raw = (
            sql.read_parquet(url)
            if file.endswith("parquet")
            else sql.read_csv(url, all_varchar=True, header=True)
        )
        for extra in [c for c in raw.columns if c not in sql.table("clean").columns]:
            sql.execute(f'ALTER TABLE clean ADD "{extra}" VARCHAR')
        raw.query("raw", "INSERT INTO clean BY NAME FROM raw")


def campaign_ids(project: Project) -> list[str]:
    found: set[str] = set()
    with project.sql() as sql:
        for name in ("ad_events", "creatives", "campaigns"):
            _load(sql, project, name)
            found |= {row[0] for row in sql.sql("SELECT DISTINCT campaign_id FROM clean").fetchall()}
    return sorted(found)


def ingest_table(project: Project, name: str) -> Artifact:
    if name in ("activity", "ad_events") and not _files(project, name):
        raise InputError(f"{project.input.url(name)} is missing.")
    signature = input_signature(project)

    def write_week(monday: int, folder: Folder) -> dict[str, Any]:
        rows = sql.sql(f"SELECT DISTINCT * FROM clean WHERE {_DAY} BETWEEN {monday} AND {monday + 6}")
        rows.write_parquet(folder.url(tables.ROWS))
        facts = rows.aggregate(f"count(*), min({_DAY}), max({_DAY})").fetchall()[0]
        return dict(zip(("rows", "first_day", "last_day"), facts, strict=True))

    def write(folder: Folder) -> dict[str, Any]:
        _load(sql, project, name)
        if "timestamp" not in tables.SCHEMAS[name].names:
            rows = pa.table(sql.sql("SELECT DISTINCT * FROM clean ORDER BY ALL"))
            folder.write_table(tables.ROWS, rows)
            return {"rows": len(rows)}
        mondays = sql.sql(f"SELECT DISTINCT ({_DAY} + 3) // 7 * 7 - 3 FROM clean ORDER BY 1").fetchall()
        weeks = [
            project.store.build(f"{name}_weeks/{day_date(day)}", partial(write_week, day), params=signature)
            for (day,) in mondays
        ]
        return {
            "rows": sum(week.meta["rows"] for week in weeks),
            "first_day": weeks[0].meta["first_day"],
            "last_day": weeks[-1].meta["last_day"],
            "slices": [week.name for week in weeks],
        }

    with project.sql() as sql:
        return project.store.build(name, write, params=signature)
