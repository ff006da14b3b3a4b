"""Builds the `user_profiles` asset.

1. Each slice of a log is tokenised and sorted by a hash of the user, as a piece that later runs reuse.
2. Each piece tallies the terms that most of its users have, or most of a sample of them. The tallies' sum gives a
   shortlist of three times `max_features`. With more terms than `max_features`, one near the cut can be missed.
3. Each shard gathers its users' days from all pieces, and counts the users of the shortlisted terms exactly. Those
   counts choose the features. The same pass counts who has which undated column of `users` filled: see `filling`.
4. Each shard writes its users' profiles on the as-of day as a part of a plain table: see `profile_table`.

The artifact holds that table, the features and the lists of users. Profiles as of other days are computed from the
pieces, which weekly runs share.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from conv_assets.features import pieces, terms
from conv_assets.features.arrays import hashes, integers, texts_of
from conv_assets.features.census import count_holders, list_users
from conv_assets.features.filling import FillingCounts, UndatedTerms, UnevenColumns, count_filling
from conv_assets.features.joins import AliasJoins
from conv_assets.features.profile_days import profile_days
from conv_assets.features.profile_table import ProfileTableWriter
from conv_assets.features.profiles import (
    FEATURES,
    IMPUTATION,
    TERMS,
    ProfileFacts,
    cache_shards,
    fits_in_cache,
    joined_file,
    users_file,
)
from conv_assets.features.shards import PieceReader, Shard, by_day, renumbered
from conv_assets.features.sorted_files import user_hashes
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.features.vocabulary import choose_features, history_terms
from conv_assets.features.windows import EVENTS, VIEW
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.progress import log, tracked
from conv_assets.project.engine import Engine
from conv_assets.project.inputs import Log, Table
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.lasting import UserColumns, classify_columns
from conv_assets.roster import Roster

SHARD_TOKENS = 8_000_000
"""The approximate size of a shard, which bounds the memory that one worker needs."""
SETTINGS = (
    "profile_days",
    "history_days",
    "max_features",
    "min_users",
    "blocked_terms",
    "own_domains",
    "lasting_columns",
)
"""The keys of `[features]` whose change gives other profiles."""


@dataclass(frozen=True)
class ProfileInputs:
    """Everything that the profiles are built from."""

    activity: Log
    ad_events: Log
    users: Table
    people: People
    opt_outs: Table
    roster: Roster
    taxonomy: Taxonomy

    def opt_out_hashes(self) -> np.ndarray:
        """Return the hashes of the ids that have opted out."""
        return user_hashes(self.opt_outs.artifact.folder.read_table(tables.ROWS)["user_id"])


def write_user_profiles(scope: Scope, inputs: ProfileInputs, folder: Folder) -> ProfileFacts:
    """Build any missing pieces, write the artifact's files to `folder`, and return its facts."""
    settings, as_of = scope.settings.features, inputs.roster.as_of
    all_campaigns = list(inputs.roster.campaigns.values())
    campaigns = [campaign for campaign in all_campaigns if campaign.settings(scope.settings.seeds).share_data]
    window_days = settings.profile_days or profile_days(scope, inputs.activity, inputs.people, as_of)
    opt_outs = inputs.opt_out_hashes()
    joins = AliasJoins(inputs.people)

    built = build_pieces(scope, inputs, joins)
    shortlist, history = _shortlist(scope, built), history_terms(campaigns)
    shortlisted_names = texts_of(shortlist["name"])
    reader = _shortlist_reader(built, shortlist, history, [campaign.id for campaign in campaigns])
    undated = UndatedTerms.of(
        sorted({name for piece in reader.pieces for name in piece.facts.undated_columns}),
        pa.concat_arrays([shortlisted_names, history]),
    )
    census = _Census(
        reader=reader,
        folder=folder,
        uncounted=np.concatenate([opt_outs, joins.joined_by(as_of)]),
        joins=joins,
        as_of=as_of,
        window_start=as_of - window_days,
        undated=undated,
        all_campaigns=[campaign.id for campaign in all_campaigns],
    ).count_all(scope.engine)

    uneven = UnevenColumns.of(undated, census.filling)
    user_columns = classify_columns(inputs.users.artifact, settings.lasting_columns)
    imputed_columns, unread_columns = _report_user_columns(user_columns, uneven)
    holders = np.where(uneven.excluded_terms, 0, census.holders)
    contacts = inputs.users.artifact.folder.read_batches(tables.ROWS, ["phone", "device_id"])
    features, chosen = choose_features(shortlisted_names, campaigns, holders, contacts, settings)
    if imputed_columns:
        imputation = uneven.imputation(chosen, reader.keys)
        folder.write_arrays(IMPUTATION, imputation.to_arrays())
        features = imputation.labelled(features)
    folder.write_table(FEATURES, features)

    feature_of_term = np.full(len(reader.keys) + 1, -1, np.int32)
    feature_of_term[chosen] = np.arange(len(chosen))
    reader = replace(reader, keys=reader.keys[chosen], ad_terms=feature_of_term[reader.ad_terms])
    folder.write_arrays(TERMS, {"keys": reader.keys, "ad_terms": reader.ad_terms})

    table = ProfileTableWriter(
        folder, features.select(["feature", "source"]), opt_outs, as_of, window_days, settings.history_days
    )
    return ProfileFacts(
        rows=census.users,
        table_rows=_write_table(scope.engine, table, reader, census.shards, feature_of_term),
        features=len(features),
        features_by_source=Counter(features["source"].to_pylist()),
        shards=reader.shards,
        as_of=as_of,
        profile_days=window_days,
        history_days=settings.history_days,
        format_version=2,
        slices=[piece.name for piece in built],
        campaigns=reader.campaigns,
        imputed_columns=imputed_columns,
        unread_columns=unread_columns,
        rows_reveal_converters=census.filling.rows_reveal_converters(),
    )


