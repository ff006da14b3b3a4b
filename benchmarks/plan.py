"""Time and memory of the `audience` stage under `max_per_user`, beside the same stage without a cap.

The network is simulated. Ten campaigns have ad events, and the others are new ones whose texts mix theirs, so
training is short and many campaigns want the same users. The served model is linear: it is the quickest to score,
which makes the cap's extra time look its worst.
"""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from threadpoolctl import threadpool_limits

from benchmarks._measure import alone, timed
from conv_assets.audiences.facts import AudienceFacts, OverlapFacts
from conv_assets.audiences.values import build_values
from conv_assets.examples import Network, write_network
from conv_assets.features.profiles import Profiles
from conv_assets.project import Project
from conv_assets.project.settings import Settings
from conv_assets.roster import read_roster
from conv_assets.stages import graph, train

_RUNNING = 10


def _open(data: Path, **audience: object) -> Project:
    settings = {"seeds": {"max_negatives": 2000}, "models": {"serve": "global_local"}, "audience": audience}
    return Project.open(data, Settings.model_validate(settings))


def _train(data: Path, users: int, campaigns: int) -> dict[str, Any]:
    volumes = {"weekly_events": users // 3, "weekly_impressions": users // 20}
    write_network(Network(users=users, campaigns=_RUNNING, new_campaigns=0, weeks=3, **volumes), data)
    (
        data / "input/opt_outs.parquet"
    ).unlink()  # following them through a million contacts is another stage's work
    creatives = pd.read_csv(path := data / "input/creatives.csv")
    texts = np.random.default_rng(0).choice(creatives["text"].dropna(), (campaigns - _RUNNING, 2))
    new = [
        {"campaign_id": f"new-{k}", "creative_id": k, "text": " ".join(each)} for k, each in enumerate(texts)
    ]
    pd.concat([creatives, pd.DataFrame(new)]).to_csv(path, index=False)
    train(project := _open(data))
    build_values(project)
    (data / "trained").touch()
    return {}


def _build(data: Path, share: float, cap: int | None) -> dict[str, Any]:
    project = _open(data, share=share, max_per_user=cap)
    (project.store.root / "audience").remove()
    with threadpool_limits(1):
        cpu = time.process_time()
        audiences, seconds = timed(graph.audience, project, read_roster(project).active)
        cpu = time.process_time() - cpu
        overlap, overlap_seconds = timed(graph.audience_overlap, project)
    facts, shared = list(map(AudienceFacts.of, audiences)), OverlapFacts.of(overlap)
    return {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu, 1),
        "overlap_seconds": round(overlap_seconds, 1),
        "places": shared.places,
        "places_unfilled": sum(each.short_by for each in facts),
        "users_listed": shared.users,
        "most_per_user": shared.most_per_user,
        "expected_conversions": round(sum(each.expected_conversions for each in facts), 1),
    }


def main(
    users: int = 1_000_000,
    campaigns: int = 200,
    share: Annotated[float, typer.Option(help="The size of each audience.")] = 0.02,
    max_per_user: int = 5,
    keep: Annotated[Path | None, typer.Option(help="Keep the trained network here, and reuse it.")] = None,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as scratch:
        data = (keep or Path(scratch)) / f"{users}-users-{campaigns}-campaigns"
        if not (data / "trained").exists():
            alone(_train, data, users, campaigns)
        uncapped, capped = (alone(_build, data, share, cap) for cap in (None, max_per_user))
        return {
            "users": Profiles.open(_open(data)).facts.rows,
            "campaigns": campaigns,
            "uncapped": uncapped,
            "capped": capped,
            "time_ratio": round(capped["seconds"] / uncapped["seconds"], 2),
        }
