"""What is counted of a shard when profiles are built: who its users are, and how many hold each term."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import Lists, run_offsets
from conv_assets.features.joins import Joins
from conv_assets.features.packed import Packed, next_value
from conv_assets.features.shards import Shard
from conv_assets.features.windows import CONVERSION, Ads, Days
from conv_assets.maths.jit import kernel
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER

KNOWN_WITHOUT_ROWS = "known_without_rows"
"""Stands in for `known_from` where having an undated row of `users` turns out to tell who converts."""


def count_holders(shard: Shard, terms: int, uncounted: np.ndarray) -> np.ndarray:
    """For each of so many terms, the users who hold it and whose hash is not in `uncounted`."""
    (days, ads), holders = shard, np.zeros(terms, np.int64)
    clicks = ads.term >= 0
    for user, held in (
        (days.user, Packed(days.offsets, days.terms)),
        (ads.user[clicks], Packed.of(Lists(np.arange(clicks.sum() + 1), ads.term[clicks]))),
    ):
        runs = run_offsets(user)
        _add_holders(held.offsets[runs], held.units, ~np.isin(user[runs[:-1]], uncounted), holders)
    return holders


def _known_from(days: Days, ads: Ads, starts: np.ndarray, with_undated_rows: bool) -> np.ndarray:
    """The first as-of day on which each user is known to have had a profile.

    A row of `users` makes its user known from their first view or click, and not before its date. Counted from
    the start, undated rows would bring in people who were added only because they later converted.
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
    _, ours, theirs = np.intersect1d(days.user[starts], exposed, assume_unique=True, return_indices=True)
    known[ours] = np.minimum(known[ours], np.maximum(described[ours], first_exposures[theirs]))
    return known


def list_users(shard: Shard, events: pa.Table, window_start: int, joins: Joins) -> pa.Table:
    """Return the rows of `Profiles.users_ever`. The ids are taken from the shard's `Source.events`."""
    (days, ads), named = shard, events.filter(pc.is_valid(events["user_id"]))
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
    seen_by = np.full(len(holders), -1, np.int32)
    for user in range(len(counted)):
        at, end = np.uint64(offsets[user]), np.uint64(offsets[user + 1])
        while counted[user] and at < end:
            term, at = next_value(units, at)
            holders[term] += seen_by[term] != user
            seen_by[term] = user
