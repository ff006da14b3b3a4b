"""What is counted of a shard when profiles are built: who its users are, and how many hold each term."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import Lists, offsets_of, run_offsets
from conv_assets.features.packed import Packed, next_value
from conv_assets.features.shards import Shard
from conv_assets.features.windows import ALWAYS, CONVERSION, Ads, Days
from conv_assets.maths.jit import kernel


def count_holders(shard: Shard, terms: int, opt_outs: np.ndarray) -> np.ndarray:
    """For each of so many terms, the users who hold it and whose hash is not in `opt_outs`."""
    (days, ads), holders = shard, np.zeros(terms, np.int64)
    clicks = ads.term >= 0
    for user, held in (
        (days.user, Packed(days.offsets, days.terms)),
        (ads.user[clicks], Packed.of(Lists(np.arange(clicks.sum() + 1), ads.term[clicks]))),
    ):
        runs = run_offsets(user)
        _add_holders(held.offsets[runs], held.units, ~np.isin(user[runs[:-1]], opt_outs), holders)
    return holders


def _known_from(days: Days, ads: Ads, starts: np.ndarray, first_day: np.ndarray) -> np.ndarray:
    """The first as-of day on which each user is known to have had a profile.

    Demographics bear no date, so they count from the user's first view or click. Counted from the start, they
    would bring in people who were added to `users` only because they later converted.
    """
    known = np.where(first_day == ALWAYS, -ALWAYS, first_day + 1)
    shown = ads.event != CONVERSION
    exposed, firsts = np.unique(ads.user[shown], return_index=True)
    _, ours, theirs = np.intersect1d(days.user[starts], exposed, assume_unique=True, return_indices=True)
    described = days.day[starts[ours]] == ALWAYS
    np.minimum.at(known, ours[described], ads.day[shown][firsts[theirs[described]]])
    return known


def list_users(shard: Shard, events: pa.Table, window_start: int) -> pa.Table:
    """The rows of `Profiles.users`. The ids are taken from the shard's `Source.events`."""
    (days, ads), named = shard, events.filter(pc.is_valid(events["user_id"]))
    runs = run_offsets(days.user)
    starts = runs[:-1]
    recent = np.where(days.day >= window_start, days.events, 0).astype(np.int64)
    first_active = np.minimum(starts + (days.day[starts] == ALWAYS), runs[1:] - 1)
    users = {
        "user_id": named["user_id"].take(np.unique(named["user"].to_numpy(), return_index=True)[1]),
        "first_day": days.day[first_active],
        "known_from": _known_from(days, ads, starts, days.day[first_active]),
        "events": np.diff(offsets_of(recent)[runs]),
        "busiest_day_events": np.maximum.reduceat(recent, starts),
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
