"""How a run grows with users and events, what one more week costs, and 1,000 campaigns. The data is simulated."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from benchmarks._measure import alone, timed
from conv_assets import tables
from conv_assets.examples import SIZES, Network, write_network
from conv_assets.features.profiles import build_user_profiles
from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.roster import build_roster

_STEP = re.compile(r"^(\w+) +([\d.]+) s$", re.MULTILINE)
_MANY_CAMPAIGNS = Network(
    users=100_000, campaigns=1000, new_campaigns=50, weekly_events=300_000, weekly_impressions=300_000
)


def _write(network: Network, data: Path) -> dict[str, Any]:
    return {"label": write_network(network, data)}


def _input(network: Network, home: Path) -> Path:
    data = home / f"{network.users}-users-{network.weeks}-weeks"
    if not (data / "input").exists():
        alone(_write, network, data)
    return data / "input"


def _linked(source: Path, data: Path, without: set[Path]) -> None:
    for path in source.rglob("*"):
        target = data / "input" / path.relative_to(source)
        if path.is_file() and path not in without and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, target)


def _gb(folder: Path) -> float:
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9, 3)


def _whole_run(network: Network, home: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=home) as name:
        _linked(_input(network, home), data := Path(name), set())
        command, before = [sys.executable, "-m", "benchmarks._observed", "run", "--data", name], os.times()
        printed, seconds = timed(lambda: subprocess.check_output(command, text=True))
        store = Project.open(data).store
        return {
            "users": store.get("user_profiles").meta["rows"],
            **{log: store.get(log).meta["rows"] for log in tables.LOGS},
            "seed_rows": store.get("pooled_fit").meta["rows"],
            "campaigns": network.campaigns,
            "seconds": round(seconds, 1),
            "cpu_seconds": round(sum(os.times()[2:4]) - sum(before[2:4]), 1),
            **json.loads(printed.splitlines()[-1]),
            "store_gb": _gb(data / "store"),
            "steps": {step: float(taken) for step, taken in _STEP.findall(printed)},
        }


def _growth(network: Network, factor: int, home: Path) -> dict[str, Any]:
    volumes = {
        name: getattr(network, name) * factor for name in ("users", "weekly_events", "weekly_impressions")
    }
    _whole_run(SIZES["tiny"], home)  # compiles the kernels, which would flatter the ratio
    small, large = (_whole_run(each, home) for each in (network, replace(network, **volumes)))
    return {"base": small, "larger": large, "time_ratio": round(large["seconds"] / small["seconds"], 2)}


def _profile(data: Path) -> dict[str, Any]:
    project, cpu = Project.open(data), time.process_time()
    _, ingest = timed(lambda: [read_table(project, name) for name in tables.SCHEMAS])
    _, profiles = timed(lambda: (build_roster(project), build_user_profiles(project)))
    figures = {
        "ingest": ingest,
        "profiles": profiles,
        "seconds": ingest + profiles,
        "cpu_seconds": time.process_time() - cpu,
    }
    return {name: round(seconds, 2) for name, seconds in figures.items()}


def _one_more_week(network: Network, home: Path) -> dict[str, Any]:
    source = _input(replace(network, weeks=network.weeks + 1), home)
    with tempfile.TemporaryDirectory(dir=home) as name:
        _linked(source, data := Path(name), {max((source / log).iterdir()) for log in tables.LOGS})
        alone(_profile, data)
        _linked(source, data, set())
        added = alone(_profile, data)
        shutil.rmtree(data / "store")
        fresh = alone(_profile, data)
    return {"added": added, "fresh": fresh, "share": round(added["seconds"] / fresh["seconds"], 2)}


def main(
    size: Annotated[Literal["tiny", "demo", "paper"], typer.Option(help="The smaller network.")] = "paper",
    factor: Annotated[int, typer.Option(min=2, help="The larger one's multiple of users and events.")] = 10,
    only: Annotated[
        Literal["growth", "week", "campaigns"] | None, typer.Option(help="One part alone.")
    ] = None,
    keep: Annotated[Path | None, typer.Option(help="Keep the generated input here, and reuse it.")] = None,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        (home := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        parts = {
            "growth": lambda: _growth(SIZES[size], factor, home),
            "week": lambda: _one_more_week(SIZES[size], home),
            "campaigns": lambda: _whole_run(_MANY_CAMPAIGNS, home),
        }
        return {name: measure() for name, measure in parts.items() if only in (None, name)}
