"""What uplift audiences add on the simulated network, beside the default ones, through `conv-assets run`.

A quarter of the users buy anyway, and 15% are put off by ads. The model learns from one of two kinds of evidence:

- `holdouts`: the network's own ads pass over a fifth of the users, and log that.
- `control`: default audiences with `control_share = 0.3` are published, and then reached for four weeks.

An audience's figure is the simulation's truth: the conversions that reaching its members adds in the next week.
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from conv_assets.examples import SIZES, Simulation, write_network

_PAIR = ["campaign_id", "user_id"]


def _published(data: Path, settings: str) -> pd.DataFrame:
    (data / "settings.toml").write_text(f"[audience]\n{settings}\n")
    subprocess.run(
        [sys.executable, "-m", "conv_assets", "run", "--data", data], check=True, stdout=sys.stderr
    )
    return pd.read_parquet(data / "output/audiences.parquet")


def _figures(members: pd.DataFrame) -> dict[str, Any]:
    return {
        "places": len(members),
        "added": round(members["added"].sum(), 1),
        "conversions": round(members["with_ad"].sum(), 1),
        "kinds": members["kind"].value_counts(normalize=True).round(2).to_dict(),
    }


def main(
    evidence: str = "holdouts", size: str = "demo", seed: int = 0, data: Path | None = None
) -> dict[str, Any]:
    """`--data` names an empty folder in which to keep the results."""
    network, lists = replace(SIZES[size], buy_anyway=0.25, put_off=0.15, seed=seed), {}
    with tempfile.TemporaryDirectory() as scratch:
        data = data or Path(scratch)
        if evidence == "control":
            write_network(network, data)
            lists = dict.fromkeys(
                range(network.weeks, network.weeks + 4), _published(data, "control_share = 0.3")
            )
            network = replace(network, weeks=network.weeks + len(lists))
        else:
            network = replace(network, holdout_share=0.2)
        write_network(network, data, lists)
        found = {name: _published(data, f'objective = "{name}"') for name in ("conversions", "uplift")}
    truth = Simulation(network, lists).weekly_conversions().eval("added = with_ad - without_ad")
    members = {name: rows[_PAIR].merge(truth) for name, rows in found.items()}
    sizes = members["conversions"]["campaign_id"].value_counts()
    ranks = truth.groupby("campaign_id")["added"].rank(method="first", ascending=False)
    best = ranks <= truth["campaign_id"].map(sizes)
    default, uplift = (rows.groupby("campaign_id")["added"].sum() for rows in members.values())
    return {name: _figures(rows) for name, rows in (members | {"knowing_the_truth": truth[best]}).items()} | {
        "added_at_random": round((truth.groupby("campaign_id")["added"].mean() * sizes).sum(), 1),
        "ratio": round(uplift.sum() / default.sum(), 2) if default.sum() > 0 else None,
        "campaigns_that_gain": f"{(uplift.sub(default, fill_value=0) > 0).sum()} of {len(default)}",
    }
