"""Builds and reads pieces, the cache from which profiles are computed.

A piece is one slice of a log, or the table `users`, tokenised and sorted by user. It depends on neither the
vocabulary nor the other pieces, so a new week leaves the rest alone. A published run keeps the pieces of its
profiles. A piece has one numbered file for each of its spans, which are ranges of the users' hashes.

Where ids are linked, each piece has a twin that holds copies of its aliases' rows, under the ids of the profiles that
they have joined. Only the twins change when a link does.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.features import activity, demographics, terms
from conv_assets.features.arrays import integers, run_offsets, texts_of
from conv_assets.features.joins import AliasJoins
from conv_assets.features.packed import Packed
from conv_assets.features.sorted_files import by_user, read_span, user_hashes, within, write_sorted
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.features.text import Tokeniser
from conv_assets.features.user_versions import read_versions
from conv_assets.features.windows import EVENTS
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER
from conv_assets.project import Scope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.artifacts import Writer
from conv_assets.project.tables.facts import SliceFacts
from conv_assets.project.tables.lasting import classify_columns
from conv_assets.project.tables.users import HISTORY

PREFIX = "profile_pieces"
TALLY = "tally.parquet"
"""The file in which a piece counts the users of its most common terms. See `terms.TALLY`."""
_BATCH_ROWS = 1 << 17
_FINE_BITS = 48
"""The low bits of a user's hash that are not stored, since hashes do not compress.

