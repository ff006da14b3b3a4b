"""The `user_profiles` asset, and any user's profile as of any day.

1. Each slice of a log is sorted by a hash of the user and tokenised, as a piece that later runs reuse.
2. Each piece names the terms that most of its users hold, or of a sample of them. Their sum gives a shortlist of three
   times `max_features`. In a log with more terms than `max_features`, one near the cut can be missed.
3. Each shard, a span of the hash, gathers its users' days from all pieces and counts the users of the shortlisted
   terms exactly. Those counts choose the features.
"""

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from conv_assets import tables
from conv_assets.basics.memory import give_back_memory
from conv_assets.basics.progress import tracked
from conv_assets.engine import Engine, Threads
from conv_assets.features import pieces, terms, windows
from conv_assets.features.arrays import integers, offsets_of, texts_of
from conv_assets.features.profile_days import profile_days
from conv_assets.features.shards import Plan, join_shards, read_shard, write_shard
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import shard_of, span, user_hashes
from conv_assets.features.taxonomy import Taxonomy, read_taxonomy
from conv_assets.features.term_keys import index_keys
from conv_assets.features.vocabulary import choose_features
from conv_assets.project import Scope, StageScope, stage
from conv_assets.roster import read_roster
from conv_assets.store import Artifact, Day, Facts, Folder
from conv_assets.tables.facts import SliceFacts

NAME = "user_profiles"
FEATURES = "features.parquet"
SHARD_TOKENS = 8_000_000
_HELD_SHARDS = 16
"""Half a gigabyte or so. Beyond it, every campaign's seed set must store its own copy of its examples' profiles."""
SETTINGS = ("profile_days", "history_days", "max_features", "min_users", "blocked_terms", "own_domains")
"""The keys of `[features]` whose change gives other profiles."""


class ProfileFacts(Facts):
    rows: int
    features: int
    features_by_source: dict[str, int]
    shards: int
    as_of: Day
    profile_days: int
    history_days: int
    format_version: int = 1


@stage(
    NAME,
    group="features",
    inputs=["activity", "ad_events", "users", "opt_outs", "campaign_roster"],
    settings=[*(f"features.{key}" for key in SETTINGS), "features.taxonomy", "seeds.share_data"],
    facts=ProfileFacts,
    reads_files=True,
    working=[pieces.PREFIX],
    in_backfill=False,
    kept=True,
)
def build_user_profiles(scope: StageScope) -> Artifact:
    """One profile per user with activity before the as-of day, or with demographics, readable as of any day."""
    settings, roster = scope.settings.features, read_roster(scope)
    taxonomy = read_taxonomy(scope.input, settings.taxonomy)
    campaigns = [c for c in roster.campaigns.values() if c.settings(scope.settings.seeds).share_data]
    positions = {campaign.id: k for k, campaign in enumerate(campaigns)}

    def write(folder: Folder) -> ProfileFacts:
        token_pieces, ad_pieces = _build_pieces(scope, taxonomy, roster.as_of)
        tallies = [piece.folder.read_table(pieces.TALLY) for piece in token_pieces]
        shortlist = terms.merge_tallies(tallies, pieces.shortlist_size(scope))
        del tallies
        shortlist = shortlist.sort_by(
            [("users", "descending")]
        )  # small numbers for common terms compress well
        size = sum(pieces.PieceFacts.of(piece).size for piece in token_pieces + ad_pieces)
        covered = profile_days(scope, roster.as_of)
        plan = Plan(
            folder=folder,
            shards=size // SHARD_TOKENS + 1,
            token_pieces=token_pieces,
            ad_pieces=ad_pieces,
            shortlist=index_keys(integers(shortlist["key"])),
            campaigns=positions,
            opt_outs=user_hashes(scope.store.get("opt_outs").folder.read_table(tables.ROWS)["user_id"]),
            window_start=roster.as_of - covered,
        )
        users, holders = 0, np.zeros(plan.terms, np.int64)
        written = scope.engine.map(partial(write_shard, plan), range(plan.shards))
        for shard_users, shard_holders in tracked(written, plan.shards, "Profile shards"):
            users, holders = users + shard_users, holders + shard_holders
        contacts = scope.store.get("users").folder.read_batches(tables.ROWS, ["phone", "device_id"])
        features, columns = choose_features(
            texts_of(shortlist["name"]), campaigns, holders, contacts, settings
        )
        folder.write_table(FEATURES, features)
        folder.write_arrays("columns.arrow", {"columns": columns})
        sources = features["source"].value_counts().to_pylist()
        return ProfileFacts(
            rows=users,
            features=len(features),
            features_by_source={each["values"]: each["counts"] for each in sources},
            shards=plan.shards,
            as_of=roster.as_of,
            profile_days=covered,
            history_days=settings.history_days,
            format_version=2,
        )

    return scope.build(write, params=taxonomy.paths)


