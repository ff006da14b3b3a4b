import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from conv_assets.maths.folds import Split
from conv_assets.study.cohorts import LENDS, MEASURED, assign_roles, size_groups
from conv_assets.study.estimates import BUCKETS, HeldOutAuc, estimate

LABELS = np.arange(600) < 60
ZEROS = np.zeros(len(LABELS), int)
HELD_OUT = HeldOutAuc(Split(LABELS, ZEROS, ZEROS, ZEROS, ZEROS, ZEROS), np.arange(len(LABELS)) % BUCKETS)


def tallies(*draws):
    return np.array([[HELD_OUT.tally(scores) for scores in draws]])


def noisy(seed, shift=1.0):
    return np.random.default_rng(seed).normal(size=len(LABELS)) + shift * LABELS


def width(interval):
    return interval[2] - interval[1]


def test_the_estimate_is_the_mean_auc_over_campaigns_and_draws():
    scores = [noisy(seed).round(1) for seed in range(4)]
    aucs = [roc_auc_score(LABELS, each) for each in scores]
    first, second = tallies(*scores[:2]), tallies(*scores[2:])
    assert estimate([first, second])[0] == pytest.approx(np.mean(aucs))
    assert estimate([first], [second])[0] == pytest.approx(np.mean(aucs[:2]) - np.mean(aucs[2:]))


def test_folds_add_up_by_their_converters():
    folds, scores = (np.arange(len(LABELS)) % 5).clip(max=2), noisy(0)
    split, expected, parts = Split(LABELS, folds, ZEROS, ZEROS, ZEROS, ZEROS), 0, []
    for rows in (np.flatnonzero(folds == fold) for fold in range(3)):
        parts.append([HeldOutAuc(split.take(rows), rows % BUCKETS).tally(scores[rows])] * 2)
        expected += roc_auc_score(LABELS[rows], scores[rows]) * LABELS[rows].sum() / LABELS.sum()
    assert estimate([np.array(parts)])[0] == pytest.approx(expected)


def test_intervals_are_those_of_twice_the_variance_between_test_sets():
    found = np.array([estimate([tallies(noisy(seed), noisy(seed))]) for seed in range(300)])
    truth = stats.norm.cdf(0.5**0.5)
    assert np.mean((found[:, 1] < truth) & (truth < found[:, 2])) > 0.97
    assert width(found.T).mean() == pytest.approx(2 * 2 * 2**0.5 * found[:, 0].std(), rel=0.15)


def test_draws_that_disagree_widen_the_interval():
    assert width(estimate([tallies(noisy(0, 0.2), noisy(0, 1.8))])) > 2 * width(
        estimate([tallies(noisy(0), noisy(0))])
    )


def test_differences_are_paired():
    worse, better = (tallies(noisy(0, shift), noisy(0, shift)) for shift in (1.0, 1.1))
    assert estimate([better])[1] < estimate([worse])[0]
    assert estimate([better], [worse])[1] > 0


def test_the_same_users_in_more_campaigns_add_no_certainty():
    same = tallies(noisy(0), noisy(0))
    others = [np.roll(same, 64 * k, axis=-1) for k in range(4)]
    assert width(estimate([same] * 4)) > 0.9 * width(estimate([same]))
    assert width(estimate(others)) < 0.6 * width(estimate([same]))


def test_only_a_constant_score_has_no_interval():
    assert estimate([tallies(ZEROS, ZEROS)]) == pytest.approx((0.5, 0.5, 0.5))
    auc, low, high = estimate([tallies(LABELS, LABELS)])
    assert low < auc == pytest.approx(high)


@pytest.mark.parametrize("count, groups", [(0, ""), (1, "l"), (2, "ls"), (3, "lms"), (10, "llmmmsssss")])
def test_size_groups(count, groups):
    assert "".join(group[0] for group in size_groups(count)) == groups


def test_a_thousand_campaigns_are_sampled_across_the_sizes():
    sizes = np.arange(1000)
    campaigns = pd.DataFrame({"campaign_id": sizes.astype(str), "converters": sizes, "comparable": sizes})
    table = assign_roles(campaigns.assign(pooled=sizes % 10 != 0))
    measured = table[table["role"] == MEASURED]
    assert measured["group"].value_counts().to_dict() == {"large": 4, "medium": 6, "small": 10}
    assert (table["role"] == LENDS).sum() == 30
    assert (table.loc[table["role"].isin([MEASURED, LENDS]), "converters"] % 10 != 0).all()
    assert table.loc[table["converters"] < 10, "group"].isna().all()
