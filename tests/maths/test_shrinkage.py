import numpy as np
import pytest
from scipy.special import ndtr, ndtri, softmax

from conv_assets.maths.shrinkage import EDGES, GroupCount, RankCounts, between, overlap_weights, pool

TOP = between(0, 0.05)


def ranked(reaches, **options):
    return RankCounts(np.histogram(reaches, EDGES)[0].astype(float), **options)


def draw_reaches(random, converters, strength):
    """Ranks with recall = reach ** (1 / strength), which is not the curve that the model assumes."""
    return random.random(converters) ** strength


def test_the_posterior_is_that_of_drawing_from_the_model_and_weighing_by_the_data():
    random, draws = np.random.default_rng(0), 120_000
    edges = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
    means, separations = np.arange(21) / 8, np.arange(-4, 29) / 8
    mean = random.choice(means, draws, p=softmax(-0.5 * ((means - 0.5) / 0.8) ** 2))
    spread, chance_share, concentration = (
        random.choice(values, draws) for values in ([0.15, 0.25, 0.4, 0.7], [0.05, 0.2, 0.5], [20, 60, 180])
    )
    chances = softmax(-0.5 * ((separations - mean[:, None]) / spread[:, None]) ** 2, axis=1).cumsum(axis=1)

    def draw_shares():
        separation = separations[(chances > random.random((draws, 1))).argmax(axis=1)]
        separation *= random.random(draws) > chance_share
        gammas = random.gamma(concentration[:, None] * np.diff(ndtr(ndtri(edges) + separation[:, None])))
        return gammas / gammas.sum(axis=1, keepdims=True)

    own, other = draw_shares(), draw_shares()
    own_reaches, other_reaches = [0.07, 0.3, 0.6], [0.01, 0.01, 0.03, 0.08, 0.15, 0.4]
    recall = own[:, :2].sum(axis=1)
    weights = recall * (1 - recall) ** 3  # a list of the best 5% held one of four further converters
    for shares, reaches in ((own, own_reaches), (other, other_reaches)):
        weights = weights * (shares ** np.histogram(reaches, edges)[0]).prod(axis=1)

    posterior, _ = pool([ranked(own_reaches, by_group=[GroupCount(TOP, 1, 3)]), ranked(other_reaches)])
    lifts = recall / 0.05
    assert posterior.lift(TOP) == pytest.approx(np.average(lifts, weights=weights), rel=0.03)
    assert posterior.chance_above(TOP) == pytest.approx(np.average(lifts > 1, weights=weights), abs=0.01)
    ends = np.quantile(lifts, [0.025, 0.975], weights=weights, method="inverted_cdf")
    assert posterior.interval(TOP) == pytest.approx(ends, rel=0.08)


def test_thin_campaigns_come_closer_to_the_truth_and_their_intervals_hold_it():
    random = np.random.default_rng(1)
    strengths = random.uniform(1.5, 2.6, 150)
    reaches = [draw_reaches(random, 12, strength) for strength in strengths]
    truth = 0.05 ** (1 / strengths) / 0.05
    posteriors = pool([ranked(own) for own in reaches])
    raw = np.array([(own < 0.05).mean() / 0.05 for own in reaches])
    pooled = np.array([posterior.lift(TOP) for posterior in posteriors])
    assert raw.min() == 0 and pooled.min() > 1
    assert np.square(pooled - truth).mean() < 0.4 * np.square(raw - truth).mean()
    low, high = np.array([posterior.interval(TOP) for posterior in posteriors]).T
    assert ((low < truth) & (truth < high)).mean() > 0.9


@pytest.mark.parametrize("good_campaigns", [0, 40])
def test_a_ranking_by_chance_is_seldom_proven_alone_or_among_good_ones(good_campaigns):
    random = np.random.default_rng(2)
    good = [ranked(draw_reaches(random, 60, 3)) for _ in range(good_campaigns)]
    # These share nothing, so each is judged as if it were the only one of its kind.
    by_chance = [ranked(random.random(30), is_shared=False) for _ in range(200)]
    posteriors = pool([*good, *by_chance])
    is_proven = [posterior.chance_above(TOP) > 0.975 for posterior in posteriors]
    assert all(is_proven[:good_campaigns]) and np.mean(is_proven[good_campaigns:]) <= 0.025


def test_a_large_campaign_keeps_its_own_curve_and_one_that_does_not_share_moves_no_other():
    random = np.random.default_rng(3)
    thin = ranked(draw_reaches(random, 8, 2))
    reaches = np.concatenate([random.uniform(0, 0.01, 3000), random.random(7000)])
    private, beside_private = pool([ranked(reaches, is_shared=False), thin])
    assert private.lift(between(0, 0.01)) == pytest.approx((reaches < 0.01).mean() / 0.01, rel=0.01)
    assert private.lift(between(0.01, 0.5)) == pytest.approx(0.7, abs=0.02)
    assert beside_private.lift(TOP) == pytest.approx(pool([thin])[0].lift(TOP))


def test_a_day_that_several_periods_cover_counts_once():
    starts = np.array([0, 7, 14, 21, 42, 100])
    ends = np.array([28, 35, 42, 49, 49, 107])
    weights = overlap_weights(starts, ends, np.ones(6))
    assert weights @ (ends - starts) == pytest.approx(49 + 7)
    assert weights[[0, -1]] == pytest.approx([(1 + 1 / 2 + 1 / 3 + 1 / 4) / 4, 1])
    same_days = overlap_weights(np.array([0, 0]), np.array([7, 7]), np.array([0.2, 0.6]))
    assert same_days == pytest.approx([0.15, 0.45])
