"""Forecasts of series whose true rates are known."""

from dataclasses import replace

import numpy as np
import pytest

from conv_assets.maths.count_interval import count_interval, fit_errors
from conv_assets.maths.forecasting.forecaster import Forecaster
from conv_assets.maths.forecasting.history import Conversions, History, Series, Traffic, day_coverage

ALWAYS_LISTABLE = 1000


def history_of(counts, start=None, common=(), notice=ALWAYS_LISTABLE):
    """`counts` is (series, days), of users who have all been known since before the first day."""
    day, series = np.nonzero(counts.T)
    days = np.ones(counts.shape[1])
    count = len(counts)
    start = np.zeros(count) if start is None else np.asarray(start, float)
    return History(
        Series(
            start=start,
            end=np.full(count, np.inf),
            teaches_from=np.full(count, -np.inf),
            is_new=start > 0,
            is_common=np.isin(np.arange(count), common),
            is_sample=np.isin(np.arange(count), common),
        ),
        Conversions(series, day, np.broadcast_to(notice, counts.shape)[series, day], counts[series, day]),
        Traffic(days, 1000 * days, 1000 * days, 100_000 * days),
    )


def forecast_of(history, horizon_days=28, today=None):
    everything = np.arange(len(history.series.start))
    return Forecaster(history, horizon_days).forecast(today or history.as_of, everything)


@pytest.mark.parametrize(("days", "horizon_days"), [(3, 28), (20, 28), (200, 28), (200, 3)])
def test_a_steady_series_goes_on_however_short_its_log(days, horizon_days):
    forecast = forecast_of(history_of(np.full((1, days), 50), common=[0]), horizon_days)
    assert forecast.converters[0] == pytest.approx(50 * horizon_days, rel=0.02)


def test_a_horizon_longer_than_the_log_does_not_run_on_until_everyone_converts():
    random = np.random.default_rng(0)
    rates = random.exponential(0.003, 100_000)
    counts = np.zeros((1, 60), int)
    first_days = random.exponential(1 / rates).astype(int)
    np.add.at(counts[0], first_days[first_days < 60], 1)
    truth = -np.expm1(-365 * rates).sum()
    assert forecast_of(history_of(counts, common=[0]), 365).converters[0] == pytest.approx(truth, rel=0.15)


def test_a_user_who_buys_every_week_is_one_converter():
    weekly_buyers = history_of(np.full((1, 140), 100), common=[0], notice=7)
    assert weekly_buyers.converters(112, 140) == [700]
    assert forecast_of(weekly_buyers).converters[0] == pytest.approx(700, rel=0.02)


def test_those_who_convert_on_their_first_visit_cannot_be_listed():
    assert forecast_of(history_of(np.full((1, 140), 100), common=[0], notice=0)).converters[0] < 1


def test_first_conversions_run_out_with_the_users_who_are_left():
    left = 100_000 / (1 + 0.01 * np.arange(141 + 28))  # the users' rates are exponential
    history = history_of(-np.diff(left)[None, :140].round().astype(int), common=[0])
    history = replace(history, series=replace(history.series, earlier_converters=np.zeros(1)))
    assert forecast_of(history).converters[0] == pytest.approx(left[140] - left[168], rel=0.05)


def test_the_fall_after_a_promotion_is_learned_from_other_series():
    random = np.random.default_rng(0)
    is_promoted = np.repeat(random.random((300, 20)) < 0.06, 7, axis=1)
    counts = random.poisson(np.where(is_promoted, 16, 2))
    forecast = forecast_of(history_of(counts, common=range(300)))
    truth, just_promoted = 28 * (0.06 * 16 + 0.94 * 2), is_promoted[:, -1]
    assert forecast.baseline[just_promoted].mean() > 2 * truth
    assert forecast.converters[just_promoted].mean() == pytest.approx(truth, rel=0.2)
    assert forecast.converters.mean() == pytest.approx(truth, rel=0.1)


