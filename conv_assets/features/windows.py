"""From a shard's days and ad events to profiles as of any day. Arrays in, arrays out."""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe import numbers

from conv_assets.features.arrays import cut_to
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
    """Each user's active days, in order of user and day. A term is listed once for each event that holds it.

    A day has several rows if some of its events came under an id that was linked to the user only later.
    """

    user: np.ndarray
    day: np.ndarray
    events: np.ndarray
    spend: np.ndarray
    offsets: np.ndarray
    terms: np.ndarray
    """With `offsets`, as `Packed` holds them."""
    counts_from: np.ndarray
    """The first cut-off day on which the row is known to be this user's, or `ALWAYS`."""
    counts_until: np.ndarray
    """The first cut-off day on which a later row of `users` has replaced it, or `NEVER`."""


class Ads(NamedTuple):
    """One row per ad event, in order of user and day. `term` is -1 if it gives none."""

    user: np.ndarray
    day: np.ndarray
    event: np.ndarray
    campaign: np.ndarray
    term: np.ndarray
    counts_from: np.ndarray


def snapshot(
    days: Days, ads: Ads, width: int, users: np.ndarray, until: np.ndarray, lengths: tuple[int, int]
) -> Snapshot:
    """Terms are the `width` features. `lengths` are the profile's and the history's days."""
    order, bounds = np.argsort(users), np.empty((len(users), 4), np.int64)
    _find_rows(days.user, users, order, bounds, _FIRST_DAY)
    _find_rows(ads.user, users, order, bounds, _FIRST_AD)
    offsets, room = np.zeros(len(users) + 1, np.int64), _room(days, bounds, until, lengths[0], width)
    cells = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.float32)
    _count(days, ads, width, bounds, until, *lengths, offsets, *cells)
    arrays = {
        name: cut_to(cell, offsets[-1]) for name, cell in zip(("indices", "data", "ages"), cells, strict=True)
    }
    summary = np.zeros((len(users), len(SUMMARY)), np.float32)
    lines = summary.view(_SUMMARY_LINE)[:, 0]
    _summarise(days, ads, np.full(ads.campaign.max(initial=0) + 1, -1), bounds, until, *lengths, lines)
    return Snapshot.from_arrays(arrays | {"indptr": offsets, "summary": summary, "width": np.array(width)})


@kernel
def _find_rows(
    rows: np.ndarray, users: np.ndarray, order: np.ndarray, bounds: np.ndarray, column: int
) -> None:
    """Where each user's `rows` begin, and in the next column where they end. Each search sets out from the last."""
    first = 0
    for k in order:
        reach = 16
        while first + reach < len(rows) and rows[first + reach] < users[k]:
            first, reach = first + reach, 2 * reach
        end = first = first + np.searchsorted(rows[first : first + reach], users[k])
        while end < len(rows) and rows[end] == users[k]:
            end += 1
        bounds[k, column], bounds[k, column + 1] = first, end


@kernel
def _room(days: Days, bounds: np.ndarray, until: np.ndarray, window: int, width: int) -> int:
    """No fewer than the values that the profiles will hold."""
    total = 0
    for k in range(len(until)):
        size = bounds[k, _END_AD] - bounds[k, _FIRST_AD]
        for row in range(bounds[k, _FIRST_DAY], bounds[k, _END_DAY]):
            is_in_window = days.day[row] == ALWAYS or 0 < until[k] - days.day[row] <= window
            if is_in_window and days.counts_from[row] <= until[k] < days.counts_until[row]:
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
    # A bit for each column held, and a bit for each word of those bits, give the columns back in order.
    cells, size, terms = np.zeros((width, 2), np.float32), 0, days.terms
    fine, coarse = np.zeros(width // 64 + 1, np.int64), np.zeros(width // 4096 + 1, np.int64)

    def hold(column: np.int64, age: int) -> None:
        cells[np.uint64(column), 0] += 1
        cells[np.uint64(column), 1] = age
        fine[np.uint64(column >> 6)] |= 1 << (column & 63)
        coarse[np.uint64(column >> 12)] |= 1 << ((column >> 6) & 63)

    for k in range(len(until)):
        for row in range(bounds[k, _FIRST_DAY], bounds[k, _END_DAY]):
            age = 1 if days.day[row] == ALWAYS else until[k] - days.day[row]
            if 0 < age <= window and days.counts_from[row] <= until[k] < days.counts_until[row]:
                at, end = np.uint64(days.offsets[row]), np.uint64(days.offsets[row + 1])
                while at < end:
                    term, at = next_value(terms, at)
                    hold(np.int64(term), age)
        for row in range(bounds[k, _FIRST_AD], bounds[k, _END_AD]):
            if (
                ads.term[row] >= 0
                and 0 < until[k] - ads.day[row] <= history
                and ads.counts_from[row] <= until[k]
            ):
                hold(np.int64(ads.term[row]), until[k] - ads.day[row])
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
        offsets[k + 1] = size


@kernel
def _summarise(
    days: Days,
    ads: Ads,
    seen_by: np.ndarray,
    bounds: np.ndarray,
    until: np.ndarray,
    window: int,
    history: int,
    lines: np.ndarray,
) -> None:
    """Fills one record of `SUMMARY` for each user."""
    for k in range(len(until)):
        line = lines[k]
        line.days_since_active = line.days_since_conversion = history
        last_counted_day = ALWAYS
        for row in range(bounds[k, _FIRST_DAY], bounds[k, _END_DAY]):
            age, events = until[k] - days.day[row], days.events[row]
            if age > 0 and days.day[row] != ALWAYS and days.counts_from[row] <= until[k]:
                line.days_since_active = min(age, history)
                line.days_known = max(line.days_known, line.days_since_active)
                line.events += events * (age <= window)
                line.events_last_week += events * (age <= min(_WEEK, window))
                line.events_last_month += events * (age <= _MONTH)
                line.events_ever += events * (age <= history)
                if days.day[row] != last_counted_day:
                    last_counted_day = days.day[row]
                    line.active_days += age <= window
                    line.active_days_last_week += age <= _WEEK
                    line.active_days_last_month += age <= _MONTH
                    line.active_days_last_quarter += age <= _QUARTER
                    line.active_days_ever += age <= history
                line.spend_last_quarter += days.spend[row] * (age <= _QUARTER)
                line.spend_ever += days.spend[row] * (age <= history)
        for row in range(bounds[k, _FIRST_AD], bounds[k, _END_AD]):
            age, event, campaign = until[k] - ads.day[row], ads.event[row], ads.campaign[row]
            if 0 < age <= history and ads.counts_from[row] <= until[k]:
                line.ad_views += event == VIEW
                line.ad_clicks += event == CLICK
                if event == CONVERSION:
                    line.conversions += 1
                    line.conversions_last_month += age <= _MONTH
                    line.days_since_conversion = age
                elif seen_by[campaign] != k:
                    seen_by[campaign] = k
                    line.campaigns_seen += 1
