import numpy as np
import pytest

from conv_assets.report.worth import read_worth
from conv_assets.response.blending import campaign_rates, choose_weight
from conv_assets.response.sample import LabelledRows

ROWS = 20_000


def drawn(rates, seed=0):
    label = np.random.default_rng(seed).random(ROWS) < rates
    return LabelledRows.of({}, label, np.zeros(ROWS, np.int32))


@pytest.mark.parametrize("true_weight", [0, 0.5, 1])
def test_a_model_is_served_as_far_as_it_is_right(true_weight):
    own, model = np.full(ROWS, 0.1), np.resize([0.02, 0.1, 0.18], ROWS)
    weight, _ = choose_weight(own, model, drawn(own + true_weight * (model - own)))
    assert true_weight - 0.15 <= weight <= true_weight + 0.05


def test_a_model_that_is_too_high_is_hardly_served():
    own = np.full(ROWS, 0.1)
    assert choose_weight(own, 1.43 * own, drawn(own))[0] < 0.1


def test_no_row_chooses_the_weight_that_it_is_evaluated_with():
    own, model, rows = np.full(ROWS, 1e-5), np.full(ROWS, 1e-5), drawn(0)
    model[7], rows.label[7] = 0.9, True
    weight, by_row = choose_weight(own, model, rows)
    assert weight > 0.3 and by_row[7] == 0


def test_a_small_campaigns_rate_leans_on_the_others_and_a_large_ones_does_not():
    campaign = np.repeat([0, 1, 2], [9995, 9995, 10])
    rows = drawn(np.array([0.05, 0.15, 0])[campaign])
    rows.campaign[:] = campaign
    rates, overall = campaign_rates(rows, 4)
    assert rates[:2] == pytest.approx([0.05, 0.15], rel=0.08)
    assert 0.05 < rates[2] < rates[3] == overall


def test_a_conversion_is_worth_the_mean_order(reading):
    """Two orders in three are of 10, and the third of 100."""
    worth = read_worth(reading)
    assert worth["mean_value"].mean() == pytest.approx(40, rel=0.05)
    assert worth["revenue"].tolist() == (worth["conversions"] * worth["mean_value"]).tolist()
