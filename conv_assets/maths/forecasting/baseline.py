"""The baseline forecast, which extends each series' recent rate, and the features from which its misses are learned.

A *series* is the conversions of one campaign, item or category over time. A converter is *listable* on a cut-off day if
a list drawn on that day could have held them. A conversion's *notice* is the number of days before it on which its user
was listable. The *common total* adds up the series of a whole shop or network, and shows what moves them all alike.

Of the cut-off days whose horizon holds a conversion, it counts for min(notice, horizon). Weighing each conversion by
that over the horizon therefore gives a daily rate whose sum over a horizon is the expected number of listable
converters. That holds for first and repeat conversions alike, and can use the latest days, whose own horizon has not
ended.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conv_assets.maths.forecasting.history import WEEK, History

HALF_LIVES_WEEKS = (1, 2, 4, 8)
"""The half-lives with which the common total's recent rate is taken. Earlier forecasts decide how much each counts."""
OWN_HALF_LIFE_INDEX = 1
"""The position, in `HALF_LIVES_WEEKS`, of the half-life with which each series' own rate is taken."""
_WINDOWS_WEEKS = (1, 2, 4, 8, 26)
FEATURES = len(_WINDOWS_WEEKS) + 5
"""The columns of `Baseline._features`: a momentum for each window, and five more."""
# The priors are numbers of imagined conversions, which steady the ratios of thin series.
_PRIOR_CONVERSIONS = 0.3
_PRIOR_FOR_LISTABLE_SHARE = 50
_PRIOR_FOR_COMMON_INDEX = 10
_GROWTH_ELASTICITY = 0.5
"""Users who become known late are the less active ones, so converters grow more slowly than known users."""
_DEPLETION_EXPONENT = 2
"""The keenest convert first. If rates are spread exponentially over users, conversions go with the square of the share
that has not converted."""
_TINY = 1e-9


def volatility_of(features: np.ndarray) -> np.ndarray:
    """Return how far each series' recent weeks swung, as a share of their mean. It tends to 1 for an empty one."""
    return np.sqrt(np.expm1(features[:, -1]))


