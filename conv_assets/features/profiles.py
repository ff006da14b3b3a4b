"""The stored `user_profiles`, from which any user's profile is read as of any day. `stage` builds them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from conv_assets.features import windows
from conv_assets.features.arrays import offsets_of
from conv_assets.features.census import KNOWN_WITHOUT_ROWS
from conv_assets.features.excerpt import Excerpt
from conv_assets.features.format_1 import StoredShards
from conv_assets.features.imputation import Imputation
from conv_assets.features.pieces import Piece
from conv_assets.features.shards import Reader, Shard, Source, join_shards
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.people.history import NEVER
from conv_assets.project import Scope
from conv_assets.project.engine import Engine, Threads
from conv_assets.project.store import Artifact, Day, Facts, Folder, Store
from conv_assets.project.store.facts import HIDDEN
from conv_assets.project.store.scratch import scratch_folder

T = TypeVar("T")

NAME = "user_profiles"
FEATURES, TERMS, IMPUTATION = "features.parquet", "terms.arrow", "imputation.arrow"
_HELD_SHARDS = 16
"""Half a gigabyte or so. Beyond it, every campaign's seed set must store its own copy of its examples' profiles."""

_holding = threading.RLock()
_held: dict[Folder, Shard] = {}
"""All shards of the profiles that were read last. An artifact's folder never changes."""


def users_file(shard: int) -> str:
    return f"users/{shard}.parquet"


def joined_file(shard: int) -> str:
    """The file of the ids that had a profile of their own until they were linked to a person."""
    return f"joined/{shard}.parquet"


def _hashes(user_ids: ArrayLike) -> np.ndarray:
    return user_hashes(pa.array(user_ids, pa.large_string()))


def can_hold(shards: int) -> bool:
    return shards <= _HELD_SHARDS


def hold_shards(folder: Folder, shards: Iterable[Shard]) -> None:
    """Keep these, all the shards of the profiles in this folder, in place of any others."""
    with _holding:
        _held.clear()
        _held[folder] = join_shards(shards)


class ProfileFacts(Facts):
    rows: int
    features: int
    features_by_source: dict[str, int]
    shards: int
    as_of: Day
    profile_days: int
    history_days: int
    format_version: int = 1
    slices: Annotated[Sequence[str], HIDDEN] = ()
    """The names of its pieces."""
    campaigns: Annotated[Sequence[str], HIDDEN] = ()
    """See `Source.campaigns`."""
    imputed_columns: Sequence[str] = ()
    """Undated columns of `users` whose blanks are imputed, since converters have them filled unlike others."""
    unread_columns: Sequence[str] = ()
    """Columns of `users` whose undated values are no features, since they may hold the outcome."""
    rows_reveal_converters: Annotated[bool, HIDDEN] = False
    """If so, an undated row of `users` makes nobody an example."""