def build_pieces(scope: Scope, inputs: ProfileInputs, joins: AliasJoins) -> list[Artifact]:
    """Return the piece of every slice and of `users`, and their twins if any ids are linked."""
    as_of = inputs.roster.as_of
    activity, ads = inputs.activity.slices(end=as_of), inputs.ad_events.slices(end=as_of)
    builders: list[Callable[[AliasJoins | None], Artifact]] = [
        *(partial(pieces.build_activity, scope, inputs.taxonomy, as_of, week) for week in activity),
        partial(pieces.build_demographics, scope, as_of, inputs.users.artifact),
        *(partial(pieces.build_ads, scope, as_of, week) for week in ads),
    ]
    jobs = [partial(build, None) for build in builders]
    if inputs.people.has_aliases:
        jobs += [partial(build, joins) for build in builders]
    return list(tracked(scope.engine.map(operator.call, jobs), len(jobs), "Tokenising the logs"))


def _shortlist(scope: Scope, built: list[Artifact]) -> pa.Table:
    """Merge the pieces' tallies. The most common terms come first, since small numbers take less room in `Packed`."""
    tallies = [piece.folder.read_table(pieces.TALLY) for piece in built if pieces.TALLY in piece.sizes]
    return terms.merge_tallies(tallies, pieces.shortlist_size(scope)).sort_by([("users", "descending")])


def _shortlist_reader(
    built: list[Artifact], shortlist: pa.Table, history: pa.Array, campaign_ids: list[str]
) -> PieceReader:
    """Return a reader of the pieces that numbers the shortlisted terms first, and then the `history_terms`."""
    keys = np.concatenate([integers(shortlist["key"]), hashes(history)])
    clicks_and_conversions = np.arange(len(shortlist), len(keys), dtype=np.int32).reshape(-1, 2)
    ad_terms = np.insert(clicks_and_conversions, VIEW, -1, axis=1)
    return piece_reader(built, keys, campaign_ids, ad_terms)


def piece_reader(
    built: list[Artifact], keys: np.ndarray, campaign_ids: Sequence[str], ad_terms: np.ndarray
) -> PieceReader:
    """Return a reader of these pieces, with as many shards as their size calls for. See `PieceReader`."""
    opened = [pieces.ProfilePiece(artifact) for artifact in built]
    shards = sum(piece.facts.size for piece in opened) // SHARD_TOKENS + 1
    return PieceReader(opened, shards, keys, campaign_ids, ad_terms)


def store_users(
    reader: PieceReader, number: int, joins: AliasJoins, window_start: int, as_of: int, folder: Folder
) -> tuple[Shard, int]:
    """Read the shard with this number, and write its lists of users. Return its rows and its number of users."""
    events, event_terms = reader.events(number)
    shard = by_day(events, event_terms), reader.ads(number)
    users_ever = list_users(shard, events, window_start, joins)
    has_joined = users_ever["joined_on"].to_numpy() <= as_of
    users = users_ever.filter(~has_joined).drop_columns("joined_on")
    folder.write_table(users_file(number), users)
    if has_joined.any():
        folder.write_table(joined_file(number), users_ever.filter(has_joined))
    return shard, len(users)