@dataclass(frozen=True)
class Baseline:
    """Baselines for one horizon, on cut-off days that lie whole weeks before the as-of day.

    Weeks are numbered so that the last one ends on the as-of day. No baseline or feature reads its cut-off day or a
    later one.
    """

    history: History
    horizon_days: int

    @cached_property
    def _week_of_day(self) -> np.ndarray:
        as_of = self.history.as_of
        return (np.arange(as_of) + -as_of % WEEK) // WEEK

    def _weeks_before(self, cutoff: int) -> int:
        return -(-cutoff // WEEK)

    def _by_week(self, daily: np.ndarray) -> np.ndarray:
        return np.bincount(self._week_of_day, daily)

    def _by_series_and_week(self, values: np.ndarray) -> np.ndarray:
        conversions = self.history.conversions
        shape = len(self.history.series.start), self._weeks_before(self.history.as_of)
        cells = conversions.series.astype(np.int64) * shape[1] + self._week_of_day[conversions.day]
        return np.bincount(cells, values, minlength=shape[0] * shape[1]).reshape(shape)

    @cached_property
    def _conversions(self) -> np.ndarray:
        """(series, weeks). All conversions, listable or not."""
        return self._by_series_and_week(self.history.conversions.users)

    @cached_property
    def _notice(self) -> np.ndarray:
        """Each row's notice, up to the horizon.

        A young log cannot show a long notice, so one that spans half of the log so far counts as the whole horizon.
        """
        conversions = self.history.conversions
        is_censored = (conversions.notice > 0) & (2 * conversions.notice >= conversions.day)
        return np.where(is_censored, self.horizon_days, np.minimum(conversions.notice, self.horizon_days))

    @cached_property
    def _listable(self) -> np.ndarray:
        """(series, weeks). The conversions, weighed by their notice."""
        return self._by_series_and_week(self.history.conversions.users * self._notice / self.horizon_days)

    @cached_property
    def _common(self) -> tuple[np.ndarray, np.ndarray]:
        """The common total's `_conversions` and `_listable`, (weeks,) each."""
        is_common = self.history.series.is_common
        return self._conversions[is_common].sum(axis=0), self._listable[is_common].sum(axis=0)

    @cached_property
    def _covered_before(self) -> np.ndarray:
        """(days + 1,). The days that the log covers before each day."""
        return np.append(0, self.history.traffic.coverage.cumsum())

    def _live_days(self, cutoff: int, start: np.ndarray) -> np.ndarray:
        """Return (series, weeks): the covered days of each week before `cutoff` that lie after each `start`."""
        edges = cutoff - WEEK * np.arange(self._weeks_before(cutoff), -1, -1)
        days = np.maximum(edges, start.clip(0, cutoff)[:, None]).astype(int)
        return np.diff(self._covered_before[days], axis=1)

    def _recency(self, cutoff: int, half_life_weeks: float) -> np.ndarray:
        return np.exp2(-np.arange(self._weeks_before(cutoff))[::-1] / half_life_weeks)

    def _growth(self, cutoff: int) -> np.ndarray:
        """Return (weeks,): how many more converters the users known on `cutoff` yield than those of each week did.

        Growth counts only as far as both the known users and their share of the activity have grown. A site that
        gathers cookies which never return has the first without the second. A share that only recovers is no growth.
        """
        traffic = self.history.traffic
        weeks = self._weeks_before(cutoff)
        middles = np.maximum(cutoff - WEEK * (np.arange(weeks)[::-1] + 0.5), 0)
        listed_on = middles - np.minimum(self.horizon_days, middles) / 2
        users_then = traffic.known_users[listed_on.astype(int)]
        user_growth = (traffic.known_users[cutoff - 1] + 1) / (users_then + 1)
        rows, returning = (self._by_week(daily)[:weeks] for daily in (traffic.rows, traffic.returning_rows))
        if not rows.any():
            return np.ones(weeks)
        shares = np.maximum.accumulate(returning[rows > 0] / rows[rows > 0]) + 0.01
        share_growth = shares[-1] / np.interp(listed_on, middles[rows > 0], shares)
        return np.minimum(user_growth, share_growth).clip(1) ** _GROWTH_ELASTICITY

    def common_totals(self, cutoff: int) -> np.ndarray:
        """Return the common total's baseline by each of `HALF_LIVES_WEEKS`."""
        recency = np.array([self._recency(cutoff, half_life) for half_life in HALF_LIVES_WEEKS])
        days = self._live_days(cutoff, np.array([self._common_start]))[0] / self._growth(cutoff)
        listable = self._common[1][: len(days)]
        daily = (recency @ listable + 1) / (recency @ days + _TINY)
        return self.horizon_days * daily * self._common_depletion(cutoff)

    def _common_depletion(self, cutoff: int) -> float:
        """Return the mean `_depletion` of the series that the common total adds up."""
        recency = self._recency(cutoff, HALF_LIVES_WEEKS[OWN_HALF_LIFE_INDEX])
        sample = np.flatnonzero(self.history.series.is_sample)
        daily = self._listable[sample, : len(recency)] @ recency / (WEEK * recency.sum())
        if not daily.any():
            return 1.0
        sample, daily = sample[daily > 0], daily[daily > 0]
        return float(np.average(self._depletion(cutoff, sample, recency, daily), weights=daily))

    @cached_property
    def _common_start(self) -> float:
        series = self.history.series
        return float(series.start[series.is_common].min()) if series.is_common.any() else 0

    def _common_index(self, cutoff: int, recency: np.ndarray) -> np.ndarray:
        """Return (weeks,): how busy each week was for the common total, where 1 is its recent average."""
        days = self._live_days(cutoff, np.array([self._common_start]))[0]
        conversions = self._common[0][: len(days)]
        usual = days * (recency @ conversions) / (recency @ days + _TINY)
        return (conversions + _PRIOR_FOR_COMMON_INDEX) / (usual + _PRIOR_FOR_COMMON_INDEX)

    def of(self, cutoff: int, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the baselines of the `chosen` series, which must have started, and their (series, `FEATURES`)."""
        weeks = self._weeks_before(cutoff)
        recency = self._recency(cutoff, HALF_LIVES_WEEKS[OWN_HALF_LIFE_INDEX])
        live_days = self._live_days(cutoff, self.history.series.start[chosen])
        conversions = self._conversions[chosen, :weeks]
        recent, recent_listable = conversions @ recency, self._listable[chosen, :weeks] @ recency
        usual_share = (recent_listable.sum() + 0.5) / (recent.sum() + 1)
        if self.history.series.is_common.any():
            common_recent, common_listable = (counts[:weeks] @ recency for counts in self._common)
            usual_share = (common_listable + usual_share) / (common_recent + 1)
        listable_share = (recent_listable + _PRIOR_FOR_LISTABLE_SHARE * usual_share) / (
            recent + _PRIOR_FOR_LISTABLE_SHARE
        )
        smoothed = recent + _PRIOR_CONVERSIONS
        daily = listable_share * smoothed / np.maximum(live_days / self._growth(cutoff) @ recency, 0.5)

        busy_days = live_days * self._common_index(cutoff, recency)
        if_steady = busy_days * (smoothed / np.maximum(busy_days @ recency, 0.5))[:, None]
        features = self._features(cutoff, chosen, conversions, if_steady, recency)
        return self.horizon_days * daily * self._depletion(cutoff, chosen, recency, daily), features

    def _depletion(
        self, cutoff: int, chosen: np.ndarray, recency: np.ndarray, daily: np.ndarray
    ) -> np.ndarray:
        """Return the factor by which first conversions fall from the recent weeks on, as users run out."""
        earlier = self.history.series.earlier_converters
        if earlier is None:
            return np.ones(len(chosen))
        weeks = self._weeks_before(cutoff)
        conversions = self._conversions[chosen, :weeks]
        week_ends = cutoff - 1 - WEEK * np.arange(weeks)[::-1]
        users = self.history.traffic.known_users[week_ends] + 1
        converted = earlier[chosen, None] + conversions.cumsum(axis=1)
        # The factor compares the share of users who have not converted, over the horizon and over the recent weeks.
        share_left = np.clip(1 - (converted - conversions / 2) / users, _TINY, 1)
        users_left = np.maximum(users[-1] - converted[:, -1], 1)
        hazard = daily * self.horizon_days / users_left
        left_in_horizon = users_left / users[-1] * -np.expm1(-hazard) / hazard
        return np.minimum(left_in_horizon / (share_left @ recency / recency.sum()), 1) ** _DEPLETION_EXPONENT

    def _features(
        self,
        cutoff: int,
        chosen: np.ndarray,
        conversions: np.ndarray,
        if_steady: np.ndarray,
        recency: np.ndarray,
    ) -> np.ndarray:
        """Describe how series depart from a steady share of the total.

        The first column is a constant, and the last gives the volatility.
        `conversions` and `if_steady` are (series, weeks).
        """
        series = self.history.series
        start, end = series.start[chosen], series.end[chosen]
        momentum = [
            np.log((conversions[:, -weeks:].sum(axis=1) + 2) / (if_steady[:, -weeks:].sum(axis=1) + 2))
            for weeks in _WINDOWS_WEEKS
        ]
        thinness = (conversions @ recency + 1) ** -0.5
        youth = np.where(series.is_new[chosen], (1 + (cutoff - start) / WEEK) ** -0.5, 0)
        squared_swings = ((conversions - if_steady) ** 2 @ recency + 1) / (if_steady**2 @ recency + 1)
        share_after_end = np.clip(1 - (end - cutoff) / self.horizon_days, 0, 1)
        return np.column_stack(
            [np.ones(len(chosen)), *momentum, thinness, youth, share_after_end, np.log1p(squared_swings)]
        )

    def share_seen(self, cutoff: int, until: int) -> float:
        """Return the share of a horizon's converters that the log shows from `cutoff` up to the day `until`.

        The first days weigh most, since a conversion must have more notice the later it comes.
        """
        coverage = self.history.traffic.coverage[cutoff:until][: self.horizon_days]
        by_lag = self._with_notice[until]
        return float(coverage @ by_lag[: len(coverage)] / by_lag.sum())

    @cached_property
    def _with_notice(self) -> np.ndarray:
        """(days + 1, horizon_days). The conversions before each day that had a notice of more than each lag."""
        conversions, horizon = self.history.conversions, self.horizon_days
        counts = np.zeros((self.history.as_of + 1, horizon + 1))
        counts[0, horizon] = 1
        np.add.at(counts, (conversions.day + 1, self._notice), conversions.users)
        return counts.cumsum(axis=0)[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def ranking_counts(self, cutoff: int) -> np.ndarray:
        """Return each series' conversions in the four weeks before `cutoff`."""
        return self._conversions[:, : self._weeks_before(cutoff)][:, -4:].sum(axis=1)

    def launches(self, cutoff: int) -> np.ndarray:
        """Return the listable converters that each series launched before `cutoff` had in its first horizon.

        One that has run for a week, but not yet for a horizon, is scaled up. All are scaled to today's known users.
        """
        series = self.history.series
        is_launch = series.is_new & (series.teaches_from <= series.start + 1)
        chosen = np.flatnonzero(is_launch & (series.start <= cutoff - WEEK))
        live_days = self._live_days(cutoff, series.start[chosen])
        is_first_horizon = live_days.cumsum(axis=1) - live_days < self.horizon_days
        listable = (self._listable[chosen, : self._weeks_before(cutoff)] * is_first_horizon).sum(axis=1)
        days = (live_days * is_first_horizon / self._growth(cutoff)).sum(axis=1)
        return self.horizon_days * listable / np.maximum(days, 1)