@dataclass(frozen=True)
class Profiles:
    """Reads `user_profiles`, a shard at a time."""

    artifact: Artifact
    store: Store
    engine: Engine
    excerpt: Excerpt | None = None
    """If there is one, only its users are known."""

    @staticmethod
    def open(scope: Scope) -> "Profiles":
        return Profiles(scope.store.get(NAME), scope.store, scope.engine)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Profiles, (self.artifact, self.store, self.engine, self.excerpt)

    @cached_property
    def facts(self) -> ProfileFacts:
        return ProfileFacts.of(self.artifact)

    @property
    def shards(self) -> int:
        return self.facts.shards

    @property
    def fits_in_memory(self) -> bool:
        """Whether each process keeps all shards once it has read them, so that a look-up reads no file."""
        return can_hold(self.shards)

    @property
    def is_current_format(self) -> bool:
        """Those of format version 1 can be scored, but lack what seed sets are drawn from."""
        return self.facts.format_version > 1

    @cached_property
    def features(self) -> pd.DataFrame:
        """Row i describes column i: `feature, label, source, term, campaign_id, users`."""
        return self.artifact.folder.read_frame(FEATURES)

    @cached_property
    def _source(self) -> Reader:
        folder, facts = self.artifact.folder, self.facts
        if self.excerpt:
            return self.excerpt
        if not self.is_current_format:
            return StoredShards(folder, facts.shards)
        terms = folder.read_arrays(TERMS)
        pieces = [Piece(self.store.get(name)) for name in facts.slices]
        return Source(pieces, facts.shards, terms["keys"], facts.campaigns, terms["ad_terms"])

    @cached_property
    def _imputation(self) -> Imputation | None:
        if not self.facts.imputed_columns:
            return None
        return Imputation.from_arrays(self.artifact.folder.read_arrays(IMPUTATION))

    def hold(self) -> Shard | None:
        """All shards, if they fit in memory. Worker processes that start after this share the one copy."""
        if not self.fits_in_memory:
            return None
        with _holding:
            if self.artifact.folder not in _held:
                # Not the engine's own threads, which may all be waiting for this lock.
                threads = Threads(self.engine.local.workers)
                hold_shards(self.artifact.folder, threads.map(self._source.read, range(self.shards)))
            return _held[self.artifact.folder]

    def in_batches(
        self, work: Callable[["Profiles", Any], T], batches: Sequence[Any], user_ids: ArrayLike | None = None
    ) -> Iterator[T]:
        """`work(profiles, batch)` for each batch, where that looks up many users.

        Batches run side by side on profiles that are held. Otherwise they take turns, which bounds memory, and the
        engine spreads each look-up over the shards. Given all their `user_ids`, they share an `Excerpt` of those.
        """
        if self.hold():
            yield from self.engine.map_in_processes(partial(work, self), batches, heavy=True)
        elif user_ids is None or len(batches) < 2:
            yield from map(partial(work, self), batches)
        else:
            with self._excerpted(user_ids) as profiles:
                yield from map(partial(work, profiles), batches)

    @contextmanager
    def _excerpted(self, user_ids: ArrayLike) -> Iterator["Profiles"]:
        users = np.unique(_hashes(user_ids))
        by_shard = np.split(users, np.searchsorted(shard_of(users, self.shards), range(1, self.shards)))
        with scratch_folder(self.store) as folder:
            excerpt = Excerpt(folder)
            list(self.engine.map(partial(excerpt.write, self._source), range(self.shards), by_shard))
            yield replace(self, excerpt=excerpt)

    def users(self, shard: int) -> pd.DataFrame:
        """`user_id, first_day, known_from, events, busiest_day_events`, by `user_id`. The last two cover the window."""
        return self._read_users(users_file(shard))

    def _read_users(self, file: str) -> pd.DataFrame:
        users = self.artifact.folder.read_frame(file)
        if self.facts.rows_reveal_converters:
            users["known_from"] = users[KNOWN_WITHOUT_ROWS]
        return users.drop(columns=KNOWN_WITHOUT_ROWS, errors="ignore")

    def users_ever(self, shard: int) -> pd.DataFrame:
        """Return `users`, and after them the ids that have joined another profile by the as-of day.

        The further column `joined_on` is the first day on which an id has no profile of its own, or `NEVER`.
        """
        users = self.users(shard).assign(joined_on=np.int32(NEVER))
        if joined_file(shard) not in self.artifact.sizes:
            return users
        return pd.concat([users, self._read_users(joined_file(shard))], ignore_index=True)

    def at(self, user_ids: ArrayLike, days: ArrayLike) -> Snapshot:
        """Row k is `user_ids[k]` from the events before the day `days[k]`. One day may serve for all.

        Users who come in the order of their `user_hashes` are read with the least copying.
        """
        users = _hashes(user_ids)
        until = np.broadcast_to(np.asarray(days, np.int64), users.shape)
        if self.fits_in_memory or not len(users):
            return self._read(users, until.copy())
        order = np.argsort(users, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(shard_of(users[order], self.shards))) + 1)
        stacked = Snapshot.stack(
            self.engine.map(self._read, [users[g] for g in groups], [until[g] for g in groups])
        )
        return stacked if (np.diff(order) > 0).all() else stacked.take(np.argsort(order))

    def at_each(self, wanted: Sequence[tuple[ArrayLike, ArrayLike]]) -> Iterator[Snapshot]:
        """`at` for each pair of ids and days, with one reading of the shards for all."""
        ids = [np.asarray(user_ids, object) for user_ids, _ in wanted]
        days = [np.broadcast_to(days, len(own)) for own, (_, days) in zip(ids, wanted, strict=True)]
        snapshot = self.at(np.concatenate(ids), np.concatenate(days))
        return (snapshot.take(slice(*ends)) for ends in pairwise(offsets_of(list(map(len, ids)))))

    def shard_at(self, shard: int, day: int) -> Snapshot:
        """The profiles of `users(shard)`, in that order."""
        users = user_hashes(self.artifact.folder.read_table(users_file(shard), ["user_id"])["user_id"])
        return self._read(users, np.full(len(users), day, np.int64))

    def _read(self, users: np.ndarray, until: np.ndarray) -> Snapshot:
        """Unless the shards are held, the users are of one."""
        facts, rows = self.facts, self.hold()
        if rows is None:
            wanted = np.unique(users)
            shard = int(shard_of(wanted.max(initial=0), self.shards))
            rows = self._source.read(shard, wanted, int(until.min(initial=facts.as_of)) - facts.profile_days)
        lengths = facts.profile_days, facts.history_days
        snapshot = windows.snapshot(*rows, facts.features, users, until, lengths)
        return self._imputation.fill(snapshot, users) if self._imputation else snapshot
