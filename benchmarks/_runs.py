"""Whole runs of `conv-assets run`, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks._measure import timed

_REPOSITORY = Path(__file__).parents[1]
_STEP = re.compile(r"^(\w+) +([\d.]+) s$", re.MULTILINE)


def python(*arguments: str | Path) -> tuple[str, dict[str, float]]:
    """Run `python -m ...` on this repository's source, and return what it prints and the time it takes."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"PYTHONPATH": str(_REPOSITORY)}
    before = os.times()
    printed, seconds = timed(subprocess.check_output, command, text=True, cwd=_REPOSITORY, env=environment)
    return printed, {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4]), 1),
    }


def warm_up() -> None:
    """Compile the kernels, as any earlier run on the machine would have."""
    with tempfile.TemporaryDirectory() as scratch:
        python("conv_assets", "demo", "--size", "tiny", "--data", Path(scratch, "data"))


def observed(*arguments: str | Path) -> tuple[str, dict[str, float]]:
    """Work like `python`, and add the figures of `_observed`, such as `peak_gb`."""
    printed, times = python("benchmarks._observed", *arguments)
    return printed, times | json.loads(printed.splitlines()[-1])


def whole_run(data: Path, *options: str) -> dict[str, Any]:
    printed, times = observed("conv_assets", "run", "--data", data, *options)
    sizes = {
        artifact.name: sum(file.stat().st_size for file in artifact.rglob("*") if file.is_file())
        for artifact in (data / "store").iterdir()
    }
    figures = {
        **times,
        "store_mb": round(sum(sizes.values()) / 1e6, 1),
        "largest_mb": {
            name: round(sizes[name] / 1e6, 1) for name in sorted(sizes, key=sizes.__getitem__)[::-1][:6]
        },
        "steps": {step: float(taken) for step, taken in _STEP.findall(printed)},
    }
    print(json.dumps(figures), file=sys.stderr, flush=True)  # the whole benchmark may take hours
    return figures
