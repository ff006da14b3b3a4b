"""From files to audiences: `conv-assets run` beside a plain script, on public shops.

Each gets the same logs as Parquet files, the same campaigns and all cores, in a new process and an empty folder, with
its kernels already compiled. The script is `_script.py` without tuning: it averages LightGBM and a logistic regression
per campaign, and writes the best users. It tests nothing and keeps no store. The AUCs are those of `forward`, on the
four weeks after the as-of day.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks._cases import SPEED_CASES, Case, cases, speed_case
from benchmarks._ranking import judge, mean_of
from benchmarks._runs import observed, python, warm_up, whole_run


def _auc(case: Case, data: Path) -> float:
    scores = pd.read_parquet(data / "scores.parquet").pivot(
        index="user_id", columns="campaign_id", values="score"
    )
    return mean_of(judge(case, scores), "auc")


def _product(case: Case, data: Path) -> dict[str, Any]:
    case.write(data)
    figures = whole_run(data, "--as-of", f"{case.as_of:%Y-%m-%d}")
    again = python("conv_assets", "run", "--data", data, "--as-of", f"{case.as_of:%Y-%m-%d}")[1]
    python("conv_assets", "score", "--data", data, "--out", data / "scores.parquet")
    return {"auc": _auc(case, data), **figures, "seconds_with_nothing_to_do": again["seconds"]}


def _script(case: Case, data: Path) -> dict[str, Any]:
    replace(case, goals=None).write(data)  # It knows no goals, so it is given the conversions.
    figures = observed("benchmarks._script", data, f"{case.as_of:%Y-%m-%d}")[1]
    del figures["dagster_seconds"]
    return {"auc": _auc(case, data), **figures}


def main(shared: Path = Path("../shared/data"), data_sets: str = ",".join(SPEED_CASES)) -> dict[str, Any]:
    """--shared holds ta-feng/ and ga4-store/. --data-sets may also name those of `forward`, for their last day."""
    results = {}
    warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        for name in data_sets.split(","):
            case = speed_case(name, shared) if name in SPEED_CASES else list(cases(name, shared))[-1]
            ours = _product(case, Path(scratch, name))
            script = _script(case, Path(scratch, f"{name}-script"))
            results[name] = {
                "ours": ours,
                "script": script,
                "speedup_over_script": round(script["seconds"] / ours["seconds"], 2),
                "share_of_script_memory": round(ours["peak_gb"] / script["peak_gb"], 2),
            }
    return results
