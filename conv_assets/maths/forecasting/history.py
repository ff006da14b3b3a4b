"""The counts that forecasts are made from. Days are numbered from the first day of the history."""

from dataclasses import dataclass

import numpy as np

WEEK = 7
_BUSY_DAY_ROWS = 10
_OUTAGE_SHARE, _OUTAGE_USUAL_ROWS = 0.25, 100
_EMPTY_DAY_COVERAGE = 0.5
"""An empty day may be a gap in the log, whose conversions are lost, or a closure, which only put them off."""


@dataclass(frozen=True)
class Traffic:
    """What the whole log holds of each day before the as-of day. Every array is (days,).

    Attributes:
        coverage: How much of the day's conversions the log shows, from 0 to 1. See `day_coverage`.
        rows: The rows of activity.
        returning_rows: Those of them whose user was known before that day.
        known_users: The users who are known by the end of the day.
    """

    coverage: np.ndarray
    rows: np.ndarray
    returning_rows: np.ndarray
    known_users: np.ndarray


@dataclass(frozen=True)
class Conversions:
    """Converting users, counted by series, day and notice. Every array is (rows,), and sorted by day.

    A conversion's *notice* is the number of cut-off days, up to its own day, on which a list could have won it: the
    user was known by then, and this was their next conversion. It is 0 for someone who converts on their first visit.
    """

    series: np.ndarray
    day: np.ndarray
    notice: np.ndarray
    users: np.ndarray


@dataclass(frozen=True)
class Series:
    """What is known of each series apart from its conversions. Every array is (series,).

    Attributes:
        start: The day of its first event, which may lie before the history. It is infinite if there is none.
        end: The day after its planned end, or infinity.
        teaches_from: The first cut-off day on which it may be learned from, or infinity. A series that was chosen for
            its sales must not teach on days before those sales.
        is_new: Whether `start` is its real start, and not just that of its log.
        is_common: Whether it is part of the total that shows what moves all series alike, such as a holiday.
        is_sample: Whether it is part of a uniform sample of the series which that total adds up.
        earlier_converters: Those who converted before the history began. None if users may convert again.
    """

    start: np.ndarray
    end: np.ndarray
    teaches_from: np.ndarray
    is_new: np.ndarray
    is_common: np.ndarray
    is_sample: np.ndarray
    earlier_converters: np.ndarray | None = None


@dataclass(frozen=True)
class History:
    """A group of series that learn from each other, over the days before the as-of day."""

    series: Series
    conversions: Conversions
    traffic: Traffic

    @property
    def as_of(self) -> int:
        """The number of the as-of day, which is also the number of days."""
        return len(self.traffic.coverage)

    def converters(self, cutoff: int, end: int) -> np.ndarray:
        """Return, for each series, how many of the users who could be listed on `cutoff` converted before `end`."""
        conversions = self.conversions
        rows = slice(*np.searchsorted(conversions.day, [cutoff, end]))
        could_be_listed = conversions.notice[rows] > conversions.day[rows] - cutoff
        users = conversions.users[rows] * could_be_listed
        return np.bincount(conversions.series[rows], users, minlength=len(self.series.start))


def day_coverage(rows: np.ndarray, log_end: int, is_steady: bool) -> np.ndarray:
    """Return `Traffic.coverage` from a log's rows on each day.

    An empty day is in doubt only if its weekday is often busy. Weekends without trade, and the quiet days of a small
    log, will come again, so they count in full.

    Args:
        rows: (days,).
        log_end: The day on which the log stops.
        is_steady: Whether the log should go on at an even rate, as a shop's does and one of ads need not. Then a day
            with far fewer rows than the weeks on both sides of it is in doubt too.
    """
    coverage = (np.arange(len(rows)) < log_end).astype(float)
    rows = rows[: max(log_end, 0)]
    for day, count in enumerate(rows):
        weekdays = rows[day % WEEK :: WEEK]
        if not count and np.quantile(weekdays, 0.75) >= _BUSY_DAY_ROWS:
            coverage[day] = _EMPTY_DAY_COVERAGE
        elif is_steady and day >= WEEK:
            before = np.median(weekdays[: day // WEEK][-4:])
            usual = min(before, rows[day : day + 4 * WEEK].max())
            if usual >= _OUTAGE_USUAL_ROWS and count < _OUTAGE_SHARE * usual:
                coverage[day] = _EMPTY_DAY_COVERAGE + (1 - _EMPTY_DAY_COVERAGE) * count / usual
    return coverage
