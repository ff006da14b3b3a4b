import numpy as np
import pandas as pd
import pytest

from conv_assets import response
from conv_assets.defs.checks import tracking_result
from conv_assets.maths.outages import find_outages
from conv_assets.report.response import response_section
from conv_assets.report.worth import read_worth
from tests.response.logs import MONDAY, run, week, write


def counts(campaigns=6, smallest=20):
    """Campaigns of very different sizes and rates, which vary by 30% from day to day."""
    random = np.random.default_rng(0)
    exposure = np.geomspace(smallest, 100_000, campaigns)[:, None] * np.ones(56)
    rates = random.uniform(0.005, 0.05, (campaigns, 1)) * random.lognormal(0, 0.3, exposure.shape)
    return exposure, random.poisson(exposure * rates).astype(float)


def test_sound_logs_a_burst_and_a_halved_rate_are_no_outages():
    exposure, positives = counts(campaigns=200)
    positives[150, 20] *= 1000
    positives[199, 30:] //= 2
    assert not find_outages(exposure, positives).any()


@pytest.mark.parametrize(("campaigns", "kept"), [([3], 0), ([5], 0), ([4], 0.03), (slice(None), 0)])
@pytest.mark.parametrize("days", [slice(49, 56), slice(0, 7), slice(20, 21), slice(10, 56)])
def test_the_lost_days_of_one_campaign_or_of_all_are_found(campaigns, kept, days):
    exposure, positives = counts(smallest=10_000)
    is_lost = np.zeros(exposure.shape, bool)
    is_lost[campaigns, days] = True
    found = find_outages(exposure, np.where(is_lost, np.round(kept * positives), positives))
    assert found[is_lost].all() and not found[~is_lost.any(axis=1)].any()
    assert (found & ~is_lost).sum(axis=1).max() <= 2  # the days beside it, if they are low


WEEKS = pd.concat(week(number) for number in (-2, -1, 0))
PROBE = week(9, 400).query("event == 'view'")


def mean_prices(project):
    return response.predict(project, PROBE).groupby("campaign_id")[["p_click", "p_conversion"]].mean()


def test_a_broken_tracker_moves_no_price_and_fails_a_check_that_names_the_days(three_weeks, tmp_path):
    is_lost = (WEEKS["campaign_id"] == "a") & (WEEKS["event"] == "click") & (WEEKS["timestamp"] >= MONDAY)
    project = run(write(tmp_path, {"log": WEEKS[~is_lost]}))
    change = (mean_prices(project) / mean_prices(three_weeks) - 1).abs()
    assert change.drop("a").max(axis=None) < 0.05 and change.at["a", "p_click"] < 0.1
    result = tracking_result(project)
    assert not result.passed and tracking_result(three_weeks).passed
    for text in (result.metadata["finding"].value, response_section(project)):
        assert "a had 0 clicks" in text and "from 2025-01-20 to 2025-01-26" in text
    assert read_worth(project).set_index("campaign_id").at["a", "basis"] == "earlier days"


@pytest.mark.slow
def test_campaigns_that_never_had_a_response_teach_nothing_and_are_worth_little(tmp_path):
    events = pd.concat(week(number, 6000) for number in (-2, -1, 0))
    untracked = "(campaign_id == 'a' and event == 'click') or (campaign_id == 'b' and event == 'conversion')"
    prices = mean_prices(run(write(tmp_path, {"log": events[~events.eval(untracked)]})))
    assert prices.at["a", "p_click"] < 0.001 and prices.at["b", "p_conversion"] < 0.002
    assert prices.loc[["c", "d"]].mean().tolist() == pytest.approx([0.125, 1 / 3], rel=0.12)
