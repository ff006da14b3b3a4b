"""Who converted next, and how many: ours and the peers, each given a log cut at a day and judged on the 28 after.

`_ranking.py` says how rankings are judged, and `_forecasts.py` how the forecasts of converters are.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._cases import DAYS, Case, cases
from benchmarks._forecasts import judge_forecasts, summarise_forecasts
from benchmarks._ranking import CAMPAIGN_DAY, TOP_SHARE, judge, lead_of, mean_of
from benchmarks._script import Script
from conv_assets.maths.count_interval import count_interval

_HERE = Path(__file__).parent
_WITH_YOUNG_CAMPAIGNS = ("online-retail", "simulated")
_WITH_REPEAT = ("online-retail",)
_OUR_VERSIONS = ("ours", "release")


@dataclass(frozen=True)
class _Judged:
    """The rows of `judge` and of `judge_forecasts`, each with its `contender`. The peers make no forecasts."""

    ranking: pd.DataFrame
    forecasts: pd.DataFrame


def _forecasts(case: Case, scores: pd.DataFrame, errors: pd.Series) -> pd.DataFrame:
    """Return each campaign's forecast, the sum of the scores of the users who could be listed, and its interval."""
    rows = {}
    for campaign, outcome in case.outcomes():
        predicted = scores[campaign].reindex(outcome.index).sum()
        error = errors[campaign]
        interval = count_interval(predicted, error) if pd.notna(error) else (np.nan, np.nan)
        rows[campaign] = (predicted, *interval)
    return pd.DataFrame.from_dict(rows, "index", columns=["predicted", "low", "high"])


def _run_product(case: Case, contender: str, source: Path) -> _Judged:
    """Train with the conv-assets in the folder `source`, in a process of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        case.write(data)
        command = [sys.executable, "-P", _HERE / "_deliver.py", data, f"{case.as_of:%Y-%m-%d}"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(source)})
        scores = pd.read_parquet(data / "scores.parquet")
        reported = pd.read_parquet(data / "reported.parquet").set_index("campaign_id")
    scores = scores.pivot(index="user_id", columns="campaign_id", values="score")
    ranking = judge(case, scores)
    return _Judged(
        ranking.assign(contender=contender, reported=ranking["campaign"].map(reported["auc"])),
        judge_forecasts(case, _forecasts(case, scores, reported["forecast_error"])).assign(
            contender=contender
        ),
    )


def _run(case: Case, part: str, contender: str, release: Path | None) -> _Judged:
    if contender == "ours":
        return _run_product(case, contender, _HERE.parent)
    if contender == "release":
        if release is None:
            sys.exit("The contender `release` needs --release, a checkout of that version.")
        return _run_product(case, contender, release)
    if contender == "strong":
        from benchmarks._strong_peer import strong_peer_scores

        by_peer = {"strong_peer": strong_peer_scores(case)}
    else:
        by_peer = Script(case).scores(models=part != "repeat")
    ranking = pd.concat(judge(case, scores).assign(contender=name) for name, scores in by_peer.items())
    return _Judged(ranking, pd.DataFrame())


def _parts(name: str, case: Case) -> dict[str, Case]:
    parts = {"main": case}
    if name in _WITH_YOUNG_CAMPAIGNS:
        parts["young"] = case.younger()
    if name in _WITH_REPEAT:
        parts["repeat"] = replace(case, repeat=True)
    return parts


def _results(
    name: str, parts: list[str], to_run: list[str], shared: Path, release: Path | None, keep: Path
) -> Iterator[_Judged]:
    """Run the contenders that have no result in `keep` yet, and yield all that is there."""
    for case in cases(name, shared):
        for part, variant in _parts(name, case).items():
            if part not in parts:
                continue
            for contender in _OUR_VERSIONS if part == "young" else ("peers", "strong", *_OUR_VERSIONS):
                stem = f"{name}-{case.as_of:%Y-%m-%d}-{part}-{contender}"
                ranking_file, forecasts_file = keep / f"{stem}.parquet", keep / f"{stem}-forecasts.parquet"
                if contender in to_run and not ranking_file.exists():
                    print(stem, file=sys.stderr, flush=True)
                    judged = _run(variant, part, contender, release)
                    judged.forecasts.to_parquet(forecasts_file)
                    judged.ranking.to_parquet(ranking_file)
                if ranking_file.exists():
                    yield _Judged(
                        pd.read_parquet(ranking_file).assign(part=part),
                        pd.read_parquet(forecasts_file).assign(part=part),
                    )


def _summarise_main(by_contender: dict[str, pd.DataFrame]) -> dict[str, Any]:
    any_rows = next(iter(by_contender.values()))
    figures = ["auc", "lift"]
    if (any_rows["auc"] != any_rows["auc_among_all"]).any():
        figures += ["auc_among_all", "lift_among_all"]
    summary: dict[str, Any] = {"campaign_days": any_rows.groupby(CAMPAIGN_DAY).ngroups}
    for name, rows in by_contender.items():
        summary[name] = {figure: mean_of(rows, figure) for figure in figures}
    if "ours" not in by_contender:
        return summary
    ours = by_contender["ours"]
    tested = ours.dropna(subset="reported")
    summary["ours"]["reported_less_delivered"] = round(
        mean_of(tested, "reported") - mean_of(tested, "auc"), 4
    )
    for rival in ("release", "strong_peer"):
        if rival in by_contender:
            summary[f"auc_over_{rival}"] = lead_of(ours, by_contender[rival], "auc")
    if peers := sorted(by_contender.keys() - set(_OUR_VERSIONS)):
        for figure in figures:
            best = max(peers, key=lambda name: summary[name][figure])
            summary[f"{figure}_over_best_peer"] = [best, *lead_of(ours, by_contender[best], figure)]
    return summary


def _summarise(results: list[_Judged]) -> dict[str, Any]:
    ranking = pd.concat(result.ranking for result in results)
    by_part = {part: dict(list(rows.groupby("contender"))) for part, rows in ranking.groupby("part")}
    summary = _summarise_main(by_part["main"]) if "main" in by_part else {}
    for contender, rows in by_part.get("young", {}).items():
        summary[f"young_auc_{contender}"] = {age: mean_of(group, "auc") for age, group in rows.groupby("age")}
    if repeat := by_part.get("repeat"):
        summary["repeat"] = {
            name: {
                "auc": mean_of(rows, "auc"),
                "buyers_in_best_5_percent": round(rows["lift"].sum() * TOP_SHARE),
            }
            for name, rows in repeat.items()
        }
        if {"ours", "past_orders"} <= repeat.keys():
            summary["repeat"]["lift_lead"] = lead_of(repeat["ours"], repeat["past_orders"], "lift")
    forecasts = pd.concat(result.forecasts for result in results)
    if len(forecasts):
        for (part, contender), rows in forecasts[forecasts["part"] != "young"].groupby(["part", "contender"]):
            summary[f"forecast_{part}_{contender}"] = summarise_forecasts(rows)
    return summary


def main(
    shared: Path = Path("../shared/data"),
    data_sets: str = ",".join(DAYS),
    parts: str = "main,young,repeat",
    only: str = "peers,strong,ours",
    release: Path | None = None,
    keep: Path | None = None,
) -> dict[str, Any]:
    """--shared holds the public data sets, each in a folder of its name.

    --only names the contenders to run: `peers` are those of `_script.py`, `strong` is `_strong_peer.py`, and `release`
    is the checkout that --release names. With --keep DIR, a result that is there is not made again.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        return {
            name: _summarise(list(_results(name, parts.split(","), only.split(","), shared, release, folder)))
            for name in data_sets.split(",")
        }