def _build_pieces(scope: Scope, taxonomy: Taxonomy, as_of: int) -> tuple[list[Artifact], list[Artifact]]:
    """The pieces that hold tokens, and those that hold ad events."""
    users = scope.store.get("users")
    activity, ads = (tables.event_slices(scope, name) for name in ("activity", "ad_events"))
    scope.store.keep_only(pieces.PREFIX, map(pieces.piece_name, [users, *activity, *ads]))
    activity, ads = (
        [week for week in weeks if SliceFacts.of(week).first_day < as_of] for weeks in (activity, ads)
    )
    jobs: list[Callable[[], Artifact]] = [
        *(partial(pieces.build_activity, scope, taxonomy, as_of, week) for week in activity),
        partial(pieces.build_demographics, scope, users),
        *(partial(pieces.build_ads, scope, as_of, week) for week in ads),
    ]
    built = list(tracked(scope.engine.map(operator.call, jobs), len(jobs), "Tokenising the logs"))
    return built[: len(activity) + 1], built[len(activity) + 1 :]


_holding = threading.Lock()


@lru_cache(1)
def _columns(folder: Folder) -> np.ndarray:
    """Each term's feature. An artifact's folder never changes, so what is read from it can be kept."""
    return folder.read_arrays("columns.arrow")["columns"]


@lru_cache(1)
def _all_shards(folder: Folder, shards: int) -> tuple[windows.Days, windows.Ads]:
    return join_shards(Threads().map(partial(read_shard, folder, *span(0, 1)), range(shards)))


@dataclass(frozen=True)
class Profiles:
    """Reads `user_profiles`, a shard at a time."""

    artifact: Artifact
    engine: Engine

    @staticmethod
    def open(scope: Scope) -> "Profiles":
        return Profiles(scope.store.get(NAME), scope.engine)

    def __reduce__(self) -> tuple[type, tuple[Artifact, Engine]]:
        return Profiles, (self.artifact, self.engine)

    @cached_property
    def facts(self) -> ProfileFacts:
        return ProfileFacts.of(self.artifact)

    @property
    def shards(self) -> int:
        return self.facts.shards

    @property
    def fits_in_memory(self) -> bool:
        """Whether each process keeps all shards once it has read them, so that a look-up reads no file."""
        return self.shards <= _HELD_SHARDS

    @property
    def is_current_format(self) -> bool:
        """Those of format version 1 can be scored, but lack what seed sets are drawn from."""
        return self.facts.format_version > 1

    @cached_property
    def features(self) -> pd.DataFrame:
        """Row i describes column i: `feature, label, source, term, campaign_id, users`."""
        return self.artifact.folder.read_frame(FEATURES)

    def hold(self) -> tuple[windows.Days, windows.Ads] | None:
        """All shards, if they fit in memory. Worker processes that start after this share the one copy."""
        with _holding:
            return _all_shards(self.artifact.folder, self.shards) if self.fits_in_memory else None

    def users(self, shard: int) -> pd.DataFrame:
        """`user_id, first_day, known_from, events, busiest_day_events`, by `user_id`. The last two cover the window."""
        return self.artifact.folder.read_frame(f"users/{shard}.parquet")

    def at(self, user_ids: ArrayLike, days: ArrayLike) -> Snapshot:
        """Row k is `user_ids[k]` from the events before the day `days[k]`. One day may serve for all.

        Users who come in the order of their `user_hashes` are read with the least copying.
        """
        users = user_hashes(pa.array(user_ids, pa.large_string()))
        until = np.broadcast_to(np.asarray(days, np.int64), users.shape)
        if self.fits_in_memory or not len(users):
            return self._read(0, users, until.copy())
        order = np.argsort(users, kind="stable")
        shards, starts = np.unique(shard_of(users[order], self.shards), return_index=True)
        groups = np.split(order, starts[1:])
        snapshots = self.engine.map(
            self._read, shards.tolist(), [users[g] for g in groups], [until[g] for g in groups]
        )
        stacked = Snapshot.stack(snapshots)
        give_back_memory()
        return stacked if (np.diff(order) > 0).all() else stacked.take(np.argsort(order))

    def at_each(self, wanted: Sequence[tuple[ArrayLike, ArrayLike]]) -> Iterator[Snapshot]:
        """`at` for each pair of ids and days, with one reading of the shards for all."""
        ids = [np.asarray(user_ids, object) for user_ids, _ in wanted]
        days = [np.broadcast_to(days, len(own)) for own, (_, days) in zip(ids, wanted, strict=True)]
        snapshot = self.at(np.concatenate(ids), np.concatenate(days))
        return (snapshot.take(slice(*ends)) for ends in pairwise(offsets_of(list(map(len, ids)))))

    def shard_at(self, shard: int, day: int) -> Snapshot:
        """The profiles of `users(shard)`, in that order."""
        users = user_hashes(self.artifact.folder.read_table(f"users/{shard}.parquet", ["user_id"])["user_id"])
        return self._read(shard, users, np.full(len(users), day, np.int64))

    def _read(self, shard: int, users: np.ndarray, until: np.ndarray) -> Snapshot:
        folder = self.artifact.folder
        hashes = int(users.min(initial=2**63 - 1)), int(users.max(initial=0))
        days, ads = self.hold() or read_shard(folder, *hashes, shard)
        lengths = self.facts.profile_days, self.facts.history_days
        return windows.snapshot(days, ads, _columns(folder), users, until, lengths)
