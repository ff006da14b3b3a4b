import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression

from conv_assets.maths.uplift import Converters, fit_ratios

GROUPS = np.array([0, 1, 1, 1, *[2] * 10])


def campaign(random, users, log_ratio, share=0.8):
    """Everyone's columns and chance with the ad, and the converters. The baseline is far from linear."""
    columns = random.normal(size=(users, len(GROUPS)))
    without = 0.025 * np.exp(0.3 * columns[:, 0] + np.sin(3 * columns[:, 1]))
    shown, treated = without * np.exp(log_ratio(columns)), random.random(users) < share
    converts = random.random(users) < np.where(treated, shown, without)
    odds = np.full(converts.sum(), np.log(share / (1 - share)))
    return columns, shown, Converters(columns[converts], treated[converts], odds)


def test_with_much_data_it_finds_the_true_ratio_as_a_plain_logistic_regression_does():
    *_, data = campaign(np.random.default_rng(0), 200_000, lambda x: 0.3 - 0.5 * x[:, 2])
    (ratio,), plain = fit_ratios([data], GROUPS), LogisticRegression(C=1e6).fit(data.columns, data.treated)
    assert ratio.weights[1:4] == pytest.approx(plain.coef_[0, 1:4], abs=0.02)
    assert [ratio.intercept, *ratio.weights] == pytest.approx([0.3, 0, 0, -0.5, *[0] * 11], abs=0.07)


def test_a_campaign_borrows_what_the_others_share_and_keeps_what_is_its_own():
    random = np.random.default_rng(0)
    effects = [lambda x, sign=sign: 0.5 + 0.5 * x[:, 1] + sign * 0.4 * x[:, 0] for sign in (1, -1, 1, -1)]
    data = [
        campaign(random, users, effect)[2]
        for users, effect in zip([100_000] * 4 + [0], effects * 2, strict=False)
    ]
    weights = np.array([ratio.weights[:2] for ratio in fit_ratios(data, GROUPS)])
    assert weights == pytest.approx(np.array([[0.4, 0.5], [-0.4, 0.5]] * 2 + [[0, 0.5]]), abs=0.13)


@pytest.mark.parametrize("users", [0, 300, 3000])
def test_thin_evidence_ranks_as_the_conversion_model_does(users):
    random, agreement = np.random.default_rng(0), []
    columns, chances, _ = campaign(random, 500, lambda x: 0)
    for _ in range(20):
        (ratio,) = fit_ratios([campaign(random, users, lambda x: 0.1)[2]], GROUPS)
        agreement.append(spearmanr(ratio.added(columns, chances.clip(0, 1)), chances).statistic)
    assert np.mean(np.array(agreement) > 0.999) >= 0.7
    assert np.mean(agreement) > 0.85


def test_ads_that_clearly_put_people_off_add_less_than_nothing():
    columns, chances, data = campaign(np.random.default_rng(0), 50_000, lambda x: -0.5)
    added = fit_ratios([data], GROUPS)[0].added(columns, chances.clip(0, 1))
    assert added.sum() == pytest.approx(
        (chances * 2 * (np.exp(-0.5) - 1) / (np.exp(-0.5) + 1)).sum(), rel=0.25
    )
