"""Simulated impressions from files to a click model: ours against Vowpal Wabbit, with and without sampling.

Every contender trains on all days but the last, and is scored on all impressions of the last.

Ours starts from the ingested weeks, which the audiences need anyway; `ingest_seconds` is what making them
from the raw files adds. It joins, samples, selects features, tunes and fits within its time. The peer starts
from the raw files: DuckDB joins, sorts and writes its text (`prepare_seconds`), then it makes one pass. It is
handed the planted conjunction and spared the unique id, and its learning rate is tuned on the test day,
outside its time.
"""

import tempfile
import time
from datetime import date
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits
from vowpalwabbit import Workspace

from benchmarks._measure import alone, timed
from conv_assets import response
from conv_assets.examples import Network, write_network
from conv_assets.examples.network.ads import CONJUNCTION, CONTEXT
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.settings import Settings
from conv_assets.project.settings.response import ResponseSettings
from conv_assets.response.learning import learn
from conv_assets.response.sample import LabelledRows, hash_fields
from conv_assets.response.training import SHARED, ResponseModels
from conv_assets.stages import graph

LAST_DAY = date(2025, 3, 2)
_PLAIN = ["campaign_id", "creative_id", "publisher", "hour(timestamp)", *sorted(CONTEXT.keys() - CONJUNCTION)]
_LINE = "concat(2 * clicked::INT - 1, ' |f', {}, ' |a ', {}, ' |b ', {})".format(
    ", ".join(f"' {chr(97 + i)}', {field}" for i, field in enumerate(_PLAIN)), *CONJUNCTION
)


def labelled(data: Path, where: str) -> duckdb.DuckDBPyRelation:
    events = f"read_parquet('{data}/input/ad_events/*.parquet')"
    duckdb.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return duckdb.sql(f"""
        SELECT *, impression_id IN (SELECT impression_id FROM {events} WHERE event = 'click') AS clicked
        FROM {events} WHERE event = 'view' AND {where}
    """)


def quality(chance: np.ndarray, clicked: Any) -> dict[str, float]:
    ratio = float(chance.sum() / np.sum(clicked))
    return {"log_loss": round(log_loss(clicked, chance), 6), "predicted_over_clicks": round(ratio, 3)}


def prepare(data: Path, impressions: int) -> dict[str, Any]:
    network = Network(users=impressions // 12, weekly_events=1000, weekly_impressions=impressions // 8)
    write_network(network, data)
    return {}


def ingest(data: Path) -> dict[str, Any]:
    project, start = Project.open(data), time.perf_counter()
    for name in ("ad_events", "creatives", "campaigns", "opt_outs"):
        read_table(project, name)
    graph.campaign_roster(project, LAST_DAY)
    return {"seconds": round(time.perf_counter() - start, 2)}


def ours(data: Path, settings: ResponseSettings) -> dict[str, Any]:
    """Kernels are compiled once an install and loaded once a process, so a small fit comes first, untimed."""
    threadpool_limits(1)
    count = np.arange(900)
    learn(
        LabelledRows.of(
            hash_fields(pa.table({"campaign_id": count % 3, "a": count % 5}), ["campaign_id", "a"]),
            count % 4 == 0,
            count // 100,
        ),
        settings,
    )
    project, cpu = Project.open(data, Settings(response=settings)), time.process_time()
    rows, joining = timed(graph.labelled_impressions, project)
    model, training = timed(graph.click_model, project)
    cpu = time.process_time() - cpu
    test, fitted = (
        labelled(data, f"timestamp >= '{LAST_DAY}'").to_arrow_table(),
        ResponseModels(model).model(SHARED),
    )
    fields = hash_fields(test, {name for feature in fitted.features for name in feature})
    return {
        "seconds": round(joining + training, 2),
        "prepare_seconds": round(joining, 2),
        "cpu_seconds": round(cpu, 2),
        **quality(expit(fitted.scores(fields)), test["clicked"].to_numpy()),
        "impressions": response.LabelFacts.of(rows).impressions,
        "negative_rate": round(response.ResponseModelFacts.of(model).negative_rate, 4),
        "features": response.ResponseModelFacts.of(model).features,
    }


def peer(data: Path, rate: float) -> dict[str, Any]:
    def write(name: str, where: str) -> None:
        lines = labelled(data, where).order("timestamp").select(_LINE)
        lines.write_csv(str(data / name), header=False)

    cpu, sampled = time.process_time(), f"(clicked OR hash(impression_id) / 2 ** 64 <= {rate})"
    _, writing = timed(write, "train.vw", f"timestamp < '{LAST_DAY}'" + f" AND {sampled}" * (rate < 1))
    cpu = time.process_time() - cpu
    write("test.vw", f"timestamp >= '{LAST_DAY}'")
    clicked = pd.read_csv(data / "test.vw", sep=" ", header=None, usecols=[0])[0].to_numpy() > 0

    def run(learning_rate: float) -> dict[str, Any]:
        options = f"--quiet --loss_function logistic -b 18 -q ab -l {learning_rate} -f {data}/model"
        start, cpu_start = time.perf_counter(), time.process_time()
        Workspace(f"{options} -d {data}/train.vw").finish()
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        Workspace(f"--quiet -t --link logistic -i {data}/model -d {data}/test.vw -p {data}/scores").finish()
        return {
            "seconds": round(writing + seconds, 2),
            "prepare_seconds": round(writing, 2),
            "cpu_seconds": round(cpu + cpu_seconds, 2),
            **quality(expit(logit(np.loadtxt(data / "scores")) + np.log(rate)), clicked),
            "learning_rate": learning_rate,
        }

    return min(map(run, (0.25, 0.6, 1.5, 4)), key=lambda result: result["log_loss"])


def main(impressions: int = 10_000_000) -> dict[str, Any]:
    """`gain_from_sampling` is our time without sampling over our time with it."""
    with tempfile.TemporaryDirectory() as scratch:
        alone(prepare, data := Path(scratch), impressions)
        reading, our = alone(ingest, data), alone(ours, data, ResponseSettings())
        rows = {
            "ours": our,
            "vowpal_wabbit": alone(peer, data, 1.0),
            "vowpal_wabbit_same_sampling": alone(peer, data, our["negative_rate"]),
            "ours_without_sampling": alone(ours, data, ResponseSettings(negative_rate=1)),
        }
    mine, theirs, theirs_sampled, mine_whole = (row["seconds"] for row in rows.values())
    return rows | {
        "ingest_seconds": reading["seconds"],
        "ingest_peak_gb": reading["peak_gb"],
        "speedup": round(theirs / mine, 2),
        "speedup_with_ingest": round(theirs / (mine + reading["seconds"]), 2),
        "speedup_at_same_sampling": round(theirs_sampled / mine, 2),
        "speedup_without_sampling": round(theirs / mine_whole, 2),
        "gain_from_sampling": round(mine_whole / mine, 2),
    }
