import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from conv_assets.evaluation.checks import CHECKS, campaign_checks, judge, stored_checks
from conv_assets.evaluation.evidence import auc_lead
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO, telling_features
from conv_assets.maths.ranking import Pairs
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.evaluation.made import evidence


def suspects(held, labels, periods):
    found = telling_features(sparse.csr_array(held.astype(np.float32)), labels, periods)
    return found.loc[found["odds_ratio"] >= LEAST_ODDS_RATIO, "column"].tolist()


def test_a_giveaway_is_a_suspect_and_a_strong_interest_is_not():
    random = np.random.default_rng(0)
    labels = np.arange(5000) < 200
    shares = np.where(labels[:, None], [0.6, 0.9, 0.3, 0.02], [0.15, 0.002, 0, 0])
    assert sorted(suspects(random.random((5000, 4)) < shares, labels, np.zeros(5000, int))) == [1, 2]


def test_the_rare_features_of_a_few_converters_are_no_suspects():
    held = np.arange(30_000)[:, None] < [1, 2]
    assert suspects(held, held[:, 1], np.zeros(30_000, int)) == []


def test_a_word_of_the_day_on_which_most_converted_is_no_suspect():
    periods = np.repeat([0, 1], [300, 20_000])
    labels = (np.arange(20_300) < 150) | (np.arange(20_300) > 20_280)
    word = (periods == 0)[:, None]
    assert suspects(word, labels, np.zeros_like(periods)) == [0]
    assert suspects(word, labels, periods) == []


def test_the_lead_and_its_error_match_repeated_draws():
    random, labels, leads = np.random.default_rng(1), np.arange(600) < 60, []
    for _ in range(300):
        rival = random.normal(size=600) + 0.3 * labels
        scores = rival + random.normal(size=600) + 0.6 * labels
        leads.append(auc_lead(Pairs(labels, np.zeros(600, int)), scores, rival))
    assert leads[-1].lead == pytest.approx(roc_auc_score(labels, scores) - roc_auc_score(labels, rival))
    spread = np.std([each.lead for each in leads])
    assert np.mean([each.error for each in leads]) == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize(
    ("given", "failed"),
    [
        (evidence(), []),
        (evidence(converters=29), ["enough_conversions"]),
        (evidence(baseline=0.75), ["beats_most_active"]),
        (evidence(baseline=0.69), ["beats_most_active"]),
        (evidence(auc=0.51, baseline=0.4), ["beats_most_active"]),
        (evidence(over_rule=None), ["beats_most_active"]),
        (evidence(auc=0.99), ["no_likely_leak"]),
        (evidence(auc=0.99, baseline=0.93), []),
        (evidence(auc=0.99, telling={"suspects": 0, "features": [], "explained": 0.8}), []),
        (evidence(telling={"suspects": 2, "features": []}), ["no_likely_leak"]),
        (evidence(telling=None), ["no_likely_leak"]),
        (evidence(tracking={"silent_users": 1710, "missing_converters": 4}), []),
        (evidence(tracking={"silent_users": 1710, "missing_converters": 6}), ["conversions_arrive"]),
    ],
)
def test_each_check_fails_for_its_own_cause(given, failed):
    assert [check.name for check in judge(given) if not check.passed] == failed


def test_the_honest_simulation_has_no_leak_and_is_checked_once(trained):
    campaigns = read_roster(trained).active
    checks = campaign_checks(trained, campaigns)
    assert {tuple(check.name for check in own) for own in checks.values()} == {tuple(CHECKS)}
    assert all(own[2].passed and own[3].passed for own in checks.values())
    assert checks["camping-01"][0].passed and checks["camping-01"][2].facts["tested"]
    assert not checks["flights-05"][0].passed
    assert stored_checks(trained, "cards-04") == checks["cards-04"]
    assert graph.evidence(trained, campaigns) == graph.evidence(trained, campaigns)


def test_every_check_describes_itself():
    assert all(check.description.endswith(".") and "\n" not in check.description for check in CHECKS.values())


@pytest.mark.parametrize(
    ("tracking", "said"),
    [
        ({}, "not been shown to anyone yet"),
        ({"shown_users": 40}, "shown to 40 users, and none has converted yet"),
        ({"shown_users": 40, "converted_users": 3}, "None of the 3 users who converted can be learned from"),
    ],
)
def test_a_campaign_without_converters_is_told_why(tracking, said):
    assert said in judge(evidence(converters=0, tracking=tracking))[0].message