The user's first row has their id, from which the reader computes the whole hash.
"""
_SHORTLIST_FACTOR = 3
_SURE_USERS = 4
"""Spans are random samples of the users. Tallying stops once enough terms have been seen in this many users."""


class PieceFacts(Facts):
    """The metadata of a piece."""

    spans: list[tuple[int, int]]
    """The first and last user hash of each file."""
    size: int
    """Its approximate size in tokens, from which the number of shards follows."""
    until: int | None = None
    """Its activity is from before this day. None for demographics."""
    campaigns: tuple[str, ...] | None = None
    """The ids of the campaigns that its rows refer to by position. None unless it holds ad events."""
    holds_copies: bool = False
    """Whether its rows are `AliasJoins.copies`, and so have the column `counts_from`."""
    holds_versions: bool = False
    """Whether its rows are `UserVersions`, and so have the columns `counts_from` and `counts_until`."""
    undated_columns: tuple[str, ...] = ()
    """The columns of `users` of which it holds values that count on every day."""


def _build(
    scope: Scope, source: Artifact, write: Writer, params: object, joins: AliasJoins | None
) -> Artifact:
    """Build a piece, or reuse the stored one.

    Its name is a fingerprint of its content, so that the current profiles keep their pieces until new profiles are
    complete.
    """
    people = joins.people.artifact if joins else None
    name = f"{PREFIX}/{fingerprint([code_version(__name__), source.id, params, people and people.id])}"
    return scope.store.build(name, write, inputs=[source])


def shortlist_size(scope: Scope) -> int:
    """Return how many terms are counted exactly before the features are chosen among them."""
    return max(_SHORTLIST_FACTOR * scope.settings.features.max_features, 10_000)


def build_activity(
    scope: Scope, taxonomy: Taxonomy, as_of: int, week: Artifact, joins: AliasJoins | None
) -> Artifact:
    """Build the piece of one slice of activity or, given `joins`, its twin."""
    settings, until = scope.settings.features, min(as_of, SliceFacts.of(week).last_day + 1)
    limit = shortlist_size(scope)

    def write(folder: Folder) -> PieceFacts:
        tokeniser = Tokeniser(settings.blocked_terms)
        batches = (
            activity.without_domains(batch, settings.own_domains)
            for batch in _read(week, [*activity.COLUMNS, "value"], until)
        )
        return _write_tokens(
            folder, batches, lambda rows: activity.tokenise(rows, tokeniser, taxonomy), limit, joins
        ).but(until=until)

    params = [until, limit, settings.blocked_terms, settings.own_domains, taxonomy.paths]
    return _build(scope, week, write, params, joins)


def build_demographics(scope: Scope, as_of: int, users: Artifact, joins: AliasJoins | None) -> Artifact:
    """Build the piece of `users` or, given `joins`, its twin.

    It has the layout of a piece of activity, with one event on the day `ALWAYS` for each version of a user.
    """
    settings, limit = scope.settings.features, shortlist_size(scope)

    def write(folder: Folder) -> PieceFacts:
        columns = classify_columns(users, settings.lasting_columns)
        with scope.sql() as sql:
            versions = read_versions(sql, users, columns, as_of)
        rows = demographics.describe(versions.values, Tokeniser(settings.blocked_terms))
        is_profiled = demographics.has_demographics(rows) | versions.has_unread_values
        rows = rows.append_column("day", [np.full(len(rows), ALWAYS, np.int32)])
        rows = rows.append_column("value", pa.nulls(len(rows), pa.float64()))
        rows = rows.append_column("counts_from", [versions.counts_from])
        rows = rows.append_column("counts_until", [versions.counts_until])
        batches = map(pa.table, rows.filter(is_profiled).to_batches(_BATCH_ROWS))
        undated = versions.values.filter(versions.counts_from == ALWAYS)
        return _write_tokens(folder, batches, demographics.tokenise, limit, joins).but(
            holds_versions=True,
            undated_columns=[name for name in columns.readable if undated[name].null_count < len(undated)],
        )

    dated_until = as_of if users.folder.exists(HISTORY) else None
    return _build(
        scope, users, write, [limit, settings.blocked_terms, settings.lasting_columns, dated_until], joins
    )


def build_ads(scope: Scope, as_of: int, week: Artifact, joins: AliasJoins | None) -> Artifact:
    """Build the piece of one slice of ad events or, given `joins`, its twin.

    It has views, clicks and conversions, but no holdouts. Campaigns are positions in the `campaigns` of its facts.
    """
    until = min(as_of, SliceFacts.of(week).last_day + 1)

    def write(folder: Folder) -> PieceFacts:
        spans: list[tuple[int, int]] = []
        campaigns: dict[str, None] = {}
        size = 0
        batches = _read(week, ["event", "campaign_id"], until)
        for span, rows in by_user(map(joins.copies, batches) if joins else batches):
            ids = texts_of(rows["campaign_id"])
            campaigns |= dict.fromkeys(sorted(ids.unique().to_pylist()))
            columns = {
                "user": rows["user"],
                "day": rows["day"],
                "event": pc.index_in(rows["event"], pa.array(EVENTS)).cast(pa.int8()),
                "campaign": pc.index_in(ids, texts_of(list(campaigns))),
            }
            if joins:
                columns["counts_from"] = rows["counts_from"]
            write_sorted(folder, f"{len(spans)}.parquet", pa.table(columns).drop_null().sort_by("user"))
            spans.append(span)
            size += 2 * len(rows)
        return PieceFacts(spans=spans, size=size, campaigns=tuple(campaigns), holds_copies=joins is not None)

    return _build(scope, week, write, until, joins)


@dataclass(frozen=True)
class ProfilePiece:
    """Reads a stored piece one file at a time. A `span` is the first and the last hash of the users who are wanted."""

    artifact: Artifact

    @cached_property
    def facts(self) -> PieceFacts:
        return PieceFacts.of(self.artifact)

    def _files(self, span: tuple[int, int]) -> list[int]:
        """Return the numbers of the files that overlap the span."""
        return [
            number
            for number, (low, high) in enumerate(self.facts.spans)
            if low <= span[1] and high >= span[0]
        ]

    def _read_file(self, number: int, first: int, last: int, columns: list[str]) -> pa.Table:
        """Read these columns, of the rows whose first column is from `first` to `last`.

        Where the piece does not store `counts_from` or `counts_until`, its rows count on every day.
        """
        implied = {}
        if not self.facts.holds_versions:
            implied = {"counts_until": NEVER}
            if not self.facts.holds_copies:
                implied["counts_from"] = ALWAYS
        stored = [name for name in columns if name not in implied]
        rows = read_span(self.artifact.folder, f"{number}.parquet", first, last, stored)
        for name in columns:
            if name in implied:
                rows = rows.append_column(name, [np.full(len(rows), implied[name], np.int32)])
        return rows

    def ads(self, span: tuple[int, int]) -> Iterator[pa.Table]:
        """Yield the span's ad events, with the columns `user, day, event, campaign, counts_from`."""
        for number in self._files(span):
            yield self._read_file(number, *span, ["user", "day", "event", "campaign", "counts_from"])

    def events(
        self, span: tuple[int, int], only: np.ndarray | None, with_tokens: bool
    ) -> Iterator[tuple[pa.Table, np.ndarray | None]]:
        """Yield the span's rows of activity or demographics, file by file.

        Args:
            span: The first and last hash to read.
            only: If given, the hashes of the only users to keep.
            with_tokens: Whether to read the tokens.

        Yields:
            Rows with the columns `user, day, spend, user_id, counts_from, counts_until`, and the keys of the file's
            tokens or None. With tokens, the rows also have `tokens`: packed lists of positions in those keys.
        """
        first, last = span
        columns = ["coarse", "day", "spend", "user_id", "counts_from", "counts_until"]
        if with_tokens:
            columns.append("tokens")
        for number in self._files(span):
            rows = self._read_file(number, first >> _FINE_BITS, last >> _FINE_BITS, columns)
            users = user_hashes(rows["user_id"].drop_null())
            rows_per_user = np.diff(np.flatnonzero(rows["user_id"].is_valid()), append=len(rows))
            rows = within(rows.set_column(0, "user", [np.repeat(users, rows_per_user)]), first, last)
            if only is not None:
                in_span = (first <= users) & (users <= last)
                is_wanted = np.isin(users[in_span], only, assume_unique=True)
                if not is_wanted.all():
                    rows = rows.filter(np.repeat(is_wanted, rows_per_user[in_span]))
            yield rows, self.artifact.folder.read_arrays(f"{number}.arrow")["keys"] if with_tokens else None


