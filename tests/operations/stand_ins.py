"""A run that takes a moment. Ingest, profiles, audiences and publishing are real, and the models are random draws."""

from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import duckdb
import numpy as np
import pytest
from scipy.special import logit

from conv_assets.audiences.selection import scoring
from conv_assets.evaluation import measured
from conv_assets.project import Scope, engine
from conv_assets.project.basics.days import day_date
from conv_assets.publishing import candidate, service
from conv_assets.publishing.feed import Verdict
from conv_assets.roster import Roster, read_roster
from conv_assets.stages import Runner, RunOptions, graph
from tests.evaluation.made import evidence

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
    monkeypatch.setattr(service, "with_current_report", lambda project, run: run)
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


def _placeholder(folder):
    folder.write_bytes("weights", b"0")
    return {"served": "local", "rows": 0, "auc": {}, "calibration": {}}


def _shared(scope):
    return scope.build(_placeholder)


def _per_campaign(scope, selected):
    return [scope.build(_placeholder, campaign) for campaign in selected]


def _evidence(scope, selected):
    """It shows no leak."""

    def write(folder):
        folder.write_bytes(measured.FILE, evidence().model_dump_json().encode())
        return {}

    return [scope.build(write, campaign) for campaign in selected]


def _report(scope, campaign_roster: Roster):
    """The page holds only its as-of day."""

    def write(folder):
        folder.write_bytes("output/report.html", str(day_date(campaign_roster.as_of)).encode())
        return {"rows": 0}

    return scope.build(write, over=campaign_roster.active)


_MODELLING = [
    *(stage for stage in graph.STAGES.values() if stage.group == "response"),
    *(graph.conversion_delays, graph.seed_set, graph.pooled_fit, *graph.MODEL_STAGES),
    *(graph.forecast, graph.evaluation, graph.held_out, graph.reasons),
]
STAND_INS = {
    stage.name: replace(stage, function=_per_campaign if stage.per_campaign else _shared)
    for stage in _MODELLING
} | {
    "evidence": replace(graph.evidence, function=_evidence),
    "report": replace(graph.report, function=_report),
}
"""For the stages that fit, measure or describe a model."""


def run(project, backfill=None):
    options = RunOptions.backfill(backfill) if backfill else RunOptions()
    Runner(project, options, STAND_INS).run_and_publish(force=True)


def refresh(project, as_of=None, force=True):
    return Runner(project, RunOptions.refresh(as_of), STAND_INS).run_and_publish(force)