def test_a_campaign_three_days_old_fades_as_the_ended_ones_did():
    starts = np.append(np.arange(18, 158, 7), 179)
    age = np.arange(182) - starts[:, None]
    counts = np.where(age >= 0, 60 * 0.9 ** age.clip(0), 0).round().astype(int)
    forecast = forecast_of(history_of(counts, starts))
    truth = (60 * 0.9 ** np.arange(3, 31)).sum()
    assert forecast.baseline[-1] > 3 * truth
    assert forecast.converters[-1] == pytest.approx(truth, rel=0.3)


def test_a_launch_is_like_earlier_launches_and_sinks_while_nobody_converts():
    starts = np.array([0, 0, 0, 0, 40, 60, 80, np.inf, 100])
    counts = (np.arange(140) >= starts[:, None]) * np.array([100, 100, 100, 100, 1, 2, 3, 0, 0])[:, None]
    forecast = forecast_of(history_of(counts, starts))
    assert forecast.is_launch.tolist() == [False] * 7 + [True] * 2
    assert forecast.converters[7] == pytest.approx(28 * np.mean([1, 2, 3, 0]))
    assert forecast.converters[8] < 2


def test_a_forecast_of_an_earlier_day_knows_nothing_of_later_ones():
    random = np.random.default_rng(1)
    counts = random.poisson(random.gamma(2, 2, (60, 1)), (60, 140))
    notice = random.integers(0, 40, counts.shape)
    then = forecast_of(history_of(counts[:, :112], common=range(60), notice=notice[:, :112]))
    counts[:, 112:] *= 5
    replayed = forecast_of(history_of(counts, common=range(60), notice=notice), today=112)
    np.testing.assert_allclose(replayed.converters, then.converters)


def test_days_after_the_log_stops_do_not_count_as_days_without_converters():
    counts = np.full((1, 70), 50) * (np.arange(70) < 60)
    history = history_of(counts, common=[0])
    stopped = replace(
        history, traffic=replace(history.traffic, coverage=day_coverage(counts[0], 60, is_steady=True))
    )
    assert forecast_of(stopped).converters[0] == pytest.approx(50 * 28, rel=0.02)


def test_an_empty_day_is_in_doubt_only_where_the_log_is_usually_busy():
    rows = np.tile([500, 500, 500, 500, 500, 0, 2], 6)
    rows[[8, 13]] = 0
    rows[[16, 17]] = rows[-7:-2] = 40  # an outage, and a fall that has lasted so far
    assert np.flatnonzero(day_coverage(rows, len(rows), is_steady=False) < 1).tolist() == [8]
    assert np.flatnonzero(day_coverage(rows, len(rows), is_steady=True) < 1).tolist() == [8, 16, 17]


@pytest.mark.parametrize(("expected", "error"), [(8, 0.3), (40, 0.1), (40, 0.8), (5000, 0.25)])
def test_an_interval_holds_four_outcomes_in_five(expected, error):
    random = np.random.default_rng(0)
    outcomes = random.poisson(expected * random.gamma(error**-2, error**2, 20_000))
    low, high = count_interval(expected, error)
    assert [(outcomes < low).mean(), (outcomes > high).mean()] == pytest.approx([0.1, 0.1], abs=0.035)


@pytest.mark.parametrize("expected", [0, 1e-9, 0.3, 2.5, 1e7])
@pytest.mark.parametrize("error", [None, 0.05, 2])
def test_an_interval_holds_its_forecast(expected, error):
    low, high = count_interval(expected, error)
    assert 0 <= low <= expected <= high


def test_each_size_of_forecast_gets_the_error_that_its_like_had():
    random = np.random.default_rng(0)
    replayed, true_errors = np.repeat([20.0, 2000], 500), np.repeat([0.6, 0.1], 500)
    real = random.poisson(replayed * random.gamma(true_errors**-2, true_errors**2))
    errors = fit_errors(np.array([[20], [2000]]), replayed[:, None], real, np.ones(1000))
    for expected, error, true_error in zip([20, 2000], errors, [0.6, 0.1], strict=True):
        later = random.poisson(expected * random.gamma(true_error**-2, true_error**2, 5000))
        low, high = count_interval(expected, error)
        assert 0.75 < ((low <= later) & (later <= high)).mean() < 0.9
