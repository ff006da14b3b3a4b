from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from conv_assets.evaluation.lift import REACHES, calibration_table, lift_table, wilson
from conv_assets.evaluation.measured import Evidence
from conv_assets.examples import SIZES, Simulation
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.training.test_training import probabilities

REACH = np.array(REACHES)


def one_stratum(labels, scores, weights=None):
    zeros = np.zeros(len(labels), int)
    return lift_table(labels, scores, np.ones(len(labels)) if weights is None else weights, zeros, zeros)


def true_lift(scores, probabilities):
    ranked = np.asarray(probabilities)[np.argsort(-np.asarray(scores))]
    return np.array([ranked[: round(reach * len(ranked))].mean() for reach in REACHES]) / ranked.mean()


def within(table, name, truth):
    return ((table[f"{name}_low"] <= truth) & (truth <= table[f"{name}_high"])).to_numpy()


def test_wilson_matches_scipy():
    for count in (0, 7, 40):
        expected = stats.binomtest(count, 40).proportion_ci(method="wilson")
        assert wilson(count / 40, 40) == pytest.approx(expected, abs=1e-4)


def test_the_table_matches_counting_the_top_of_a_sorted_list():
    random = np.random.default_rng(0)
    scores = random.normal(size=2000)
    labels = random.random(2000) < expit(scores - 2)
    found = labels[np.argsort(-scores)].cumsum()[(REACH * 2000).round().astype(int) - 1]
    table = one_stratum(labels, scores)
    assert table["recall"].tolist() == pytest.approx(found / labels.sum())
    assert table["precision"].tolist() == pytest.approx(found / (REACH * 2000))
    assert table["lift"].tolist() == pytest.approx(true_lift(scores, labels))


def test_a_weighted_non_converter_counts_as_that_many_users():
    random = np.random.default_rng(1)
    labels, scores = np.arange(400) < 60, random.normal(size=400)
    copies, columns = np.where(labels, 1, 7), ["lift", "precision", "recall"]
    expanded = one_stratum(labels.repeat(copies), scores.repeat(copies))
    pd.testing.assert_frame_equal(one_stratum(labels, scores, copies)[columns], expanded[columns])


def test_tied_users_have_no_lift_even_when_converters_come_first():
    assert one_stratum(np.arange(500) < 50, np.zeros(500))["lift"].tolist() == pytest.approx([1] * 6)


def test_dates_earn_no_lift():
    random = np.random.default_rng(2)
    periods, folds = random.integers(10, size=20_000), random.integers(3, size=20_000)
    labels = random.random(20_000) < 0.002 * (1 + periods) ** 2
    assert true_lift(periods, labels)[3] > 2
    table = lift_table(labels, periods.astype(float), np.ones(20_000), periods, folds)
    assert table["lift"].tolist() == pytest.approx([1] * 6)


@pytest.mark.parametrize(
    ("users", "intercept", "kept", "periods"), [(30_000, -5.5, 0.05, 8), (3000, -4, 1, 60)]
)
def test_intervals_cover_the_truth_and_lift_does_not_flatter(users, intercept, kept, periods):
    random = np.random.default_rng(3)
    everyone = stats.norm.ppf(np.linspace(0, 1, 200_001)[1:-1])
    rates = expit(intercept + 1.3 * everyone)
    truth, tables, groups = true_lift(everyone, rates), [], []
    for _ in range(100):
        scores = random.normal(size=users)
        probabilities = expit(intercept + 1.3 * scores)
        labels = random.random(users) < probabilities
        rows = labels | (random.random(users) < kept)
        weights = np.where(labels, 1, (~labels).sum() / (rows & ~labels).sum())[rows]
        period, fold = (random.integers(count, size=rows.sum()) for count in (periods, 3))
        drifting = scores[rows] + random.normal(size=periods)[period]
        tables.append(lift_table(labels[rows], drifting, weights, period, fold))
        groups.append(calibration_table(labels[rows], probabilities[rows], weights))
    table, groups, truth = pd.concat(tables), pd.concat(groups), np.tile(truth, 100)
    assert within(table, "lift", truth).mean() > 0.93
    assert 0.93 < within(table, "precision", truth * rates.mean()).mean() < 0.995
    assert 0.92 < within(groups, "observed", groups["predicted"]).mean() < 0.98
    assert 0.95 < (table["lift"] / truth).mean() < 1.015


def test_calibration_exposes_forecasts_that_ignore_sampling():
    random = np.random.default_rng(4)
    probabilities = expit(random.normal(-2, 1, 5000))
    labels = random.random(5000) < probabilities
    table = calibration_table(labels, probabilities, np.where(labels, 1, 10))
    assert (table["observed_high"] < table["predicted"]).all()
    assert table["converters"].sum() == labels.sum()


@pytest.mark.parametrize(
    ("converters", "others", "score"), [(0, 0, 0.1), (9, 90, 0.1), (20, 0, 0.1), (20, 5, np.nan)]
)
def test_what_cannot_be_measured_has_no_rows(converters, others, score):
    labels = np.arange(converters + others) < converters
    scores = np.full(len(labels), score)
    assert one_stratum(labels, scores).empty
    assert calibration_table(labels, scores, np.ones(len(labels))).empty


def test_reported_lift_and_calibration_are_what_the_next_four_weeks_bring(trained, tmp_path):
    Simulation(replace(SIZES["tiny"], weeks=12)).write(tmp_path)
    events, scores = pd.read_parquet(tmp_path / "ad_events"), probabilities(trained)
    first = events.query("event == 'conversion'").groupby(["campaign_id", "user_id"])["timestamp"].min()
    shown = (
        events.query("event == 'view' and timestamp >= '2025-03-03T00:00Z'")
        .groupby("campaign_id")["user_id"]
        .unique()
    )
    campaigns, lifts = read_roster(trained).active, []
    for campaign, evidence in zip(
        campaigns, map(Evidence.read, graph.evidence(trained, campaigns)), strict=True
    ):
        if evidence.tested_converters >= 50:
            later = first[campaign.id] >= "2025-03-03"
            reached = scores[campaign.id][scores.index.isin(shown[campaign.id])].drop(
                later.index[~later], errors="ignore"
            )
            labels, table = reached.index.isin(later.index), pd.DataFrame(map(dict, evidence.lift))[2:]
            lifts += [*within(table, "lift", true_lift(reached.to_numpy(), labels)[2:])]
            groups = pd.DataFrame(map(dict, evidence.calibration))
            assert groups["predicted"] @ groups["users"] == pytest.approx(groups["converters"].sum(), rel=0.4)
            assert (evidence.tested_on, evidence.tested_days) == ("later_days", 28)
    assert len(lifts) >= 8 and np.mean(lifts) >= 0.7
