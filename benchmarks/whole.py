"""From files to audiences: `conv-assets run` beside a plain script and release 0.1.0, on two public shops.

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
from benchmarks._runs import OURS, beside_release, python, release_code, warm_up, whole_run
from benchmarks.forward import judge, mean_of


def _auc(case: Case, data: Path) -> float:
    scores = pd.read_parquet(data / "scores.parquet").pivot(
        index="user_id", columns="campaign_id", values="score"
    )
    return mean_of(judge(case, scores), "auc")


def _product(case: Case, code: Path, data: Path) -> dict[str, Any]:
    case.write(data)
    figures = whole_run(code, data, "--as-of", f"{case.as_of:%Y-%m-%d}")
    again = python(code, "conv_assets", "run", "--data", data, "--as-of", f"{case.as_of:%Y-%m-%d}")[1]
    python(code, "conv_assets", "score", "--data", data, "--out", data / "scores.parquet")
    return {"auc": _auc(case, data), **figures, "seconds_with_nothing_to_do": again["seconds"]}


def _script(case: Case, data: Path) -> dict[str, Any]:
    case.write(data)
    times = python(OURS, "benchmarks._script", data, f"{case.as_of:%Y-%m-%d}")[1]
    return {"auc": _auc(case, data), **times}


def main(
    shared: Path = Path("../shared/data"),
    data_sets: str = "online-retail,amazon-sports",
    release: bool = True,
    keep: Path | None = None,
) -> dict[str, Any]:
    """--shared holds online-retail/ and amazon-sports/. --keep DIR keeps the release's code and compiled kernels."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        (home := (keep or Path(scratch)).resolve()).mkdir(exist_ok=True)
        for code in [OURS, release_code(home)] if release else [OURS]:
            warm_up(code)
        for name in data_sets.split(","):
            *_, case = cases(name, shared)
            ours, script = (
                _product(case, OURS, Path(scratch, name)),
                _script(case, Path(scratch, f"{name}-script")),
            )
            found[name] = {
                "ours": ours,
                "script": script,
                "speedup_over_script": round(script["seconds"] / ours["seconds"], 2),
            }
            if release:
                found[name] |= beside_release(
                    ours, _product(case, release_code(home), Path(scratch, f"{name}-release"))
                )
    return found
