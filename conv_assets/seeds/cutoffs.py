"""Draws examples on cut-off days. Each asks of an earlier day what an audience asks of the as-of day.

An example is a user who was known on a cut-off day and could have been listed. Its label says whether they converted
before the next cut-off. The days do not depend on the user, so no date can tell the classes apart.

Converters are compared with non-converters of the same *stratum*: the same period, and the same exposure to the
campaign's ads. Being shown an ad therefore never passes for wanting the product, and a conversion with no ad before
it still teaches who buys.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.seeds.candidates import Candidates

WEEK = 7
UNREACHED, REACHED_BEFORE, REACHED = range(3)
"""A user's exposure to the campaign's ads: none; only before the period, with the attribution window still open; or
during the period.
"""
_FEWEST_WEEKS = 4
TRAINING_NEGATIVES, _TEST_NEGATIVES = 6, 25
"""Non-converters drawn for each converter. The lift of a narrow audience needs more of them than a fit does."""
_FEWEST_NEGATIVES, _PLENTY_NEGATIVES = 2500, 5000
_ALWAYS_WEEKS, _ENOUGH_CONVERTERS = 12, 300
PERIOD_COLUMNS = ["day", "end", "days", "users", "converters"]


@dataclass(frozen=True)
class Calendar:
    """The days of a run, as numbers since 1970."""

    as_of: int
    logs_begin: int
    """The first day with both activity before it and ad events from it on."""
    logs_end: int
    """The day after the last ad event, if that is before the as-of day."""

    def first(self, window_days: int) -> int:
        """Return the first day of a training window of this length that the logs cover."""
        return max(self.logs_begin, self.as_of - window_days)

    def test_day(self, settings: SeedSettings) -> int | None:
        """Return the weekly cut-off on which the models are tested as if it were the as-of day.

        It lies one horizon back, but leaves about half of the weeks to learn from. It is None if there are too few
        weeks.
        """
        weeks = (self.as_of - self.first(settings.training_days)) // WEEK
        back = min(-(-settings.horizon_days // WEEK), (weeks + 1) // 2)
        return self.as_of - WEEK * back if weeks >= _FEWEST_WEEKS else None

    def periods(self, window_days: int, start: int) -> list[tuple[int, int]]:
        """Return each period's cut-off day and its end, oldest first.

        Cut-offs are weekly back from the as-of day. The first is the window's first day or the campaign's `start`,
        whichever is later.
        """
        first = max(self.first(window_days), start)
        return list(pairwise([first, *range(self.as_of, first, -WEEK)[::-1]]))


@dataclass(frozen=True)
class CampaignLog:
    """One campaign's events before the as-of day, by candidate and day.

    A conversion is listed for every candidate of its person, since a label may use links that became known later.
    """

    id: str
    start: int
    """The day of its first event of any kind."""
    converter: np.ndarray
    converted_on: np.ndarray
    """For each conversion: the candidate's position, and the day."""
    under_way: np.ndarray
    """For each conversion: whether it came so soon after midnight that its checkout may have begun before."""
    known_from: np.ndarray
    known_until: np.ndarray
    """For each conversion: from which cut-off day, and up to which, it was known to be this candidate's."""
    exposed: np.ndarray
    exposed_on: np.ndarray
    """For each day with a view or click: the candidate's position, and the day."""
    exposed_until: np.ndarray
    """For each view or click: the last day of its attribution window."""

    def converters(self, first: int, end: int) -> np.ndarray:
        """Return the candidate of each conversion on the days `first <= day < end`."""
        return self.converter[(first <= self.converted_on) & (self.converted_on < end)]

    def earlier_converters(self, day: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates known on this day to have converted, latest first, and the days since each last did."""
        before = np.flatnonzero(
            (self.converted_on < day) & (self.known_from <= day) & (day < self.known_until)
        )
        before = before[np.lexsort([self.converter[before], -self.converted_on[before]])]
        before = before[np.sort(np.unique(self.converter[before], return_index=True)[1])]
        return self.converter[before], day - self.converted_on[before]


@dataclass(frozen=True)
class Examples:
    """Labelled examples of one campaign, without their profiles."""

    rows: pd.DataFrame
    """The columns are `user_id, person_id, day, label, known_day, reached, period`. See `SeedSet.examples`."""
    all_negatives: float
    """The number of non-converters before sampling."""
    waiting_days: float = 0.0
    """For the paper's examples, how long before the log's end an exposure must lie to be labelled."""

    def since(self, day: int) -> "Examples":
        """Return the examples from this day on."""
        kept, negative = self.rows["day"] >= day, ~self.rows["label"]
        share = (kept & negative).sum() / max(negative.sum(), 1)
        return replace(self, rows=self.rows[kept], all_negatives=share * self.all_negatives)


def _classes(
    candidates: Candidates, log: CampaignLog, day: int, end: int, repeat: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks over the candidates of the period's converters and of its non-converters."""
    eligible = candidates.known_on(day)
    # Whoever was in the middle of converting is left out, unless an ad of that same day may have begun it.
    under_way = log.converter[(log.converted_on == day) & log.under_way]
    eligible[np.setdiff1d(under_way, log.exposed[log.exposed_on == day])] = False
    if not repeat:
        eligible[log.converter[log.converted_on < day]] = False
    converted = candidates.marked(log.converters(day, end))
    return eligible & converted, eligible & ~converted


def count_periods(
    candidates: Candidates, log: CampaignLog, logs_end: int, repeat: bool, periods: list[tuple[int, int]]
) -> pd.DataFrame:
    """Count the users and converters of each period.

    Args:
        candidates: The users whom the log's positions refer to.
        log: The campaign's events.
        logs_end: The day after the last ad event.
        repeat: Whether earlier converters may be listed again.
        periods: Each period's cut-off day and its end.

    Returns:
        For each period its cut-off `day` and `end`, the `days` of it that the log covers, the `users` who could have
        been listed, and the `converters` among them.
    """
    sizes = [[mask.sum() for mask in _classes(candidates, log, day, end, repeat)] for day, end in periods]
    days, ends = np.array(periods, int).reshape(-1, 2).T
    converters, others = np.array(sizes, int).reshape(-1, 2).T
    users = converters + others + candidates.left_out(days)
    observed = np.clip(np.minimum(ends, logs_end) - days, 0, None)
    return pd.DataFrame(np.column_stack([days, ends, observed, users, converters]), columns=PERIOD_COLUMNS)


def enough_periods(periods: pd.DataFrame, settings: SeedSettings) -> pd.DataFrame:
    """Return the rows of `count_periods` to train on.

    Unless the window is set, an older week is kept only if the weeks after it have too few converters.
    """
    if settings.window_is_set:
        return periods
    later_converters = periods["converters"].sum() - periods["converters"].cumsum()
    recent = np.arange(len(periods))[::-1] < max(_ALWAYS_WEEKS, 2 * settings.horizon_days // WEEK + 1)
    return periods[recent | (later_converters < _ENOUGH_CONVERTERS)]


def later_negatives(converters: int) -> float:
    """Return how many non-converters to draw for each of a test's converters.

    With plenty of converters, more non-converters would hardly narrow an interval.
    """
    return float(np.clip(_PLENTY_NEGATIVES / max(converters, 1), TRAINING_NEGATIVES, _TEST_NEGATIVES))


def _negatives(converters: int, ratio: float, settings: SeedSettings) -> int:
    return min(max(round(ratio * converters), _FEWEST_NEGATIVES), settings.max_negatives)


def rough_size(log: CampaignLog, settings: SeedSettings, as_of: int) -> int:
    """Estimate how many training and test examples the campaign will have."""
    weekly, later = (
        len(log.converters(as_of - days, as_of)) for days in (_ALWAYS_WEEKS * WEEK, settings.horizon_days)
    )
    ratios = (weekly, TRAINING_NEGATIVES), (later, later_negatives(later))
    return sum(count + _negatives(count, ratio, settings) for count, ratio in ratios)


def draw_examples(
    candidates: Candidates, log: CampaignLog, settings: SeedSettings, periods: pd.DataFrame, ratio: float
) -> Examples:
    """Take every converter of these periods, and sample non-converters for each stratum in proportion.

    Args:
        candidates: The users whom the log's positions refer to.
        log: The campaign's events.
        settings: The campaign's settings.
        periods: Rows of `count_periods`.
        ratio: The non-converters to draw for each converter, within a lower limit and `max_negatives`.
    """
    converters = periods["converters"].sum()
    wanted = _negatives(converters, ratio, settings)
    strata: list[np.ndarray] = []
    for day, end in periods[["day", "end"]].to_numpy()[periods["converters"].to_numpy() > 0]:
        positive, negative = _classes(candidates, log, day, end, settings.repeat)
        reach = np.full(len(positive), UNREACHED, np.int8)
        reach[log.exposed[(log.exposed_on < day) & (log.exposed_until >= day)]] = REACHED_BEFORE
        reach[log.exposed[(log.exposed_on >= day) & (log.exposed_on < end)]] = REACHED
        for was_reached in np.unique(reach[positive]):
            in_stratum = reach == was_reached
            count = wanted * (positive & in_stratum).sum() // converters
            share = candidates.share if was_reached == UNREACHED else candidates.share_reached_by(log.id)
            drawn = candidates.sample(negative & in_stratum, count, f"{log.id} {day} {end}", share)
            users = np.concatenate([np.flatnonzero(positive & in_stratum), drawn])
            columns = users, positive[users], day, end - 1, was_reached, len(strata)
            strata.append(np.array(np.broadcast_arrays(*columns)))
    positions, labels, days, known_days, reached, numbers = np.hstack([np.zeros((6, 0), int), *strata])
    rows = {
        "user_id": candidates.ids.array.take(positions),
        "person_id": candidates.person_ids.array.take(positions),
        "label": labels > 0,
        "day": days,
        "known_day": known_days,
        "reached": reached,
        "period": numbers,
    }
    return Examples(pd.DataFrame(rows, copy=False), periods["users"].sum() - converters)