def _read(week: Artifact, columns: list[str], until: int) -> Iterator[pa.Table]:
    """Yield a slice's rows from before the day `until` in batches, with `user_id`, `day` and these columns."""
    for name in week.folder.files():
        if name.startswith("rows"):
            with week.folder.open(name) as file:
                wanted = ["user_id", "timestamp", *columns]
                parquet = pq.ParquetFile(file, read_dictionary=tables.FEW_VALUES.intersection(columns))
                for batch in parquet.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
                    rows = pa.table(batch)
                    days = activity.days_of(rows)
                    rows = rows.drop_columns("timestamp").append_column("day", [days])
                    yield rows if (days < until).all() else rows.filter(days < until)


def _write_tokens(
    folder: Folder,
    batches: Iterable[pa.Table],
    tokenise: Callable[[pa.Table], terms.Tokens],
    limit: int,
    joins: AliasJoins | None,
) -> PieceFacts:
    """Write the rows sorted by user and tokenised, one file for each span, and a tally of the `limit` commonest
    terms.
    """
    spans: list[tuple[int, int]] = []
    tally = terms.TALLY.empty_table()
    spans_tallied = size = 0
    for span, rows in by_user(map(joins.copies, batches) if joins else batches):
        users = integers(rows["user"])
        order = np.argsort(users, kind="stable")
        users = users[order]
        tokens, keys, texts = tokenise(rows).finish(order)
        repeated = np.ones(len(users), bool)
        repeated[run_offsets(users)[:-1]] = False
        columns = {
            "coarse": (users >> _FINE_BITS).astype(np.int32),
            "day": integers(rows["day"], np.int32)[order],
            "spend": rows["value"].fill_null(0).to_numpy()[order].clip(-1e30, 1e30).astype(np.float32),
            "tokens": Packed.of(tokens).to_column(),
            "user_id": rows["user_id"].take(pa.array(order, mask=repeated)).cast(pa.large_string()),
        }
        for name in ("counts_from", "counts_until"):
            if name in rows.column_names:
                columns[name] = rows[name].take(order)
        write_sorted(folder, f"{len(spans)}.parquet", pa.table(columns))
        folder.write_arrays(f"{len(spans)}.arrow", {"keys": keys})
        if not joins and (tally["users"].to_numpy() >= _SURE_USERS).sum() < limit / _SHORTLIST_FACTOR:
            tally = terms.merge_tallies([tally, terms.tally(tokens, keys, texts, users, limit)], limit)
            spans_tallied += 1
        spans.append(span)
        size += len(tokens.values) + 2 * len(rows)
    estimated_users = tally["users"].to_numpy() * len(spans) // max(spans_tallied, 1)
    write_sorted(folder, TALLY, tally.set_column(1, "users", [estimated_users]))
    return PieceFacts(spans=spans, size=size, holds_copies=joins is not None)
