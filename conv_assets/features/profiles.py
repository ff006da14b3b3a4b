"""Reads any user's profile as of any day from the stored `user_profiles`.

The module `stage` builds that artifact, and `profile_table` describes its plain table of the as-of day.
"""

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
from conv_assets.features.imputation import Imputation
from conv_assets.features.pieces import ProfilePiece
from conv_assets.features.shards import PieceReader, Shard, ShardReader, join_shards
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.people.history import NEVER
from conv_assets.project import Scope
from conv_assets.project.engine import Engine, Threads
from conv_assets.project.store import Artifact, Day, Facts, Folder, Store
from conv_assets.project.store.facts import HIDDEN
from conv_assets.project.store.scratch import scratch_folder
from conv_assets.project.store.upgrades import format_1

T = TypeVar("T")

NAME = "user_profiles"
FEATURES, TERMS, IMPUTATION = "features.parquet", "terms.arrow", "imputation.arrow"
_CACHED_SHARDS = 16
"""The most shards that a process caches, which take about half a gigabyte.

With more shards, every campaign's seed set must store its own copy of its examples' profiles.
"""

_cache_lock = threading.RLock()
_cache: dict[Folder, Shard] = {}
"""The joined shards of the profiles that were read last, by folder. An artifact's folder never changes."""


def users_file(shard: int) -> str:
    """Return the name of the file that lists a shard's users."""
    return f"users/{shard}.parquet"


def joined_file(shard: int) -> str:
    """Return the name of the file of a shard's ids that had a profile of their own until they were linked to a
    person.
    """
    return f"joined/{shard}.parquet"


def _hashes(user_ids: ArrayLike) -> np.ndarray:
    return user_hashes(pa.array(user_ids, pa.large_string()))


def fits_in_cache(shards: int) -> bool:
    """Return whether profiles with this many shards are small enough to cache in memory."""
    return shards <= _CACHED_SHARDS


def cache_shards(folder: Folder, shards: Iterable[Shard]) -> None:
    """Cache all the shards of the profiles in this folder, and evict any other profiles."""
    with _cache_lock:
        _cache.clear()
        _cache[folder] = join_shards(shards)


class ProfileFacts(Facts):
    """The metadata of `user_profiles`."""

    rows: int
    """The number of profiled users, including opt-outs."""
    features: int
    features_by_source: dict[str, int]
    shards: int
    as_of: Day
    profile_days: int
    history_days: int
    table_rows: int | None = None
    """The number of rows in the table of profiles. None if an earlier release built them, which wrote no table."""
    format_version: int = 1
    slices: Annotated[Sequence[str], HIDDEN] = ()
    """The names of the pieces that the profiles are read from."""
    campaigns: Annotated[Sequence[str], HIDDEN] = ()
    """The ids of the campaigns that share their data, and whose ad events therefore count in profiles."""
    imputed_columns: Sequence[str] = ()
    """Undated columns of `users` whose blanks are imputed, since converters have them filled unlike others."""
    unread_columns: Sequence[str] = ()
    """Columns of `users` whose undated values are no features, since they may hold the outcome."""
    rows_reveal_converters: Annotated[bool, HIDDEN] = False
    """Whether merely having a row in `users` tells who converts. If so, an undated row makes nobody an example."""
    trained_on: Annotated[str | None, HIDDEN] = None
    """If a refresh built them, the id of the profiles that the models were trained on, whose features they have."""
    trained_as_of: Day | None = None
    """If a refresh built them, the as-of day of those profiles."""


def is_refreshed_for(profiles: Artifact, fit: Artifact) -> bool:
    """Return whether a refresh built these profiles with the features of those that `fit` was built from."""
    return ProfileFacts.of(profiles).trained_on == fit.built_from[NAME]


