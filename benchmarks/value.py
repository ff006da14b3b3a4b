"""The revenue that audiences of one size found under the objectives "value" and "conversions", on Online Retail.

Each as-of day is trained on the events before it, and judged on the first purchases of the 28 days after. The
intervals resample customers and campaigns both, since a few wholesalers bring much of the revenue.
"""

import tempfile
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks._cases import DAYS, HORIZON
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.examples import write_example
from conv_assets.project import Project, tables
from conv_assets.stages import graph, train

_SHARES, _OBJECTIVES, _RESAMPLES = (0.05, 0.1, 0.2), ("conversions", "value"), 2000


def _found(data: Path, day: str) -> tuple[pd.DataFrame, dict[str, float]]:
    """The horizon's conversions, each with its user's place in both rankings as a share; and the revenue promised."""
    project = Project.open(data)
    campaigns, events = (
        train(project, date.fromisoformat(day)),
        pd.read_parquet(data / "input/ad_events.parquet"),
    )
    rows = events[events["timestamp"].between(day, pd.Timestamp(day) + HORIZON, "left")]
    for objective in _OBJECTIVES:
        audience = project.settings.audience.overridden({"objective": objective, "share": 1})
        ranking = Project.open(data, project.settings.model_copy(update={"audience": audience}))
        lists = []
        for each in graph.audience(ranking, campaigns):
            members, facts = each.folder.read_frame(tables.ROWS), AudienceFacts.of(each)
            lists.append(
                members.assign(campaign_id=facts.campaign_id, **{objective: members["rank"] / facts.rows})
            )
        ranked = pd.concat(lists)
        rows = rows.merge(
            ranked[["campaign_id", "user_id", objective]].rename(columns={objective: f"by_{objective}"})
        )
    promised = {str(share): ranked["expected_value"][ranked["value"] <= share].sum() for share in _SHARES}
    return rows, promised


def _compare(rows: pd.DataFrame, share: float) -> dict[str, Any]:
    random, weights = np.random.default_rng(0), np.ones((_RESAMPLES, len(rows)))
    for column in ("user_id", "campaign_id"):
        codes, distinct = pd.factorize(rows[column])
        weights *= random.poisson(size=(_RESAMPLES, len(distinct)))[:, codes]
    listed = {objective: (rows[f"by_{objective}"] <= share).to_numpy() for objective in _OBJECTIVES}
    plain, by_value = (rows["value"].to_numpy() * each for each in listed.values())
    return {
        "converters": {objective: int(each.sum()) for objective, each in listed.items()},
        "revenue": {"conversions": round(plain.sum()), "value": round(by_value.sum())},
        "ratio": round(by_value.sum() / plain.sum(), 2),
        "interval": np.quantile((weights @ by_value) / (weights @ plain), [0.025, 0.975]).round(2).tolist(),
    }


def main(
    source: Annotated[Path, typer.Option(help="The Online Retail spreadsheet, or its rows.")],
    keep: Annotated[Path | None, typer.Option(help="Keep the trained folders here, and reuse them.")] = None,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        days = []
        for day in DAYS["online-retail"]:
            if not (data := (keep or Path(scratch)) / day).exists():
                write_example("online-retail", data, source=source)
            days.append(_found(data, day))
    rows = pd.concat(found for found, _ in days)
    return {
        "conversions": len(rows),
        "revenue": round(rows["value"].sum()),
        **{
            str(share): _compare(rows, share)
            | {"value_promised": round(sum(each[str(share)] for _, each in days))}
            for share in _SHARES
        },
    }
