"""Lists the users of a shard and counts the users of each term, while the profiles are being built."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import Lists, run_offsets
from conv_assets.features.joins import AliasJoins
from conv_assets.features.packed import Packed, next_value
from conv_assets.features.shards import Shard
from conv_assets.features.windows import CONVERSION, Ads, Days
from conv_assets.maths.jit import kernel
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER

KNOWN_WITHOUT_ROWS = "known_without_rows"
"""Stands in for `known_from` where having an undated row of `users` turns out to tell who converts."""


def count_holders(shard: Shard, terms: int, uncounted: np.ndarray) -> np.ndarray:
    """Return, for each of the `terms` term numbers, how many of the shard's users have that term.

    Users whose hash is in `uncounted` are left out.
    """
    days, ads = shard
    has_term = ads.term >= 0
    activity_terms = Packed(days.offsets, days.terms)
    ad_terms = Packed.of(Lists(np.arange(has_term.sum() + 1), ads.term[has_term]))
    holders = np.zeros(terms, np.int64)
    for users, row_terms in ((days.user, activity_terms), (ads.user[has_term], ad_terms)):
        runs = run_offsets(users)
        is_counted = ~np.isin(users[runs[:-1]], uncounted)
        _add_holders(row_terms.offsets[runs], row_terms.units, is_counted, holders)
    return holders


def _known_from(days: Days, ads: Ads, starts: np.ndarray, with_undated_rows: bool) -> np.ndarray:
    """Return the first as-of day on which each user is known to have had a profile.

    A row of `users` makes its user known from their first view or click, and not before its date. Counted from the
    start, undated rows would bring in people who were added only because they later converted.
    """
    is_demographic = days.day == ALWAYS
    known = np.minimum.reduceat(
        np.where(is_demographic, NEVER, np.maximum(days.day + 1, days.counts_from)), starts
    )
    is_trusted = is_demographic if with_undated_rows else is_demographic & (days.counts_from != ALWAYS)
    described = np.minimum.reduceat(np.where(is_trusted, days.counts_from, NEVER), starts)

    is_shown = ads.event != CONVERSION
    exposure_days = np.maximum(ads.day, ads.counts_from)[is_shown]
    exposure_starts = run_offsets(ads.user[is_shown])[:-1]
    first_exposures = np.minimum.reduceat(exposure_days, exposure_starts)
    exposed = ads.user[is_shown][exposure_starts]
    _, in_days, in_exposed = np.intersect1d(
        days.user[starts], exposed, assume_unique=True, return_indices=True
    )
    known[in_days] = np.minimum(known[in_days], np.maximum(described[in_days], first_exposures[in_exposed]))
    return known


def list_users(shard: Shard, events: pa.Table, window_start: int, joins: AliasJoins) -> pa.Table:
    """Return the rows of `Profiles.users_ever`. The ids are taken from the shard's `PieceReader.events`."""
    days, ads = shard
    named = events.filter(pc.is_valid(events["user_id"]))
    starts = run_offsets(days.user)[:-1]
    first_day = np.minimum.reduceat(np.where(days.day == ALWAYS, NEVER, days.day), starts)
    day_starts = run_offsets(days.user, days.day)[:-1]
    daily = np.add.reduceat(np.where(days.day >= window_start, days.events, 0).astype(np.int64), day_starts)
    first_of_user = np.searchsorted(day_starts, starts)
    users = {
        "user_id": named["user_id"].take(np.unique(named["user"].to_numpy(), return_index=True)[1]),
        "first_day": np.where(first_day == NEVER, ALWAYS, first_day),
        "known_from": _known_from(days, ads, starts, with_undated_rows=True),
        KNOWN_WITHOUT_ROWS: _known_from(days, ads, starts, with_undated_rows=False),
        "events": np.add.reduceat(daily, first_of_user),
        "busiest_day_events": np.maximum.reduceat(daily, first_of_user),
        "joined_on": joins.joined_on(days.user[starts]),
    }
    return pa.table(users).sort_by("user_id")


@kernel
def _add_holders(offsets: np.ndarray, units: np.ndarray, counted: np.ndarray, holders: np.ndarray) -> None:
    """Add 1 to `holders` for each distinct term in the packed list of each counted user."""
    last_seen_by = np.full(len(holders), -1, np.int32)
    for user in range(len(counted)):
        at, end = np.uint64(offsets[user]), np.uint64(offsets[user + 1])
        while counted[user] and at < end:
            term, at = next_value(units, at)
            holders[term] += last_seen_by[term] != user
            last_seen_by[term] = user
