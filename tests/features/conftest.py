"""A project whose clean tables are written directly."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from conv_assets.features.profiles import Profiles
from conv_assets.ingest.parquet import parquet_writer
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.settings import Settings
from conv_assets.project.tables.facts import LogFacts
from conv_assets.stages import graph

AS_OF = 20_000


def store_rows(project, name, schema, rows, **meta):
    extras = sorted({column for row in rows for column in row} - {*schema.names, "day"})
    table = pa.Table.from_pylist(rows, pa.schema([*schema, *((column, pa.string()) for column in extras)]))

    def write(folder):
        with parquet_writer(folder, tables.ROWS, table) as writer:
            writer.write_table(table)
        return {"rows": len(rows), **meta}

    return project.store.build(name, write, params=rows)


def store_events(project, name, rows):
    weeks = {}
    for row in rows:
        moment = datetime(1970, 1, 1) + timedelta(days=row["day"], seconds=86_399 * (row["day"] % 2))
        weeks.setdefault(row["day"] // 7, []).append(row | {"timestamp": moment})
    slices = []
    for week, some in sorted(weeks.items()):
        days = [row["day"] for row in some]
        span = {"first_day": min(days), "last_day": max(days)}
        slices.append(store_rows(project, f"{name}_weeks/{week}", tables.SCHEMAS[name], some, **span))
    days = [row["day"] for row in rows] or [0]
    facts = LogFacts(slices=[week.name for week in slices], first_day=min(days), last_day=max(days))
    project.store.build(name, lambda _: facts, inputs=slices)


@pytest.fixture
def make_project(tmp_path):
    """Tables are lists of dicts, and events have a `day` in place of a timestamp."""

    def make(folder="data", as_of=AS_OF, threads=2, pages=(), **given):
        rows = {name: list(given.pop(name, [])) for name in tables.SCHEMAS}
        rows["ad_events"].append({"user_id": "-", "day": as_of - 1, "event": "view", "campaign_id": "c0"})
        settings = Settings(
            features={"min_users": 1, "profile_days": 28} | given, compute={"threads": threads}
        )
        project = Project.open(tmp_path / folder, settings)
        for name, schema in tables.SCHEMAS.items():
            if "timestamp" in schema.names:
                store_events(project, name, rows[name])
            else:
                store_rows(project, name, schema, rows[name])
        schema = pa.schema([(name, pa.string()) for name in ("url", "status", "title", "text", "page")])
        store_rows(project, "landing_pages", schema, list(pages))
        graph.campaign_roster(project, day_date(as_of))
        return project

    return make


@pytest.fixture
def make_profiles(make_project):
    def make(**given):
        project = make_project(**given)
        graph.user_profiles(project)
        return Profiles.open(project)

    return make


@pytest.fixture
def features_of(make_profiles):
    """The names of the features that these activity rows give."""

    def features(*rows, **given):
        activity = [{"user_id": "u", "day": AS_OF - 1} | row for row in rows]
        return set(make_profiles(activity=activity, **given).features["feature"])

    return features
