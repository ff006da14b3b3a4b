from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import metrics

from conv_assets.response.churn import survival
from conv_assets.response.drift import daily_drift
from conv_assets.response.hashing import collision_rate, feature_columns, feature_keys, hash_texts
from conv_assets.response.metrics import calibration_bins, measure
from conv_assets.response.model import HashedModel
from conv_assets.response.sample import LabelledRows
from conv_assets.response.selection import select

VARIANCES = {("a",): 0.5, ("a", "b"): 0.1}


def draw(seed, count=2000):
    random = np.random.default_rng(seed)
    a, b = random.integers(1, 5, (2, count)).astype(np.uint32)
    return LabelledRows.of({"a": a, "b": b}, random.random(count) < 0.1 * a, np.zeros(count, int))


def one_hot(model, rows):
    columns = feature_columns(rows.fields, model.features, model.bits)
    return np.column_stack([*((columns == c).sum(axis=0) for c in model.columns[:-1]), np.ones(len(rows))])


@pytest.mark.parametrize(("rate", "youngest"), [(1, 1), (0.2, 1), (1, 0.05)])
def test_an_update_finds_the_posterior_mode(rate, youngest):
    before = HashedModel.fit(draw(0, 300), VARIANCES, 24)
    rows = replace(draw(1), rate=np.full(2000, rate), maturity=np.linspace(youngest, 1, 2000))
    x = one_hot(before, rows)

    def objective(w):
        seen = expit(x @ w) * rows.maturity
        kept = seen / (seen + rate * (1 - seen))
        prior = ((w - before.mean) ** 2 / before.variance).sum() / 2
        return prior - np.log(np.where(rows.label, kept, 1 - kept)).sum()

    after = before.updated(rows)
    assert after.mean == pytest.approx(minimize(objective, before.mean).x, abs=0.02)
    if youngest == 1:
        p = expit(x @ after.mean - np.log(rate))
        assert 1 / after.variance == pytest.approx(1 / before.variance + p * (1 - p) @ x**2)


def test_a_day_without_positives_does_not_wipe_out_the_model():
    rows = draw(0)
    model = HashedModel.fit(rows, VARIANCES, 24)
    after = model.updated(replace(rows[:5], label=np.zeros(5, bool)))
    assert 0.98 < expit(after.scores(rows.fields)).sum() / expit(model.scores(rows.fields)).sum() < 1


def test_unseen_values_are_at_their_prior():
    model, fields = HashedModel.fit(draw(0), VARIANCES, 24), dict.fromkeys("ab", np.array([99], np.uint32))
    assert model.scores(fields) == model.mean[-1]
    spread = model.scores(fields, np.ones(1)) - model.scores(fields)
    assert spread**2 == pytest.approx(0.6 + model.variance[-1])


def test_hashes_never_change_since_stored_models_rest_on_them():
    def fnv_then_splitmix(text):
        value = 0xCBF29CE484222325
        for byte in text.encode():
            value = (value ^ byte) * 0x100000001B3 % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            value = (value ^ value >> shift) * factor % 2**64
        return value >> 32

    texts = pa.array(["skipped", "a", None, "Zoë", ""])[1:]
    assert hash_texts(texts).tolist() == [fnv_then_splitmix("a"), 0, fnv_then_splitmix("Zoë"), 0]


def test_collisions_are_as_rare_as_chance():
    fields = {"a": hash_texts(pa.array(range(20_000)))}
    keys = feature_keys(fields | {"b": fields["a"]}, [("a",), ("b",), ("a", "b")]).ravel()
    assert collision_rate(keys, 18) == pytest.approx(1 - np.exp(-60_000 / 2**18), abs=0.01)


def test_metrics_match_scikit_learn_with_weights_and_ties():
    rows = replace(draw(2), rate=np.tile([0.1, 0.5], 1000))
    scores, weighted = 0.4 * rows.fields["a"] - 4, {"sample_weight": rows.weight}
    found, rate = measure(scores, rows), np.average(rows.label, weights=rows.weight)
    loss, constant = (
        metrics.log_loss(rows.label, p, **weighted) for p in (expit(scores), np.full(2000, rate))
    )
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(rows.label, scores, **weighted))
    assert found["auprc"] == pytest.approx(metrics.average_precision_score(rows.label, scores, **weighted))
    assert found["normalised_log_loss"] == pytest.approx(loss / constant)
    assert found["calibration"] == pytest.approx(np.average(expit(scores), weights=rows.weight) / rate)
    bins = calibration_bins(scores, rows)
    assert np.average(bins["observed"], weights=bins["rows"]) == pytest.approx(rate, rel=0.01)


def test_a_constant_earns_nothing_from_the_age_of_clicks():
    maturity = np.linspace(0.01, 1, 5000)
    label = np.random.default_rng(0).random(5000) < 0.5 * maturity
    found = measure(np.zeros(5000), replace(LabelledRows.of({}, label, np.zeros(5000)), maturity=maturity))
    assert found["auroc"] == 0.5
    assert 1 <= found["normalised_log_loss"] < 1.001


def test_selection_sees_through_ids_noise_and_leaks():
    random, count = np.random.default_rng(0), 20_000
    fields = {name: random.integers(1, 3, count) for name in ("campaign_id", "x", "y", "noise")}
    label = random.random(count) < np.where(fields["x"] == fields["y"], 0.2, 0.05)
    fields |= {"id": np.arange(count), "clicked_at": label * np.arange(count)}
    rows = LabelledRows.of({k: v.astype(np.uint32) for k, v in fields.items()}, label, np.zeros(count))
    variances, ranking = select(rows, 14_000, 24, 10)
    verdicts = {candidate.fields: candidate.verdict for candidate in ranking}
    assert [feature for feature in variances if len(feature) > 1] == [("x", "y")]
    assert (verdicts["id",], verdicts["clicked_at",]) == ("never recurs", "gives the label away")
    assert not {("id",), ("clicked_at",)} & set(variances)
    assert variances.get(("noise",), 0) < variances["x", "y"] / 10


def test_drift_is_found_in_the_field_that_has_it():
    random, day = np.random.default_rng(0), np.repeat(np.arange(20), 2000)
    a, b = random.integers(10, size=(2, len(day))).astype(np.uint32)
    logits = random.normal(0, 0.16, (20, 10)).cumsum(axis=0)[day, a] + 0.1 * b - 1
    rows = LabelledRows.of({"a": a, "b": b}, random.random(len(day)) < expit(logits), day)
    drift = daily_drift(HashedModel.fit(rows, {("a",): 0.5, ("b",): 0.5}, 24), rows)
    assert drift[:2] == pytest.approx([0.16**2, 0])


def test_survival_counts_live_ids_only_while_they_are_watched():
    ids = pd.DataFrame({"days": [1, 2, 2, 4], "ended": [True, False, True, True]})
    assert survival(ids["days"].to_numpy(), ids["ended"].to_numpy()) == pytest.approx([1, 0.75, 0.5, 0.5, 0])
