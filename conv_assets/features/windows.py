"""Computes profiles as of any day from a shard's activity and ad events. It takes arrays and reads no files."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from conv_assets.features.arrays import truncate
from conv_assets.features.packed import next_value
from conv_assets.features.snapshot import SUMMARY, Snapshot
from conv_assets.maths.jit import kernel
from conv_assets.people.graph import ALWAYS

EVENTS = ("view", "click", "conversion")
VIEW, CLICK, CONVERSION = range(3)
_WEEK, _MONTH, _QUARTER = 7, 28, 91
_SUMMARY_LINE = np.dtype([(name, np.float32) for name in SUMMARY])
_FIRST_DAY, _END_DAY, _FIRST_AD, _END_AD = range(4)
"""The columns of `bounds`: where each user's rows of `Days` and of `Ads` begin and end."""
trailing_zeros: Any = numbers.trailing_zeros


class Days(NamedTuple):
    """Each user's active days, sorted by user and day. A term is listed once for each event that has it.

    A day has several rows if some of its events came under an id that was linked to the user only later. Demographics
    are rows of the day `ALWAYS`.
    """

    user: np.ndarray
    """The hash of the user's id."""
    day: np.ndarray
    events: np.ndarray
    spend: np.ndarray
    offsets: np.ndarray
    terms: np.ndarray
    """Together with `offsets`, each row's terms in the encoding of `Packed`."""
    counts_from: np.ndarray
    """The first cut-off day on which the row is known to be this user's, or `ALWAYS`."""
    counts_until: np.ndarray
    """The first cut-off day on which a later row of `users` has replaced it, or `NEVER`."""


class Ads(NamedTuple):
    """One row per ad event, sorted by user and day.

    `event` is a position in `EVENTS`, and `campaign` one among the campaigns that share their data. `term` is -1 if
    the event gives no term. `user` and `counts_from` are as in `Days`.
    """

    user: np.ndarray
    day: np.ndarray
    event: np.ndarray
    campaign: np.ndarray
    term: np.ndarray
    counts_from: np.ndarray


def snapshot(
    days: Days,
    ads: Ads,
    width: int,
    users: np.ndarray,
    until: np.ndarray,
    profile_days: int,
    history_days: int,
) -> Snapshot:
    """Compute one profile for each pair of a user and a cut-off day.

    Args:
        days: The activity and demographics. Their terms must be numbered as the features are.
        ads: The ad events, numbered likewise.
        width: The number of features.
        users: The hash of each row's user.
        until: Each row's cut-off day. Only events before it count.
        profile_days: How many days of activity a profile covers.
        history_days: How many days of ad events it covers.
    """
    order = np.argsort(users)
    bounds = np.empty((len(users), 4), np.int64)
    _find_rows(days.user, users, order, bounds, _FIRST_DAY)
    _find_rows(ads.user, users, order, bounds, _FIRST_AD)

    capacity = _most_cells(days, bounds, until, profile_days, width)
    offsets = np.zeros(len(users) + 1, np.int64)
    indices = np.empty(capacity, np.int32)
    counts = np.empty(capacity, np.float32)
    ages = np.empty(capacity, np.float32)
    _count(days, ads, width, bounds, until, profile_days, history_days, offsets, indices, counts, ages)

    summary = np.zeros((len(users), len(SUMMARY)), np.float32)
    last_seen_by = np.full(ads.campaign.max(initial=0) + 1, -1)
    records = summary.view(_SUMMARY_LINE)[:, 0]
    _summarise(days, ads, last_seen_by, bounds, until, profile_days, history_days, records)
    return Snapshot.from_arrays(
        {
            "indptr": offsets,
            "indices": truncate(indices, offsets[-1]),
            "data": truncate(counts, offsets[-1]),
            "ages": truncate(ages, offsets[-1]),
            "summary": summary,
            "width": np.array(width),
        }
    )


@kernel
def _find_rows(
    rows: np.ndarray, users: np.ndarray, order: np.ndarray, bounds: np.ndarray, column: int
) -> None:
    """Write to `bounds[:, column]` where each user begins in the sorted hashes `rows`, and to the next column where
    they end.

    Users are visited in ascending `order`, so each search gallops on from the last one.
    """
    first = 0
    for profile in order:
        reach = 16
        while first + reach < len(rows) and rows[first + reach] < users[profile]:
            first, reach = first + reach, 2 * reach
        end = first = first + np.searchsorted(rows[first : first + reach], users[profile])
        while end < len(rows) and rows[end] == users[profile]:
            end += 1
        bounds[profile, column], bounds[profile, column + 1] = first, end


@kernel
def _most_cells(days: Days, bounds: np.ndarray, until: np.ndarray, window: int, width: int) -> int:
    """Return an upper bound on the number of cells that the profiles will store."""
    total = 0
    for profile in range(len(until)):
        size = bounds[profile, _END_AD] - bounds[profile, _FIRST_AD]
        for row in range(bounds[profile, _FIRST_DAY], bounds[profile, _END_DAY]):
            is_in_window = days.day[row] == ALWAYS or 0 < until[profile] - days.day[row] <= window
            if is_in_window and days.counts_from[row] <= until[profile] < days.counts_until[row]:
                size += days.offsets[row + 1] - days.offsets[row]
        total += min(size, width)
    return total