@dataclass(frozen=True)
class _CensusCounts:
    """What `_Census` found in one or more shards."""

    users: int
    holders: np.ndarray
    """The number of users who have each term."""
    filling: FillingCounts
    shards: list[Shard]
    """The shards' rows, if all shards fit in memory. Otherwise the list is empty."""

    def __add__(self, other: "_CensusCounts") -> "_CensusCounts":
        return _CensusCounts(
            self.users + other.users,
            self.holders + other.holders,
            self.filling + other.filling,
            self.shards + other.shards,
        )


@dataclass(frozen=True)
class _Census:
    """The first pass over the shards. It stores each one's list of users, and counts what chooses the features."""

    reader: PieceReader
    folder: Folder
    uncounted: np.ndarray
    """The hashes of those whose terms are not counted: opt-outs, and ids that have joined another profile."""
    joins: AliasJoins
    as_of: int
    window_start: int
    undated: UndatedTerms
    all_campaigns: list[str]
    """Includes those that share no data. A column of `users` must not give their converters away either."""

    def count_all(self, engine: Engine) -> _CensusCounts:
        """Go through all shards in parallel, and add up their counts."""
        shards = self.reader.shards
        return reduce(operator.add, tracked(engine.map(self.count, range(shards)), shards, "Profile shards"))

    def count(self, number: int) -> _CensusCounts:
        """Store the users of the shard with this number, and return its counts."""
        shard, users = store_users(
            self.reader, number, self.joins, self.window_start, self.as_of, self.folder
        )
        return _CensusCounts(
            users=users,
            holders=count_holders(shard, len(self.reader.keys), self.uncounted),
            filling=self._count_filling(number, shard),
            shards=[shard] if fits_in_cache(self.reader.shards) else [],
        )

    def _count_filling(self, number: int, shard: Shard) -> FillingCounts:
        days, ads = shard
        campaigns = self.all_campaigns
        if len(campaigns) > len(self.reader.campaigns):
            no_terms = np.full((len(campaigns), len(EVENTS)), -1, np.int32)
            ads = replace(self.reader, campaigns=campaigns, ad_terms=no_terms).ads(number)
        return count_filling(days, ads, len(campaigns), self.undated, self.uncounted, self.as_of)


def _report_user_columns(columns: UserColumns, uneven: UnevenColumns) -> tuple[list[str], list[str]]:
    """Log and return the columns of `users` that are imputed, and those whose undated values are not read."""
    imputed = [uneven.terms.columns[position] for position in uneven.imputed]
    dropped = [uneven.terms.columns[position] for position in uneven.dropped]
    if columns.unknown_in_time:
        log.info("%s", columns.describe_unread())
    for names, result in (
        (imputed, "users without a value get another user's, drawn at random"),
        (dropped, "the models do not read them"),
    ):
        if names:
            log.warning(
                "users: merely having a value tells who converts in the columns %s, so %s. To have them read as "
                "they are, say in valid_from when each row became known.",
                ", ".join(names),
                result,
            )
    return imputed, sorted({*dropped, *columns.unknown_in_time})


def _write_table(
    engine: Engine,
    table: ProfileTableWriter,
    reader: PieceReader,
    counted: list[Shard],
    feature_of_term: np.ndarray,
) -> int:
    """Write every part of the table of profiles, and return its number of rows.

    Args:
        engine: Runs the shards in parallel.
        table: Writes one part.
        reader: Reads shards whose terms are numbered as the features.
        counted: The shards that the census kept in memory, if any. They are used instead of `reader`, and are moved
            from this list to the cache of `Profiles`, since the next stages need them too.
        feature_of_term: The feature of each of the census's terms, or -1.
    """
    numbers = range(reader.shards)
    if not counted:
        written = engine.map(partial(_read_and_write, table, reader), numbers)
        return sum(tracked(written, reader.shards, "Writing the profiles"))
    shards = list(engine.local.map(partial(renumbered, feature_of_term), drain(counted)))
    rows = sum(engine.local.map(table.write, numbers, shards))
    cache_shards(table.folder, drain(shards))
    return rows


def _read_and_write(table: ProfileTableWriter, reader: PieceReader, number: int) -> int:
    return table.write(number, reader.read(number, since=table.as_of - table.profile_days))


def drain(shards: list[Shard]) -> Iterator[Shard]:
    """Yield the shards while emptying the list, so that each can be freed as soon as it has been used."""
    while shards:
        yield shards.pop(0)
