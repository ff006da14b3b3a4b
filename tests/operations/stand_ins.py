"""A run that takes a moment. Ingest, profiles, audiences and publishing are real, and the models are random draws."""

from contextlib import contextmanager
from itertools import count

import duckdb
import numpy as np
import pytest
from scipy.special import logit

from conv_assets import publishing
from conv_assets.audiences.selection import scoring
from conv_assets.features.profiles import ProfileFacts
from conv_assets.ingest import read_table
from conv_assets.project import Scope, engine, tables
from conv_assets.project.basics.days import day_date
from conv_assets.publishing import candidate, contents
from conv_assets.publishing.feed import Verdict
from conv_assets.roster import RosterFacts, read_roster
from conv_assets.stages import graph
from conv_assets.stages.input_tables import TABLE_STAGES

CAMPAIGNS = ["boots", "tents"]
CREATIVES = "campaign_id,creative_id,text\nboots,b,Boots\ntents,t,Tents\n"


def _number(key):
    return CAMPAIGNS.index(key) if key in CAMPAIGNS else len(key)


@pytest.fixture
def random_models(monkeypatch):
    def seeds(project, campaigns):
        return len, [[read_roster(project).as_of, _number(campaign.key)] for campaign in campaigns]

    def logits(seeds, users):
        return (logit(np.random.default_rng(seed).random(users)) for seed in seeds)

    monkeypatch.setattr(scoring, "served_models", seeds)
    monkeypatch.setattr(scoring, "logits_of", logits)
    monkeypatch.setattr(candidate, "judge_models", lambda *_: Verdict(True, ""))
    monkeypatch.setattr(engine, "cores", lambda: 1)


@pytest.fixture
def one_database(monkeypatch):
    """Starting DuckDB costs more than these queries do, so each connection is an empty schema of one."""
    names = map("schema_{}".format, count())

    @contextmanager
    def sql(project):
        with database.cursor() as connection:
            name = next(names)
            connection.execute(f"CREATE SCHEMA {name}; USE {name}")
            yield connection
        database.execute(f"DROP SCHEMA {name} CASCADE")

    with duckdb.connect(config={"threads": 1, "preserve_insertion_order": False}) as database:
        database.execute("SET GLOBAL TimeZone = 'UTC'")
        monkeypatch.setattr(Scope, "sql", sql)
        yield


def run(project, backfill=None):
    """The steps of the job, in its order."""
    store = project.store

    def build(name, inputs, files=None):
        def write(folder):
            for file, text in (files or {"weights": "0"}).items():
                folder.write_bytes(file, text.encode())
            return {"served": "local", "rows": 0, "auc": {}, "calibration": {}}

        return store.build(name, write, inputs=inputs)

    store.drop_damaged(project.engine.local)
    for name in TABLE_STAGES:
        if not (backfill and name == "activity"):
            read_table(project, name)
    graph.opt_outs(project)
    publishing.withdraw_opt_outs(project)
    roster = graph.campaign_roster(
        project, backfill and day_date(ProfileFacts.of(store.get("user_profiles")).as_of)
    )
    build("campaign_vectors", [])
    stand_ins = {*contents.SHARED, "labelled_impressions"} - {roster.name, *tables.SCHEMAS}
    stand_ins -= {
        "people",
        "user_profiles",
        "campaign_vectors",
        "report",
        "incrementality",
        "holdout",
        "audience_overlap",
    }
    if not backfill:
        graph.people(project)
        graph.user_profiles(project)
        for name in sorted(stand_ins):
            build(name, [roster])
    keys = [campaign.key for campaign in read_roster(project).active]
    campaigns = [campaign for campaign in read_roster(project).active if campaign.key in (backfill or keys)]
    others = sorted(set(contents.PER_CAMPAIGN) - {"audience"})
    for name in contents.campaign_names(others, backfill or keys):
        build(name, [roster])
    publishing.build_next_audiences(project, campaigns)
    shared = [stage(project) for stage in (graph.holdout, graph.audience_overlap, graph.incrementality)]
    reported = map(
        store.get,
        [
            roster.name,
            *(each.name for each in shared),
            *sorted(stand_ins),
            *contents.campaign_names(contents.PER_CAMPAIGN, keys),
        ],
    )
    build("report", reported, {"output/report.html": str(day_date(RosterFacts.of(roster).as_of))})
    publishing.publish(project, backfill, force=True)
