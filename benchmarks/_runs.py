"""Whole runs of `conv-assets run`, by this code or by release 0.1.0, each in a process of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks._measure import timed

RELEASE, OURS = "1a1a43c", Path(__file__).parents[1]
_STEP = re.compile(r"^(\w+) +([\d.]+) s$", re.MULTILINE)


def release_code(home: Path) -> Path:
    """Release 0.1.0's source, taken from the git history into `home` unless it is there."""
    if not (code := home / RELEASE).exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=OURS, check=True, capture_output=True)
        code.mkdir()
        subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    return code


def python(code: Path, *arguments: str | Path) -> tuple[str, dict[str, float]]:
    """What `python -m ...` prints with this source on its path, and the time it takes."""
    command, before = [sys.executable, "-m", *arguments], os.times()
    printed, seconds = timed(
        subprocess.check_output, command, text=True, cwd=code, env=os.environ | {"PYTHONPATH": str(code)}
    )
    return printed, {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4]), 1),
    }


def warm_up(code: Path) -> None:
    """Compile the kernels, as any earlier run on the machine would have."""
    with tempfile.TemporaryDirectory() as scratch:
        python(code, "conv_assets", "demo", "--size", "tiny", "--data", Path(scratch, "data"))


def whole_run(code: Path, data: Path, *options: str) -> dict[str, Any]:
    printed, times = python(code, "benchmarks._observed", "run", "--data", data, *options)
    sizes = {
        each.name: sum(file.stat().st_size for file in each.rglob("*") if file.is_file())
        for each in (data / "store").iterdir()
    }
    figures = {
        **times,
        **json.loads(printed.splitlines()[-1]),
        "store_mb": round(sum(sizes.values()) / 1e6, 1),
        "largest_mb": {
            name: round(sizes[name] / 1e6, 1) for name in sorted(sizes, key=sizes.__getitem__)[::-1][:6]
        },
        "steps": {step: float(taken) for step, taken in _STEP.findall(printed)},
    }
    print(code.name, json.dumps(figures), file=sys.stderr, flush=True)  # the whole benchmark may take hours
    return figures


def beside_release(ours: dict[str, Any], release: dict[str, Any]) -> dict[str, Any]:
    return {
        "release": release,
        "speedup_over_release": round(release["seconds"] / ours["seconds"], 2),
        "memory_share_of_release": round(ours["peak_gb"] / release["peak_gb"], 2),
        "store_share_of_release": round(ours["store_mb"] / release["store_mb"], 3),
    }
