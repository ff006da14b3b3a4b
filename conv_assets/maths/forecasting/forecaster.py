"""Forecasts a group of series as of any weekly cut-off day, from what was known on it, and measures its own error."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from conv_assets.maths.count_interval import fit_errors
from conv_assets.maths.forecasting.baseline import (
    FEATURES,
    HALF_LIVES_WEEKS,
    OWN_HALF_LIFE,
    Baseline,
    volatility_of,
)
from conv_assets.maths.forecasting.correction import Correction
from conv_assets.maths.forecasting.history import WEEK, History

LEARNING_WEEKS = 26
"""How far back the cut-off days lie that a forecast learns from."""
_LEARNING_HALF_LIFE_DAYS = 56
_FIRST_CUTOFF = 13
_LEAST_SHARE_SEEN = 0.2
_TOP_SERIES = 200
"""On each cut-off day this many of the best sellers teach, and a sample of the rest that thins out with their rank."""
_REPLAYED_WEEKS_BACK = (2, 3, 4, 6, 8, 11, 14, 18, 22, 26)
_WARM_UP_DAYS = 56
"""Until a log is this old, its total moves because users become known, which says nothing of later days."""
_PRIOR_HORIZONS = 3
_PRIOR_CONVERTERS = 10
_FEWEST_LAUNCHES = 2
_LAUNCH_ERROR_RANGE = (0.8, 1.5)
_CONVERTERS_PER_USER_DAY = 0.001 / 28
"""The rate that is assumed if nothing has ever converted."""


@dataclass(frozen=True)
class Forecast:
    """The forecasts of some series on one day. Every array is (series,).

    Attributes:
        converters: How many of the users who can be listed are expected to convert within the horizon.
        baseline: The same before any correction was learned. It is NaN for a launch.
        volatility: How far its recent weeks swung, as a share of their mean. It is NaN for a launch.
        is_launch: Whether the series had no conversion yet, and so has the level of earlier launches.
    """

    converters: np.ndarray
    baseline: np.ndarray
    volatility: np.ndarray
    is_launch: np.ndarray


@dataclass(frozen=True)
class _Outcome:
    """What followed an earlier cut-off day, as far as it was known on a later day."""

    cutoff: int
    share_seen: float
    converters: np.ndarray
    """(series,)."""
    weight: float


class Forecaster:
    """Forecasts the series of one history, for one horizon."""

    def __init__(self, history: History, horizon_days: int) -> None:
        self._history = history
        self._horizon_days = horizon_days
        self._baseline = Baseline(history, horizon_days)
        self._draws = np.random.default_rng(0).random(len(history.series.start))
        self._first_conversion = np.full(len(self._draws), np.inf)
        np.minimum.at(self._first_conversion, history.conversions.series, history.conversions.day)
        # Replays ask for the same days again and again.
        self._converters = cache(history.converters)
        self._common_totals = cache(self._baseline.common_totals)
        self._teachers = cache(self._choose_teachers)
        self._learned = cache(self._learn)

    def _choose_teachers(self, cutoff: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the series to learn from on a cut-off day, with their baselines and features."""
        series = self._history.series
        counts = self._baseline.ranking_counts(cutoff)
        is_running = (series.start < cutoff) & (cutoff < series.end) & (counts > 0)
        ranked = np.flatnonzero(is_running & (series.teaches_from <= cutoff))
        ranked = ranked[np.argsort(-counts[ranked], kind="stable")]
        chosen = ranked[self._draws[ranked] * np.arange(1, len(ranked) + 1) < _TOP_SERIES]
        return chosen, *self._baseline.of(cutoff, chosen)

    def _outcome(self, cutoff: int, today: int) -> _Outcome | None:
        """Return what was known `today` of the horizon after `cutoff`, or None if that is too little."""
        if cutoff < _FIRST_CUTOFF:
            return None
        share_seen = self._baseline.share_seen(cutoff, today)
        if share_seen < _LEAST_SHARE_SEEN:
            return None
        end = min(cutoff + self._horizon_days, today)
        weight = np.exp2((cutoff - today) / _LEARNING_HALF_LIFE_DAYS) * (end - cutoff) / self._horizon_days
        return _Outcome(cutoff, share_seen, self._converters(cutoff, end), weight)

    def _common_misses(self, outcome: _Outcome) -> np.ndarray:
        """Return the log of the common total's real converters over each of its baselines."""
        is_common = self._history.series.is_common
        if not is_common.any():
            return np.zeros(len(HALF_LIVES_WEEKS))
        expected = outcome.share_seen * self._common_totals(outcome.cutoff)
        real = outcome.converters[is_common].sum()
        return np.log((real + _PRIOR_CONVERTERS) / (expected + _PRIOR_CONVERTERS))

    def _common_factor(self, today: int, outcomes: list[_Outcome]) -> float:
        """Return the factor that all baselines share, from how the common total's baselines did on earlier days.

        Each half-life counts by its squared misses, and a lasting drift is carried on. One holiday moves several
        overlapping outcomes alike, so both are believed only as far as the outcomes span several horizons.
        """
        if not self._history.series.is_common.any():
            return 1.0
        shares, drift = np.full(len(HALF_LIVES_WEEKS), 1 / len(HALF_LIVES_WEEKS)), 0.0
        if settled := [outcome for outcome in outcomes if outcome.cutoff >= _WARM_UP_DAYS]:
            misses = np.array([self._common_misses(outcome) for outcome in settled])
            weights = np.array([outcome.weight for outcome in settled])
            horizons = weights.sum() * min(WEEK / self._horizon_days, 1)
            squared_misses = weights @ misses**2 / weights.sum() + 1e-4
            shares = (squared_misses.min() / squared_misses) ** (horizons / 2)
            shares /= shares.sum()
            drift = weights @ misses @ shares / weights.sum() * horizons / (horizons + _PRIOR_HORIZONS)
        totals = self._common_totals(today)
        return float(np.exp(drift) * (shares @ totals) / totals[OWN_HALF_LIFE])

    def _learn(self, today: int) -> tuple[float, Correction]:
        """Return the common factor and the series' correction, from the outcomes that were known `today`.

        The correction is learned with the common total's miss taken out, so that a holiday does not pass for a rule.
        """
        cutoffs = range(today - WEEK * LEARNING_WEEKS, today, WEEK)
        outcomes = [outcome for cutoff in cutoffs if (outcome := self._outcome(cutoff, today))]
        examples = []
        for outcome in outcomes:
            chosen, baselines, features = self._teachers(outcome.cutoff)
            baselines = baselines * outcome.share_seen * np.exp(self._common_misses(outcome)[OWN_HALF_LIFE])
            weights = np.full(len(chosen), outcome.weight)
            examples.append((features, baselines, outcome.converters[chosen], weights))
        if examples:
            correction = Correction.fit(*map(np.concatenate, zip(*examples, strict=True)))
        else:
            correction = Correction(np.zeros(FEATURES))
        return self._common_factor(today, outcomes), correction

    def _corrected(self, today: int, baselines: np.ndarray, features: np.ndarray) -> np.ndarray:
        common_factor, correction = self._learned(today)
        return baselines * common_factor * correction.factors(features)

    def _saturated(self, today: int, converters: np.ndarray) -> np.ndarray:
        """Lower forecasts of repeat conversions whose horizon is longer than the history.

        The history cannot show how often the same users come back over such a time. If their rates are exponential,
        a share x of the users that seems to grow in a straight line comes to x / (1 + x).
        """
        if self._history.series.earlier_converters is not None:  # the baseline lets first conversions run out
            return converters
        share_unseen = max(1 - today / self._horizon_days, 0)
        return converters / (
            1 + share_unseen * converters / (self._history.traffic.known_users[today - 1] + 1)
        )

    def launch(self, today: int) -> tuple[float, float]:
        """Return the converters to expect of a launch, and the relative error of that.

        They are the mean and the spread of earlier launches. Without any, a launch is taken for a weak one of the
        running series.
        """
        launches = self._baseline.launches(today)
        if len(launches) >= _FEWEST_LAUNCHES and launches.any():
            error = np.clip(launches.std() / launches.mean(), *_LAUNCH_ERROR_RANGE)
            return float(launches.mean()), float(error)
        _, baselines, _ = self._teachers(today)
        if len(baselines):
            level = np.quantile(baselines, 0.25)
        else:
            level = (
                _CONVERTERS_PER_USER_DAY * self._horizon_days * self._history.traffic.known_users[today - 1]
            )
        return max(float(level), 1e-3), _LAUNCH_ERROR_RANGE[1]

    def forecast(self, today: int, chosen: np.ndarray) -> Forecast:
        """Forecast the `chosen` series as of `today`, which is the as-of day or lies whole weeks before it."""
        is_launch = self._first_conversion[chosen] >= today
        converters, baselines, volatility = np.full((3, len(chosen)), np.nan)
        baselines[~is_launch], features = self._baseline.of(today, chosen[~is_launch])
        converters[~is_launch] = self._saturated(
            today, self._corrected(today, baselines[~is_launch], features)
        )
        volatility[~is_launch] = volatility_of(features)
        if is_launch.any():
            # The days that it has run without a conversion lower the level, as in a gamma-Poisson posterior.
            level, error = self.launch(today)
            start = self._history.series.start[chosen[is_launch]]
            missing_converters = level * np.maximum(today - start, 0) / self._horizon_days
            converters[is_launch] = level / (1 + error**2 * missing_converters)
        return Forecast(converters, baselines, volatility, is_launch)

    def replay(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Forecast on earlier days, each from what was known on it, and return the last arguments of `fit_errors`.

        A horizon that has not ended counts for the part that has.
        """
        replays = [np.zeros((0, 4))]
        for weeks in _REPLAYED_WEEKS_BACK:
            if outcome := self._outcome(self._history.as_of - WEEK * weeks, self._history.as_of):
                chosen, baselines, features = self._teachers(outcome.cutoff)
                expected = outcome.share_seen * self._corrected(outcome.cutoff, baselines, features)
                weights = np.full(len(chosen), outcome.weight)
                replays.append(
                    np.column_stack(
                        [expected, 100 * volatility_of(features), outcome.converters[chosen], weights]
                    )
                )
        rows = np.vstack(replays)
        return rows[:, :2], rows[:, 2], rows[:, 3]

    def errors(self, forecast: Forecast) -> np.ndarray:
        """Return the relative error of each forecast of the as-of day, which `count_interval` takes.

        It comes from the replays that are like it in size, and in volatility as a percentage.
        """
        errors = np.full(len(forecast.converters), self.launch(self._history.as_of)[1])
        sizes = np.column_stack([forecast.converters, 100 * forecast.volatility])
        errors[~forecast.is_launch] = fit_errors(sizes[~forecast.is_launch], *self.replay())
        return errors
