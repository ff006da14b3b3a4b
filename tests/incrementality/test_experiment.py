import numpy as np
import pytest

from conv_assets.maths.experiment import Effect, critical_value


def weekly_intervals(seed, lift, users, share, spread):
    """Twelve weeks of a running total, and whether each week's interval holds the truth."""
    random = np.random.default_rng(seed)
    rates, held = random.lognormal(-5, 1, users), random.random(users) < share
    counts = random.poisson(rates * np.where(held, 1, 1 + lift), (12, users))
    totals = np.cumsum(counts * random.lognormal(-(spread**2) / 2, spread, counts.shape), axis=0)
    for week, outcomes in enumerate(totals, 1):
        low, high = Effect.estimate(outcomes, held, np.full(users, 1 / share - 1), rates)[0].interval
        yield low <= week * lift * rates[~held].sum() <= high


@pytest.mark.parametrize(("lift", "share", "spread"), [(0, 0.05, 0), (0, 0.2, 1), (1, 0.1, 1)])
def test_intervals_hold_in_every_week_although_the_control_group_has_few_conversions(lift, share, spread):
    assert np.mean([all(weekly_intervals(seed, lift, 1000, share, spread)) for seed in range(200)]) >= 0.92


def test_a_random_walk_crosses_the_boundary_at_most_once_in_twenty():
    steps = np.arange(1, 2001)
    walks = np.abs(np.random.default_rng(0).normal(size=(1000, len(steps))).cumsum(axis=1)) / np.sqrt(steps)
    assert 0.02 < (walks > [critical_value(step - 1) for step in steps]).any(axis=1).mean() <= 0.05


def test_the_score_narrows_the_interval_and_the_variance_is_the_true_one():
    random, found = np.random.default_rng(0), []
    chances = np.where(np.arange(2000) < 400, 0.8, 0.02)
    for _ in range(300):
        outcomes, held = 1.0 * (random.random(2000) < chances), random.random(2000) < 0.3
        effects = [
            Effect.estimate(outcomes, held, np.full(2000, 7 / 3), each)[0] for each in (chances, 0 * chances)
        ]
        found.append([(each.added, each.variance) for each in effects])
    added, variances = np.transpose(found)
    assert added.var(axis=1) == pytest.approx(variances.mean(axis=1), rel=0.2)
    assert variances[0].mean() < variances[1].mean() / 2
    assert abs(added[0].mean()) < 3 * added[0].std() / 300**0.5
