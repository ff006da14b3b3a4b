"""A campaign's seed set: its labelled users, each with the profile of the days before their anchor day."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import SUMMARY, Snapshot
from conv_assets.folder import Folder
from conv_assets.keys import uniform
from conv_assets.models.folds import FOLDS, Split
from conv_assets.progress import tracked
from conv_assets.project import Project
from conv_assets.roster import Campaign, read_roster
from conv_assets.seeds.delays import Delays
from conv_assets.seeds.labels import Labelled, label_exposures, label_lookalikes
from conv_assets.store import Artifact

_PROFILES = "profiles.arrow"
_NEGATIVES_PER_PERIOD = 45
_CAMPAIGNS_PER_QUERY = 200
_ROWS_PER_LOOKUP = 200_000


@dataclass(frozen=True)
class SeedSet:
    """`meta` has rows, positives, negatives, sampling_rate (of negatives), waiting_days and kind."""

    artifact: Artifact

    @staticmethod
    def open(project: Project, key: str) -> "SeedSet":
        return SeedSet(project.store.get(f"seed_set/{key}"))

    @property
    def teaches(self) -> bool:
        meta = self.artifact.meta
        return meta["positives"] > 0 and meta["negatives"] > 0 and meta["max_positives"] != 0

    @property
    def users(self) -> float:
        """How many users the examples stand for."""
        meta = self.artifact.meta
        return meta["positives"] + meta["negatives"] / meta["sampling_rate"]

    @property
    def conversion_rate(self) -> float:
        return self.artifact.meta["positives"] / max(self.users, 1)

    def examples(self) -> pd.DataFrame:
        """user_id, day, label, known_day, fold, period, draw, and weight: the users that the row stands for."""
        return self.artifact.folder.read_frame(tables.ROWS)

    def snapshot(self) -> Snapshot:
        return Snapshot.from_arrays(self.artifact.folder.read_arrays(_PROFILES))

    def events(self) -> np.ndarray:
        """The number of events in each example's profile."""
        summary = self.artifact.folder.read_arrays(_PROFILES, ["summary"])["summary"]
        return summary[:, SUMMARY.index("events")]

    @cached_property
    def split(self) -> Split:
        table = self.artifact.folder.read_table(
            tables.ROWS, ["label", "fold", "period", "draw", "day", "known_day"]
        )
        labels, folds, periods, draws, days, known_days = (column.to_numpy() for column in table.columns)
        return Split(labels, folds, periods, draws, days, known_days, self.artifact.meta["max_positives"])


def periods(days: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Number the anchor days, joining neighbours until each period has enough negatives to compare with."""
    distinct, position = np.unique(days, return_inverse=True)
    numbers, period, filled = np.zeros(len(distinct), np.int32), 0, 0
    for index, negatives in enumerate(np.bincount(position[~labels], minlength=len(distinct))):
        numbers[index], filled = period, filled + negatives
        if filled >= _NEGATIVES_PER_PERIOD:
            period, filled = period + 1, 0
    return np.minimum(numbers, max(period - 1, 0))[position]


def _examples(campaign: Campaign, labelled: Labelled) -> pd.DataFrame:
    rows = labelled.examples.astype({"day": np.int32, "label": bool, "known_day": np.int32, "user_id": str})
    rows = rows.sort_values("user_id", ignore_index=True)
    return rows.assign(
        fold=(uniform(rows["user_id"], "fold") * FOLDS).astype(np.int8),
        period=periods(rows["day"].to_numpy(), rows["label"].to_numpy()),
        draw=uniform(rows["user_id"], f"draw {campaign.id}"),
        weight=np.where(rows["label"], 1.0, labelled.all_negatives / max((~rows["label"]).sum(), 1)),
    )


class _Builder:
    def __init__(self, project: Project) -> None:
        self.project, self.roster = project, read_roster(project)
        self.profiles, self.delays = Profiles.open(project), Delays.open(project)
        self.inputs = [
            self.roster.artifact,
            self.profiles.artifact,
            self.delays.artifact,
            project.store.get("opt_outs"),
        ]

    def recipe(self, campaign: Campaign) -> dict[str, Any]:
        return {"inputs": self.inputs, "params": campaign.settings(self.project.settings.seeds)}

    @cached_property
    def first_days(self) -> pd.Series:
        users = pd.concat(self.profiles.users(shard) for shard in range(self.profiles.shards))
        eligible = ~users["user_id"].isin(tables.read_small(self.project, "opt_outs")["user_id"])
        return users[eligible].set_index("user_id")["first_day"]

    def labelled(self, campaigns: list[Campaign]) -> Iterator[tuple[Campaign, pd.DataFrame, dict[str, Any]]]:
        for first in range(0, len(campaigns), _CAMPAIGNS_PER_QUERY):
            some = campaigns[first : first + _CAMPAIGNS_PER_QUERY]
            for campaign, found in zip(
                some, label_exposures(self.project, self.roster, self.delays, some), strict=True
            ):
                settings = campaign.settings(self.project.settings.seeds)
                kind = "exposed" if found.converters is None else "lookalike"
                if found.converters is not None:
                    start = self.roster.as_of - settings.window_days
                    found = label_lookalikes(
                        campaign.id, found.converters, self.first_days, start, settings.max_negatives
                    )
                rows = _examples(campaign, found)
                negatives = int((~rows["label"]).sum())
                meta = {
                    "rows": len(rows),
                    "positives": len(rows) - negatives,
                    "negatives": negatives,
                    "sampling_rate": negatives / found.all_negatives if negatives else 1.0,
                    "waiting_days": round(found.waiting_days, 2),
                    "kind": kind,
                    "max_positives": settings.max_positives,
                }
                yield campaign, rows, meta


def _write(rows: pd.DataFrame, snapshot: Snapshot, meta: dict[str, Any], folder: Folder) -> dict[str, Any]:
    folder.write_table(tables.ROWS, rows)
    folder.write_arrays(_PROFILES, snapshot.to_arrays())
    return meta


def _store(project: Project, batch: list[tuple[str, dict[str, Any], pd.DataFrame, dict[str, Any]]]) -> None:
    """Look up several campaigns' profiles together, since each look-up reads every shard."""
    users = pd.concat([rows for _, _, rows, _ in batch])
    snapshot, first = Profiles.open(project).at(users["user_id"].to_numpy(), users["day"].to_numpy()), 0
    for name, recipe, rows, meta in batch:
        own = snapshot.take(np.arange(first, first + len(rows)))
        project.store.build(name, partial(_write, rows, own, meta), **recipe)
        first += len(rows)


def build_seed_sets(project: Project, campaigns: list[Campaign]) -> list[Artifact]:
    builder, names = _Builder(project), [f"seed_set/{campaign.key}" for campaign in campaigns]
    stale = [
        c
        for c, name in zip(campaigns, names, strict=True)
        if not project.store.matching(name, **builder.recipe(c))
    ]
    batches: list[list[Any]] = []
    size = _ROWS_PER_LOOKUP
    for campaign, rows, meta in builder.labelled(stale):
        if size >= _ROWS_PER_LOOKUP:
            batches.append([])
            size = 0
        batches[-1].append((f"seed_set/{campaign.key}", builder.recipe(campaign), rows, meta))
        size += len(rows)
    list(
        tracked(project.engine.map(partial(_store, project), batches), len(batches), "Seed sets, in batches")
    )
    return [project.store.get(name) for name in names]
