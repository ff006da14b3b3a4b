"""`Pricer.price` beside Vowpal Wabbit's Python binding, one simulated impression at a time, in microseconds.

Both get a dict of text, as a bidder has it, for the week after training, and each impression is new to them.
`vowpal_wabbit` does the same job: it looks up the user's signals, which are ready as text, writes the line, and asks
a click model and a conversion model. `vowpal_wabbit_one_model` is only one `predict` of a line that is ready.
The contenders take turns in blocks, so that all meet the same machine.
"""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
import pandas as pd
from vowpalwabbit import Workspace

from benchmarks._measure import timed
from conv_assets import stages
from conv_assets.examples import SIZES, write_network
from conv_assets.examples.network.ads import CONJUNCTION
from conv_assets.project import Project
from conv_assets.response import Pricer
from conv_assets.response.user_signals import SignalFacts, UserSignals, column_name

AS_OF = date(2025, 3, 3)
BLOCK = 1000


def peer(project: Project, impressions: list[dict[str, Any]]) -> tuple[Callable, Callable, list[str]]:
    """Return the two contenders of Vowpal Wabbit, and the lines for the second."""
    stored = project.store.get("user_signals")
    signals, names = UserSignals.read(stored), SignalFacts.of(stored).signals
    by_user = {
        (user, campaign): " ".join(
            f"s{place}={signals.codes[signals.rows[user], signals.columns[column_name(name, campaign)]]}"
            for place, name in enumerate(names)
        )
        for user, campaign in {(row["user_id"], row["campaign_id"]) for row in impressions}
        if user in signals.rows
    }
    bids = project.read("campaigns").set_index("campaign_id")["bid"].to_dict()

    def line(row: dict[str, Any]) -> str:
        time = datetime.fromisoformat(row["timestamp"])
        return (
            f"|f c={row['campaign_id']} r={row['creative_id']} a={row['advertiser_id']} p={row['publisher']} "
            f"s={row['site_section']} o={row['position']} g={row['region']} b={row['browser']} h={time.hour} "
            f"w={time.weekday()} {by_user.get((row['user_id'], row['campaign_id']), '')} "
            f"|a {row[CONJUNCTION[0]]} |b {row[CONJUNCTION[1]]}"
        )

    lines = list(map(line, impressions))
    models = []
    for name in ("click", "conversion"):  # what the weights are does not bear on the time
        file, options = project.data / f"{name}.vw", "--quiet --link logistic"
        learner = Workspace(f"{options} --loss_function logistic -b 18 -q ab -f {file}")
        for number, text in enumerate(lines[:BLOCK]):
            learner.learn(f"{-1 if number % 20 else 1} {text}")
        learner.finish()
        models.append(Workspace(f"--quiet -t -i {file}"))
    click, conversion = models

    def price(row: dict[str, Any]) -> tuple[float, float, float]:
        text = line(row)
        p_click, p_conversion = click.predict(text), conversion.predict(text)
        return p_click, p_conversion, 1000 * bids[row["campaign_id"]] * p_click * p_conversion

    return price, click.predict, lines


def durations(function: Callable[[Any], Any], arguments: list[Any]) -> list[float]:
    results = []
    for argument in arguments:
        start = perf_counter_ns()
        function(argument)
        results.append((perf_counter_ns() - start) / 1000)
    return results


def quantiles(microseconds: list[float]) -> dict[str, float]:
    return {
        "median": round(float(np.median(microseconds)), 2),
        "p99": round(np.percentile(microseconds, 99), 2),
    }


def main(size: str = "demo", data: Path | None = None) -> dict[str, Any]:
    """`--data` keeps the simulation and its models in this folder, for the next time."""
    with tempfile.TemporaryDirectory() as scratch:
        data = data or Path(scratch)
        if not (data / "input").exists():
            write_network(replace(SIZES[size], weeks=9, new_campaigns=0), data)
        project = Project.open(data)
        stages.build(project, ["user_signals"], AS_OF)
        views = pd.read_parquet(data / "input/ad_events").query("event == 'view'").dropna(axis=1, how="all")
        views = views[views["timestamp"].dt.date >= AS_OF].sort_values("timestamp")
        impressions = views.astype("str").to_dict("records")
        pricer, opening = timed(Pricer.open, data)
        whole, one_model, lines = peer(project, impressions)
        contenders = {
            "ours": (pricer.price, impressions),
            "vowpal_wabbit": (whole, impressions),
            "vowpal_wabbit_one_model": (one_model, lines),
        }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for first in range(0, len(impressions), BLOCK):
            for name, (function, arguments) in contenders.items():
                times[name] += durations(function, arguments[first : first + BLOCK])

        reloading, during = threading.Thread(target=pricer.reload), []
        reloading.start()
        while reloading.is_alive():
            during += durations(pricer.price, impressions[:BLOCK])
    results = {name: quantiles(microseconds) for name, microseconds in times.items()}
    return results | {
        "ours_while_reloading": quantiles(during) | {"longest": round(max(during))},
        "speedup": {
            name: round(results["vowpal_wabbit"][name] / ours, 2) for name, ours in results["ours"].items()
        },
        "impressions": len(impressions),
        "open_seconds": round(opening, 2),
    }