@kernel
def _count(
    days: Days,
    ads: Ads,
    width: int,
    bounds: np.ndarray,
    until: np.ndarray,
    window: int,
    history: int,
    offsets: np.ndarray,
    indices: np.ndarray,
    counts: np.ndarray,
    ages: np.ndarray,
) -> None:
    """Fill `offsets`, `indices` and `counts`, the arrays of a CSR matrix, and `ages` beside the counts."""
    cells = np.zeros((width, 2), np.float32)  # the current profile's count and age of each feature
    size, terms = 0, days.terms
    # A two-level bitmap of the features in `cells` yields them in order without a sort. `fine` has a bit for each
    # feature, and `coarse` a bit for each word of `fine`.
    fine, coarse = np.zeros(width // 64 + 1, np.int64), np.zeros(width // 4096 + 1, np.int64)

    def add(column: np.int64, age: int) -> None:
        cells[np.uint64(column), 0] += 1
        cells[np.uint64(column), 1] = age
        fine[np.uint64(column >> 6)] |= 1 << (column & 63)
        coarse[np.uint64(column >> 12)] |= 1 << ((column >> 6) & 63)

    for profile in range(len(until)):
        for row in range(bounds[profile, _FIRST_DAY], bounds[profile, _END_DAY]):
            age = 1 if days.day[row] == ALWAYS else until[profile] - days.day[row]
            if 0 < age <= window and days.counts_from[row] <= until[profile] < days.counts_until[row]:
                at, end = np.uint64(days.offsets[row]), np.uint64(days.offsets[row + 1])
                while at < end:
                    term, at = next_value(terms, at)
                    add(np.int64(term), age)
        for row in range(bounds[profile, _FIRST_AD], bounds[profile, _END_AD]):
            if (
                ads.term[row] >= 0
                and 0 < until[profile] - ads.day[row] <= history
                and ads.counts_from[row] <= until[profile]
            ):
                add(np.int64(ads.term[row]), until[profile] - ads.day[row])
        for block in range(len(coarse)):
            while coarse[block]:
                word = 64 * block + trailing_zeros(coarse[block])
                coarse[block] &= coarse[block] - 1
                bits, fine[word] = fine[word], 0
                while bits:
                    column = 64 * word + trailing_zeros(bits)
                    bits &= bits - 1
                    indices[size], counts[size], ages[size] = column, cells[column, 0], cells[column, 1]
                    cells[column, 0] = 0
                    size += 1
        offsets[profile + 1] = size


@kernel
def _summarise(
    days: Days,
    ads: Ads,
    last_seen_by: np.ndarray,
    bounds: np.ndarray,
    until: np.ndarray,
    window: int,
    history: int,
    records: np.ndarray,
) -> None:
    """Fill one record of `SUMMARY` for each profile. `last_seen_by` is working space, with -1 for each campaign."""
    for profile in range(len(until)):
        record, cutoff = records[profile], until[profile]
        record.days_since_active = record.days_since_conversion = history
        last_counted_day = ALWAYS
        for row in range(bounds[profile, _FIRST_DAY], bounds[profile, _END_DAY]):
            age, events = cutoff - days.day[row], days.events[row]
            if age <= 0 or days.day[row] == ALWAYS or days.counts_from[row] > cutoff:
                continue
            record.days_since_active = min(age, history)
            record.days_known = max(record.days_known, record.days_since_active)
            new_days = 0 if days.day[row] == last_counted_day else 1
            last_counted_day = days.day[row]
            if age <= window:
                record.events += events
                record.active_days += new_days
            if age <= min(_WEEK, window):
                record.events_last_week += events
            if age <= _WEEK:
                record.active_days_last_week += new_days
            if age <= _MONTH:
                record.events_last_month += events
                record.active_days_last_month += new_days
            if age <= _QUARTER:
                record.active_days_last_quarter += new_days
                record.spend_last_quarter += days.spend[row]
            if age <= history:
                record.events_ever += events
                record.active_days_ever += new_days
                record.spend_ever += days.spend[row]
        for row in range(bounds[profile, _FIRST_AD], bounds[profile, _END_AD]):
            age, event, campaign = cutoff - ads.day[row], ads.event[row], ads.campaign[row]
            if not 0 < age <= history or ads.counts_from[row] > cutoff:
                continue
            if event == CONVERSION:
                record.conversions += 1
                record.days_since_conversion = age
                if age <= _MONTH:
                    record.conversions_last_month += 1
                continue
            if event == VIEW:
                record.ad_views += 1
            else:
                record.ad_clicks += 1
            if last_seen_by[campaign] != profile:
                last_seen_by[campaign] = profile
                record.campaigns_seen += 1
