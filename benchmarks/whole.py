"""From files to audiences: `conv-assets run` beside a plain script, on two public shops.

Each gets the same Parquet files, 30 campaigns and all cores, in a new process and an empty folder, with its kernels
already compiled. The script is `_script.py` without tuning: it averages LightGBM and a logistic regression per
campaign, and writes the best users. It tests nothing and keeps no store. The AUCs are those of `forward`, on the four
weeks after the as-of day.
"""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks._cases import Case, cases
from benchmarks._runs import python, warm_up, whole_run
from benchmarks.forward import judge, mean_of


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
    case.write(data)
    times = python("benchmarks._script", data, f"{case.as_of:%Y-%m-%d}")[1]
    return {"auc": _auc(case, data), **times}


def main(
    shared: Path = Path("../shared/data"),
    data_sets: str = "online-retail,amazon-sports",
) -> dict[str, Any]:
    """--shared holds online-retail/ and amazon-sports/."""
    results = {}
    warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        for name in data_sets.split(","):
            *_, case = cases(name, shared)
            ours, script = (
                _product(case, Path(scratch, name)),
                _script(case, Path(scratch, f"{name}-script")),
            )
            results[name] = {
                "ours": ours,
                "script": script,
                "speedup_over_script": round(script["seconds"] / ours["seconds"], 2),
            }
    return results
