"""Who converted next: ours and the peers, each given a log cut at a day and judged on the 28 after.

A campaign counts on a day if five or more of the users who could be listed then converted, and each such pair weighs
the same. Where views are logged, a converter is compared with the users whom the ads did, or did not, reach as well;
the figures `among_all` compare with everyone. Intervals are 95%, paired, and clustered by converter. The many users
who did not convert are taken as known.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks._cases import DAYS, Case, cases
from benchmarks._script import Script

_FEWEST, _TOP = 5, 0.05
_HERE = Path(__file__).parent
_PAIR = ["day", "campaign"]
_YOUNG = ("online-retail", "simulated")
_REPEAT = ("online-retail",)


def _placed(scores: np.ndarray, converted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each converter: the share of the others that they outrank, and their lift, 20 if among the best 5%."""
    won = (rankdata(scores)[converted] - rankdata(scores[converted])) / max((~converted).sum(), 1)
    first, last = (rankdata(-scores, method)[converted] for method in ("min", "max"))
    return won, np.clip((_TOP * len(scores) - first + 1) / (last - first + 1), 0, 1) / _TOP


def judge(case: Case, scores: pd.DataFrame) -> pd.DataFrame:
    """One row per campaign and converter, from scores with a row per user and a column per campaign."""
    rows = []
    for campaign, outcome in case.outcomes():
        if outcome["converted"].sum() < _FEWEST:
            continue
        own, converted = (
            scores[campaign].reindex(outcome.index).fillna(-1e30).to_numpy(),
            outcome["converted"].to_numpy(),
        )
        alike = np.zeros((2, len(own)))
        for reached in (outcome["reached"].to_numpy(), ~outcome["reached"].to_numpy()):
            alike[:, reached & converted] = _placed(own[reached], converted[reached])
        figures = dict(
            zip(
                ("auc", "lift", "auc_among_all", "lift_among_all"),
                [*alike[:, converted], *_placed(own, converted)],
                strict=True,
            )
        )
        place = {
            "day": case.as_of,
            "campaign": campaign,
            "user": outcome.index[converted],
            "age": case.ages()[campaign],
        }
        rows.append(pd.DataFrame(place | figures | {"predicted": own.clip(0).sum() / converted.sum()}))
    return pd.concat(rows, ignore_index=True)


def _product(case: Case) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        case.write(data := Path(scratch))
        command = [sys.executable, "-P", _HERE / "_deliver.py", data, f"{case.as_of:%Y-%m-%d}"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(_HERE.parent)})
        scores = pd.read_parquet(data / "scores.parquet").pivot(
            index="user_id", columns="campaign_id", values="score"
        )
        reported = pd.read_parquet(data / "reported.parquet").set_index("campaign_id")["auc"]
    rows = judge(case, scores)
    return rows.assign(reported=rows["campaign"].map(reported))


def _contenders(case: Case, part: str) -> dict[str, Callable[[], pd.DataFrame]]:
    def ours() -> pd.DataFrame:
        return _product(case).assign(contender="ours")

    def peers() -> pd.DataFrame:
        by_peer = Script(case).scores(models=part != "repeat")
        return pd.concat(judge(case, scores).assign(contender=name) for name, scores in by_peer.items())

    if part == "young":
        return {"ours": ours}
    return {"peers": peers, "ours": ours}


def _results(
    name: str, parts: list[str], only: list[str], shared: Path, keep: Path
) -> Iterator[pd.DataFrame]:
    for case in cases(name, shared):
        variants = {"main": case}
        variants |= {"young": case.younger()} if name in _YOUNG else {}
        variants |= {"repeat": replace(case, repeat=True)} if name in _REPEAT else {}
        for part in (part for part in parts if part in variants):
            for contender, run in _contenders(variants[part], part).items():
                file = keep / f"{name}-{case.as_of:%Y-%m-%d}-{part}-{contender}.parquet"
                if contender in only and not file.exists():
                    print(file.stem, file=sys.stderr, flush=True)
                    run().to_parquet(file)
                if file.exists():
                    yield pd.read_parquet(file).assign(part=part)


def mean_of(rows: pd.DataFrame, figure: str) -> float:
    return round(float(rows.groupby(_PAIR)[figure].mean().mean()), 4)


def _lead(ours: pd.DataFrame, theirs: pd.DataFrame, figure: str) -> list[float]:
    """The difference in the figure's mean, and its interval."""
    both = ours.merge(theirs, on=[*_PAIR, "user"], suffixes=("", "_theirs"))
    both["lead"] = both[figure] - both[f"{figure}_theirs"]
    pairs = both.groupby(_PAIR)["lead"]
    size = pairs.transform("size")
    influence = (both["lead"] - pairs.transform("mean")) / np.sqrt(size * (size - 1)) / pairs.ngroups
    lead, reach = pairs.mean().mean(), 1.96 * np.linalg.norm(influence.groupby(both["user"]).sum())
    return [round(float(bound), 4) for bound in (lead, lead - reach, lead + reach)]


def summarise(rows: pd.DataFrame) -> dict[str, Any]:
    part = {name: dict(list(group.groupby("contender"))) for name, group in rows.groupby("part")}
    summary: dict[str, Any] = {}
    if main := part.get("main"):
        figures = ["auc", "lift"]
        if (rows["auc"] != rows["auc_among_all"]).any():
            figures += ["auc_among_all", "lift_among_all"]
        summary["campaign_days"] = next(iter(main.values())).groupby(_PAIR).ngroups
        for name, judged in main.items():
            summary[name] = {figure: mean_of(judged, figure) for figure in figures}
        if "ours" in main:
            measured = main["ours"].dropna(subset="reported")
            summary["ours"]["reported_less_delivered"] = round(
                mean_of(measured, "reported") - mean_of(measured, "auc"), 4
            )
            summary["ours"]["predicted_over_real"] = round(float(main["ours"]["predicted"].mean()), 3)
        if "ours" in main and (peers := main.keys() - {"ours"}):
            for figure in figures:
                best = max(sorted(peers), key=lambda name: summary[name][figure])
                summary[f"{figure}_over_best_peer"] = [best, *_lead(main["ours"], main[best], figure)]
    if young := part.get("young"):
        summary["young_auc"] = {age: mean_of(judged, "auc") for age, judged in young["ours"].groupby("age")}
    if "ours" in (repeat := part.get("repeat", {})) and "past_orders" in repeat:
        buyers = {name: round(float(repeat[name]["lift"].sum() * _TOP)) for name in ("ours", "past_orders")}
        summary["repeat"] = {
            "buyers_in_best_5_percent": buyers,
            "lift_lead": _lead(repeat["ours"], repeat["past_orders"], "lift"),
        }
    return summary


def main(
    shared: Path = Path("../shared/data"),
    data_sets: str = ",".join(DAYS),
    parts: str = "main,young,repeat",
    only: str = "peers,ours",
    keep: Path | None = None,
) -> dict[str, Any]:
    """--shared holds online-retail/ and amazon-sports/. With --keep DIR, a result that is there is not made again."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (keep or Path(scratch)).resolve()).mkdir(exist_ok=True)
        return {
            name: summarise(pd.concat(_results(name, parts.split(","), only.split(","), shared, folder)))
            for name in data_sets.split(",")
        }
