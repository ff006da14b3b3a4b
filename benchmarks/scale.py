"""Whole runs on simulated data: at the paper's scale, at ten times that, one week later, and with 1,000 campaigns."""

import os
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from benchmarks._measure import alone
from benchmarks._runs import warm_up, whole_run
from conv_assets.examples import SIZES, Network, write_network
from conv_assets.project import Project, tables
from conv_assets.project.store.facts import RowFacts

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


def _run(network: Network, home: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=home) as name:
        _linked(_input(network, home), data := Path(name), set())
        figures = whole_run(data)
        store = Project.open(data).store
        counted = {"users": "user_profiles", "seed_rows": "pooled_fit"} | {log: log for log in tables.LOGS}
        return {what: RowFacts.of(store.get(asset)).rows for what, asset in counted.items()} | figures


def _growth(network: Network, factor: int, home: Path, base: dict[str, Any]) -> dict[str, Any]:
    volumes = {
        name: getattr(network, name) * factor for name in ("users", "weekly_events", "weekly_impressions")
    }
    large = _run(replace(network, **volumes), home)
    ratios = {"time_ratio": "seconds", "memory_ratio": "peak_gb"}
    return large | {name: round(large[figure] / base[figure], 2) for name, figure in ratios.items()}


def _one_more_week(network: Network, home: Path) -> dict[str, Any]:
    longer = replace(network, weeks=network.weeks + 1)
    source = _input(longer, home)
    with tempfile.TemporaryDirectory(dir=home) as name:
        _linked(source, data := Path(name), {max((source / log).iterdir()) for log in tables.LOGS})
        whole_run(data)
        _linked(source, data, set())
        added = whole_run(data)
    fresh = _run(longer, home)
    return {"added": added, "fresh": fresh, "share": round(added["seconds"] / fresh["seconds"], 2)}


def main(
    size: Annotated[Literal["tiny", "demo", "paper"], typer.Option(help="The smaller network.")] = "paper",
    factor: Annotated[int, typer.Option(min=2, help="The larger one's multiple of users and events.")] = 10,
    only: Annotated[str, typer.Option(help="Which of these to measure.")] = "base,growth,week,campaigns",
    keep: Annotated[Path | None, typer.Option(help="Keep the generated input here, and reuse it.")] = None,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        (home := (keep or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        warm_up()
        base = cache(lambda: _run(SIZES[size], home))
        measures = {
            "base": base,
            "growth": lambda: _growth(SIZES[size], factor, home, base()),
            "week": lambda: _one_more_week(SIZES[size], home),
            "campaigns": lambda: _run(_MANY_CAMPAIGNS, home),
        }
        return {name: measures[name]() for name in only.split(",")}
