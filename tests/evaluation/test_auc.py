import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from conv_assets.evaluation.auc import cross_validated_auc
from conv_assets.evaluation.choice import served_model
from conv_assets.maths.calibration import fit_intercept, fit_slope
from conv_assets.maths.folds import Split


def split_of(labels, periods=0):
    zeros = np.zeros(len(labels), int)
    return Split(
        labels,
        np.arange(len(labels)) % 3,
        zeros + periods,
        np.arange(len(labels)) / len(labels),
        zeros,
        zeros,
    )


def test_auc_is_the_mean_over_converters_of_scikit_learns_within_each_stratum():
    random = np.random.default_rng(0)
    labels, periods = random.random(900) < 0.2, random.integers(4, size=900)
    scores, split = np.round(labels + random.normal(size=900)), split_of(labels, periods)
    strata = [(periods == period) & (split.folds == fold) for period in range(4) for fold in range(3)]
    aucs = [roc_auc_score(labels[rows], scores[rows]) for rows in strata]
    expected = np.average(aucs, weights=[labels[rows].sum() for rows in strata])
    assert cross_validated_auc(split, scores).auc == pytest.approx(expected)
    assert cross_validated_auc(split, periods * 1.0).auc == 0.5


def test_too_few_converters_give_no_auc():
    assert np.isnan(cross_validated_auc(split_of(np.arange(90) < 2), np.arange(90.0)).auc)


@pytest.mark.parametrize("converters", [6, 100])
def test_intervals_cover_a_known_auc(converters):
    random, labels = np.random.default_rng(0), np.arange(600) < converters
    found = [cross_validated_auc(split_of(labels), labels + random.normal(size=600)) for _ in range(400)]
    assert 0.92 <= np.mean([each.auc_low <= norm.cdf(2**-0.5) <= each.auc_high for each in found]) <= 0.995


def test_intervals_cover_chance_when_models_fit_noise():
    random, labels, covered = np.random.default_rng(0), np.arange(900) < 90, []
    split = split_of(labels)
    for _ in range(300):
        x = random.normal(size=(900, 40))
        weights = [(labels - 0.1)[split.folds != fold] @ x[split.folds != fold] for fold in range(3)]
        found = cross_validated_auc(split, x @ np.transpose(weights))
        covered.append(found.auc_low <= 0.5 <= found.auc_high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize(
    ("positives", "local", "served"),
    [
        (12, [0.99] * 4, "global_local"),
        (900, [0.7, 0.7, 0.61, 0.7], "global_local"),
        (900, [0.7] * 4, "local"),
    ],
)
def test_only_a_clear_and_steady_lead_changes_the_served_model(positives, local, served):
    assert served_model({"global_local": np.full(4, 0.6), "local": np.array(local)}, positives) == served


def test_calibration_recovers_the_true_line_from_sampled_negatives():
    random = np.random.default_rng(0)
    scores = random.normal(size=400_000)
    labels = random.random(len(scores)) < expit(1.3 * scores - 6)
    kept = labels | (random.random(len(scores)) < 0.02)
    slope = fit_slope(scores[kept], labels[kept], expected=0.5)
    intercept = fit_intercept(slope * scores[kept], np.where(labels[kept], 1, 50), labels.mean())
    assert (slope, intercept) == pytest.approx((1.3, -6), abs=0.12)
