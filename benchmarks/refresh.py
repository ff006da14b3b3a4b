"""One new day: `conv-assets refresh` beside a plain script, on Ta-Feng with 200 campaigns and the GA4 store with 30.

Both give new lists from the same events, with all cores and in a new process. conv-assets was trained the day before,
which is not timed, and finds the new day in a file of its own. The script is `_script.py`. It keeps nothing, so it
trains again.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks._cases import DAY, SPEED_CASES, Case, speed_case
from benchmarks._days import add_day, write_history
from benchmarks._runs import observed, python


def _refresh(case: Case, data: Path) -> dict[str, Any]:
    yesterday = replace(case, as_of=case.as_of - DAY)
    write_history(yesterday, data)
    python("conv_assets", "run", "--data", data)
    new_rows = add_day(yesterday, data, yesterday.as_of)
    figures = observed("conv_assets", "refresh", "--data", data)[1]
    if json.loads((data / "output/manifest.json").read_text())["as_of"] != f"{case.as_of:%Y-%m-%d}":
        raise RuntimeError("The refresh did not publish the new day.")
    again = python("conv_assets", "refresh", "--data", data)[1]
    return {**figures, "new_rows": new_rows, "seconds_with_nothing_to_do": again["seconds"]}


def _script(case: Case, data: Path) -> dict[str, float]:
    replace(case, goals=None).write(data)
    return observed("benchmarks._script", data, f"{case.as_of:%Y-%m-%d}")[1]


def main(shared: Path = Path("../shared/data"), data_sets: str = ",".join(SPEED_CASES)) -> dict[str, Any]:
    """--shared holds ta-feng/ and ga4-store/."""
    results = {}
    for name in data_sets.split(","):
        case = speed_case(name, shared)
        with tempfile.TemporaryDirectory() as scratch:
            ours, script = _refresh(case, Path(scratch, "ours")), _script(case, Path(scratch, "script"))
        speedup = round(script["seconds"] / ours["seconds"], 2)
        results[name] = {"refresh": ours, "script": script, "speedup_over_script": speedup}
    return results