@dataclass(frozen=True)
class Profiles:
    """A reader of `user_profiles`.

    Use `at` to look up given users on given days. To go through all users with bounded memory, call `users` and
    `shard_at` for each of `range(shards)`.
    """

    artifact: Artifact
    store: Store
    engine: Engine
    excerpt: Excerpt | None = None
    """If set, look-ups read this working copy, and find only the users in it."""

    @staticmethod
    def open(scope: Scope) -> "Profiles":
        """Open the profiles that are stored in this project."""
        return Profiles(scope.store.get(NAME), scope.store, scope.engine)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Pickle only the fields, and none of the cached properties."""
        return Profiles, (self.artifact, self.store, self.engine, self.excerpt)

    @cached_property
    def facts(self) -> ProfileFacts:
        return ProfileFacts.of(self.artifact)

    @property
    def shards(self) -> int:
        """The number of shards into which the users are partitioned."""
        return self.facts.shards

    @property
    def fits_in_memory(self) -> bool:
        """Whether each process caches all shards once it has read them, so that a look-up reads no file."""
        return fits_in_cache(self.shards)

    @cached_property
    def features(self) -> pd.DataFrame:
        """A table whose row i describes column i of a profile: `feature, label, source, term, campaign_id, users`."""
        return self.artifact.folder.read_frame(FEATURES)

    @cached_property
    def _source(self) -> ShardReader:
        folder, facts = self.artifact.folder, self.facts
        if self.excerpt:
            return self.excerpt
        if format_1.is_format_1(self.artifact):
            return Excerpt(folder)  # the upgraded folder has the files of an excerpt of all users
        terms = folder.read_arrays(TERMS)
        pieces = [ProfilePiece(self.store.get(name)) for name in facts.slices]
        return PieceReader(pieces, facts.shards, terms["keys"], facts.campaigns, terms["ad_terms"])

    @cached_property
    def _imputation(self) -> Imputation | None:
        if not self.facts.imputed_columns:
            return None
        return Imputation.from_arrays(self.artifact.folder.read_arrays(IMPUTATION))

    def hold(self) -> Shard | None:
        """Load all shards into this process's cache and return them joined, or return None if they do not fit.

        Worker processes that are forked afterwards share the one copy.
        """
        if not self.fits_in_memory:
            return None
        with _cache_lock:
            if self.artifact.folder not in _cache:
                # Not the engine's own threads, which may all be waiting for this lock.
                threads = Threads(self.engine.local.workers)
                cache_shards(self.artifact.folder, threads.map(self._source.read, range(self.shards)))
            return _cache[self.artifact.folder]

    def in_batches(
        self, work: Callable[["Profiles", Any], T], batches: Sequence[Any], user_ids: ArrayLike | None = None
    ) -> Iterator[T]:
        """Yield `work(profiles, batch)` for each batch, for work that looks up many users.

        If the profiles fit in memory, the batches run in parallel processes. Otherwise they run one after another,
        which bounds memory, and each look-up is spread over the shards.

        Args:
            work: Is given the profiles to read, and one batch.
            batches: The units of work. Results come in this order.
            user_ids: All users whom any batch looks up, if known. Their rows are then gathered from the pieces only
                once, into an `Excerpt`.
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
        """Provide profiles that read a temporary copy of only these users' rows."""
        users = np.unique(_hashes(user_ids))
        by_shard = np.split(users, np.searchsorted(shard_of(users, self.shards), range(1, self.shards)))
        with scratch_folder(self.store) as folder:
            excerpt = Excerpt(folder)
            list(self.engine.map(partial(excerpt.write, self._source), range(self.shards), by_shard))
            yield replace(self, excerpt=excerpt)

    def users(self, shard: int) -> pd.DataFrame:
        """Return the users of one shard, sorted by `user_id`.

        The other columns are `first_day` (of activity), `known_from` (the first cut-off day on which the user can be
        an example), and `events` and `busiest_day_events`, which both cover the profile's window before the as-of
        day.
        """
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
        """Return the profiles of these users, each built from the events before their day.

        Args:
            user_ids: The user of each row of the result. Ids may repeat, and an unknown one has no activity. Users
                who come in the order of their `user_hashes` are read with the least copying.
            days: The cut-off day of each row, in days since 1970-01-01, or one day for all.
        """
        users = _hashes(user_ids)
        until = np.broadcast_to(np.asarray(days, np.int64), users.shape)
        if self.fits_in_memory or not len(users):
            return self._read(users, until.copy())
        order = np.argsort(users, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(shard_of(users[order], self.shards))) + 1)
        stacked = Snapshot.stack(
            self.engine.map(self._read, [users[rows] for rows in groups], [until[rows] for rows in groups])
        )
        return stacked if (np.diff(order) > 0).all() else stacked.take(np.argsort(order))

    def at_each(self, wanted: Sequence[tuple[ArrayLike, ArrayLike]]) -> Iterator[Snapshot]:
        """Yield the result of `at` for each pair of ids and days, while reading the shards only once."""
        ids = [np.asarray(user_ids, object) for user_ids, _ in wanted]
        days = [np.broadcast_to(days, len(group)) for group, (_, days) in zip(ids, wanted, strict=True)]
        snapshot = self.at(np.concatenate(ids), np.concatenate(days))
        return (snapshot.take(slice(*ends)) for ends in pairwise(offsets_of(list(map(len, ids)))))

    def shard_at(self, shard: int, day: int) -> Snapshot:
        """Return the profiles of `users(shard)` as of this day, in the same order."""
        users = user_hashes(self.artifact.folder.read_table(users_file(shard), ["user_id"])["user_id"])
        return self._read(users, np.full(len(users), day, np.int64))

    def _read(self, users: np.ndarray, until: np.ndarray) -> Snapshot:
        """Compute the profiles for these user hashes. Unless the shards are cached, all must be in one shard."""
        facts, rows = self.facts, self.hold()
        if rows is None:
            wanted = np.unique(users)
            shard = int(shard_of(wanted.max(initial=0), self.shards))
            rows = self._source.read(shard, wanted, int(until.min(initial=facts.as_of)) - facts.profile_days)
        snapshot = windows.snapshot(
            *rows, facts.features, users, until, facts.profile_days, facts.history_days
        )
        return self._imputation.fill(snapshot, users) if self._imputation else snapshot
