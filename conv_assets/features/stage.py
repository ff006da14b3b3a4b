"""The `user_profiles` asset.

1. Each slice of a log is sorted by a hash of the user and tokenised, as a piece that later runs reuse.
2. Each piece names the terms that most of its users hold, or of a sample of them. Their sum gives a shortlist of three
   times `max_features`. In a log with more terms than `max_features`, one near the cut can be missed.
3. Each shard, a span of the hash, gathers its users' days from all pieces and counts the users of the shortlisted
   terms exactly. Those counts choose the features.
4. The same pass counts who has which undated column of `users` filled. See `filling`.

The artifact holds the features and the users. What they did stays in the pieces, which weekly runs share.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from conv_assets.features import pieces, terms
from conv_assets.features.arrays import hashes, integers, texts_of
from conv_assets.features.census import count_holders, list_users
from conv_assets.features.filling import FillingCounts, UndatedTerms, UnevenColumns, count_filling
from conv_assets.features.joins import Joins
from conv_assets.features.profile_days import profile_days
from conv_assets.features.profiles import (
    FEATURES,
    IMPUTATION,
    TERMS,
    ProfileFacts,
    can_hold,
    hold_shards,
    joined_file,
    users_file,
)
from conv_assets.features.shards import Shard, Source, by_day, renumbered
from conv_assets.features.sorted_files import user_hashes
from conv_assets.features.taxonomy import Taxonomy, read_taxonomy
from conv_assets.features.vocabulary import choose_features, history_terms
from conv_assets.features.windows import EVENTS, VIEW
from conv_assets.people import People
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.progress import log, tracked
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.lasting import classify_columns
from conv_assets.roster import read_roster

SHARD_TOKENS = 8_000_000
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


def _build_pieces(scope: Scope, taxonomy: Taxonomy, as_of: int, joins: Joins) -> list[Artifact]:
    activity, ads = (tables.event_slices(scope, name, end=as_of) for name in tables.LOGS)
    builders: list[Callable[[Joins | None], Artifact]] = [
        *(partial(pieces.build_activity, scope, taxonomy, as_of, week) for week in activity),
        partial(pieces.build_demographics, scope, as_of, scope.store.get("users")),
        *(partial(pieces.build_ads, scope, as_of, week) for week in ads),
    ]
    jobs = [partial(build, None) for build in builders]
    if joins.people.has_aliases:
        jobs += [partial(build, joins) for build in builders]
    return list(tracked(scope.engine.map(operator.call, jobs), len(jobs), "Tokenising the logs"))


def _shortlist(scope: Scope, built: list[Artifact]) -> pa.Table:
    """The most widely held terms first, since small numbers take less room in `Packed`."""
    tallies = [each.folder.read_table(pieces.TALLY) for each in built if pieces.TALLY in each.sizes]
    return terms.merge_tallies(tallies, pieces.shortlist_size(scope)).sort_by([("users", "descending")])


@dataclass(frozen=True)
class _Census:
    source: Source
    folder: Folder
    uncounted: np.ndarray
    """The hashes of those who count as no holder of a term: opt-outs, and ids that have joined another profile."""
    joins: Joins
    as_of: int
    window_start: int
    undated: UndatedTerms
    all_campaigns: list[str]
    """Also those that share no data. A column of `users` must not give their converters away either."""

    def _count_filling(self, number: int, shard: Shard) -> FillingCounts:
        (days, ads), campaigns = shard, self.all_campaigns
        if len(campaigns) > len(self.source.campaigns):
            no_terms = np.full((len(campaigns), len(EVENTS)), -1, np.int32)
            ads = replace(self.source, campaigns=campaigns, ad_terms=no_terms).ads(number)
        return count_filling(days, ads, len(campaigns), self.undated, self.uncounted, self.as_of)

    def take(self, number: int) -> tuple[int, np.ndarray, FillingCounts, Shard | None]:
        """Store a shard's users.

        Returns their number, each term's holders, what they have filled in and, if they will be held, its rows.
        """
        events, found = self.source.events(number)
        shard = by_day(events, found), self.source.ads(number)
        users_ever = list_users(shard, events, self.window_start, self.joins)
        has_joined = users_ever["joined_on"].to_numpy() <= self.as_of
        users = users_ever.filter(~has_joined).drop_columns("joined_on")
        self.folder.write_table(users_file(number), users)
        if has_joined.any():
            self.folder.write_table(joined_file(number), users_ever.filter(has_joined))
        holders = count_holders(shard, len(self.source.keys), self.uncounted)
        filling = self._count_filling(number, shard)
        return len(users), holders, filling, shard if can_hold(self.source.shards) else None


def _report_user_columns(scope: Scope, uneven: UnevenColumns) -> tuple[list[str], list[str]]:
    """Log and return the columns of `users` that are imputed, and those whose undated values are not read."""
    imputed, dropped = (
        [uneven.terms.columns[k] for k in found] for found in (uneven.imputed, uneven.dropped)
    )
    columns = classify_columns(scope.store.get("users"), scope.settings.features.lasting_columns)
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


def _write(scope: Scope, taxonomy: Taxonomy, folder: Folder) -> ProfileFacts:
    settings, roster = scope.settings.features, read_roster(scope)
    campaigns = [c for c in roster.campaigns.values() if c.settings(scope.settings.seeds).share_data]
    joins = Joins(People.open(scope))
    built, covered = _build_pieces(scope, taxonomy, roster.as_of, joins), profile_days(scope, roster.as_of)
    shortlist, history = _shortlist(scope, built), history_terms(campaigns)
    keys = np.concatenate([integers(shortlist["key"]), hashes(history)])
    clicks_and_conversions = np.arange(len(shortlist), len(keys), dtype=np.int32).reshape(-1, 2)
    ad_terms = np.insert(clicks_and_conversions, VIEW, -1, axis=1)
    stored = list(map(pieces.Piece, built))
    shards = sum(piece.facts.size for piece in stored) // SHARD_TOKENS + 1
    source = Source(stored, shards, keys, [campaign.id for campaign in campaigns], ad_terms)

    opt_outs = user_hashes(scope.store.get("opt_outs").folder.read_table(tables.ROWS)["user_id"])
    uncounted = np.concatenate([opt_outs, joins.joined_by(roster.as_of)])
    undated = UndatedTerms.of(
        sorted({name for piece in stored for name in piece.facts.undated_columns}),
        pa.concat_arrays([texts_of(shortlist["name"]), history]),
    )
    all_campaigns = [campaign.id for campaign in roster.campaigns.values()]
    census = _Census(
        source, folder, uncounted, joins, roster.as_of, roster.as_of - covered, undated, all_campaigns
    )
    users, holders, rows = 0, np.zeros(len(keys), np.int64), list[Shard]()
    taken = scope.engine.map(census.take, range(shards))
    filling: FillingCounts | None = None
    for own_users, own_holders, own_filling, shard in tracked(taken, shards, "Profile shards"):
        users, holders = users + own_users, holders + own_holders
        filling = filling + own_filling if filling else own_filling
        rows += [shard] if shard else []
    assert filling is not None  # there is at least one shard
    uneven = UnevenColumns.of(undated, filling)
    holders[uneven.barred_terms] = 0
    imputed_columns, unread_columns = _report_user_columns(scope, uneven)

    contacts = scope.store.get("users").folder.read_batches(tables.ROWS, ["phone", "device_id"])
    features, chosen = choose_features(texts_of(shortlist["name"]), campaigns, holders, contacts, settings)
    columns = np.full(len(keys) + 1, -1, np.int32)
    columns[chosen] = np.arange(len(chosen))
    if imputed_columns:
        imputation = uneven.imputation(chosen, keys)
        folder.write_arrays(IMPUTATION, imputation.to_arrays())
        features = imputation.labelled(features)
    folder.write_table(FEATURES, features)
    folder.write_arrays(TERMS, {"keys": keys[chosen], "ad_terms": columns[ad_terms]})
    if rows:  # the next stages would gather them again
        one_by_one = (rows.pop(0) for _ in range(shards))
        hold_shards(folder, scope.engine.local.map(partial(renumbered, columns), one_by_one))
    return ProfileFacts(
        rows=users,
        features=len(features),
        features_by_source={
            each["values"]: each["counts"] for each in features["source"].value_counts().to_pylist()
        },
        shards=shards,
        as_of=roster.as_of,
        profile_days=covered,
        history_days=settings.history_days,
        format_version=2,
        slices=[piece.name for piece in built],
        campaigns=source.campaigns,
        imputed_columns=imputed_columns,
        unread_columns=unread_columns,
        rows_reveal_converters=filling.rows_reveal_converters(),
    )


def build_user_profiles(scope: StageScope) -> Artifact:
    """One profile per person with activity before the as-of day, or with demographics, readable as of any day."""
    taxonomy = read_taxonomy(scope.input, scope.settings.features.taxonomy)
    artifact = scope.build(partial(_write, scope, taxonomy), params=taxonomy.paths)
    scope.store.keep_only(pieces.PREFIX, artifact.slices)
    return artifact
