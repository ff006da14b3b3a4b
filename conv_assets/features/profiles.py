"""The `user_profiles` asset, and any user's profile as of any day."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from conv_assets import tables
from conv_assets.engine import Engine
from conv_assets.features import pieces, terms, windows
from conv_assets.features.arrays import integers, texts_of
from conv_assets.features.shards import Plan, read_shard, write_shard
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.features.span import profile_days
from conv_assets.features.taxonomy import Taxonomy, read_taxonomy
from conv_assets.features.term_keys import index_keys
from conv_assets.features.vocabulary import choose_features
from conv_assets.folder import Folder
from conv_assets.progress import tracked
from conv_assets.project import Project
from conv_assets.roster import read_roster
from conv_assets.store import Artifact

NAME = "user_profiles"
FEATURES = "features.parquet"
SHARD_TOKENS = 8_000_000


def build_user_profiles(project: Project) -> Artifact:
    """One profile per user with activity before the as-of day, or with demographics."""
    settings, roster = project.settings.features, read_roster(project)
    taxonomy = read_taxonomy(project.input, settings.taxonomy)
    campaigns = [c for c in roster.campaigns.values() if c.settings(project.settings.seeds).share_data]
    positions = {campaign.id: k for k, campaign in enumerate(campaigns)}

    def write(folder: Folder) -> dict[str, Any]:
        token_pieces, ad_pieces = _build_pieces(project, taxonomy, roster.as_of)
        tallies = [piece.folder.read_table(pieces.TALLY) for piece in token_pieces]
        shortlist = terms.merge_tallies(tallies, pieces.shortlist_size(project))
        del tallies
        size = sum(piece.meta["size"] for piece in token_pieces + ad_pieces)
        span = profile_days(project, roster.as_of)
        plan = Plan(
            folder=folder,
            shards=size // SHARD_TOKENS + 1,
            token_pieces=token_pieces,
            ad_pieces=ad_pieces,
            shortlist=index_keys(integers(shortlist["key"])),
            campaigns=positions,
            opt_outs=user_hashes(project.store.get("opt_outs").folder.read_table(tables.ROWS)["user_id"]),
            window_start=roster.as_of - span,
        )
        users, holders = 0, np.zeros(plan.terms, np.int64)
        written = project.engine.map(partial(write_shard, plan), range(plan.shards))
        for shard_users, shard_holders in tracked(written, plan.shards, "Profile shards"):
            users, holders = users + shard_users, holders + shard_holders
        contacts = project.store.get("users").folder.read_table(tables.ROWS, ["phone", "device_id"])
        features, columns = choose_features(
            texts_of(shortlist["name"]), campaigns, holders, contacts, settings
        )
        folder.write_table(FEATURES, features)
        folder.write_arrays("columns.arrow", {"columns": columns})
        return {
            "rows": users,
            "features": len(features),
            "features_by_source": {
                c["values"]: c["counts"] for c in features["source"].value_counts().to_pylist()
            },
            "format_version": 2,
            "shards": plan.shards,
            "as_of": roster.as_of,
            "profile_days": span,
            "history_days": settings.history_days,
        }

    inputs = [roster.artifact, *map(project.store.get, ("activity", "ad_events", "users", "opt_outs"))]
    params = [settings.model_dump(exclude={"creative_weighting", "taxonomy"}), taxonomy.paths, positions]
    return project.store.build(NAME, write, inputs=inputs, params=params)


def _build_pieces(project: Project, taxonomy: Taxonomy, as_of: int) -> tuple[list[Artifact], list[Artifact]]:
    """The pieces that hold tokens, and those that hold ad events."""
    users = project.store.get("users")
    activity, ads = (tables.event_slices(project, name) for name in ("activity", "ad_events"))
    project.store.keep_only(pieces.PREFIX, map(pieces.piece_name, [users, *activity, *ads]))
    activity, ads = ([week for week in weeks if week.meta["first_day"] < as_of] for weeks in (activity, ads))
    jobs: list[Callable[[], Artifact]] = [
        *(partial(pieces.build_activity, project, taxonomy, as_of, week) for week in activity),
        partial(pieces.build_demographics, project, users),
        *(partial(pieces.build_ads, project, as_of, week) for week in ads),
    ]
    built = list(tracked(project.engine.map(operator.call, jobs), len(jobs), "Profile weeks"))
    return built[: len(activity) + 1], built[len(activity) + 1 :]


@dataclass(frozen=True)
class Profiles:
    """Reads `user_profiles`, a shard at a time."""

    artifact: Artifact
    engine: Engine

    @staticmethod
    def open(project: Project) -> "Profiles":
        return Profiles(project.store.get(NAME), project.engine)

    def __reduce__(self) -> tuple[type, tuple[Artifact, Engine]]:
        return Profiles, (self.artifact, self.engine)

    @property
    def shards(self) -> int:
        return self.artifact.meta["shards"]

    @property
    def is_current_format(self) -> bool:
        """Those of format version 1 can be scored, but lack what seed sets are drawn from."""
        return self.artifact.meta.get("format_version", 1) > 1

    @cached_property
    def features(self) -> pd.DataFrame:
        """Row i describes column i: `feature, label, source, term, campaign_id, users`."""
        return self.artifact.folder.read_frame(FEATURES)

    @cached_property
    def _columns(self) -> np.ndarray:
        return self.artifact.folder.read_arrays("columns.arrow")["columns"]

    def users(self, shard: int) -> pd.DataFrame:
        """`user_id, first_day, known_from, events, busiest_day_events`, by `user_id`. The last two cover the window."""
        return self.artifact.folder.read_frame(f"users/{shard}.parquet")

    def at(self, user_ids: ArrayLike, days: ArrayLike) -> Snapshot:
        """Row k is `user_ids[k]` from the events before the day `days[k]`. One day may serve for all."""
        users = user_hashes(pa.array(user_ids, pa.large_string()))
        until = np.broadcast_to(np.asarray(days, np.int64), users.shape)
        order = np.argsort(users)
        shards, starts = np.unique(shard_of(users[order], self.shards), return_index=True)
        groups = np.split(order, starts[1:])
        if len(shards) <= 1:
            return self._read(int(shards.sum()), users, until.copy())
        parts = self.engine.map(
            self._read, shards.tolist(), [users[g] for g in groups], [until[g] for g in groups]
        )
        return Snapshot.stack(list(parts)).take(np.argsort(order))

    def shard_at(self, shard: int, day: int) -> Snapshot:
        """The profiles of `users(shard)`, in that order."""
        users = user_hashes(self.artifact.folder.read_table(f"users/{shard}.parquet", ["user_id"])["user_id"])
        return self._read(shard, users, np.full(len(users), day, np.int64))

    def _read(self, shard: int, users: np.ndarray, until: np.ndarray) -> Snapshot:
        first, last = (int(users.min()), int(users.max())) if len(users) else (0, 0)
        days, ads = read_shard(self.artifact.folder, shard, first, last)
        spans = self.artifact.meta["profile_days"], self.artifact.meta["history_days"]
        return windows.snapshot(days, ads, self._columns, users, until, spans)
