"""The asset `forecast`, and the figures of a list with limits, on a simulated shop whose rates are known."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.evaluation import calibration_sample
from conv_assets.evaluation.measured import Evidence
from conv_assets.evaluation.population import Population
from conv_assets.features.profiles import Profiles
from conv_assets.project import Project
from conv_assets.stages import build
from conv_assets.training.pooled import Pooled
from tests.logs import write_logs

START, DAYS, USERS, ITEMS = pd.Timestamp("2025-01-06"), 126, 1500, 20
AS_OF = START + pd.Timedelta(days=DAYS)
TEST_DAY = AS_OF - pd.Timedelta(days=28)
CAMPAIGNS = """campaign_id,goal_item,repeat,horizon_days,audience_only,audience_max_probability
first,item0,false,28,,
again,item0,true,28,,
week,item0,true,7,,
lapsed,item0,true,28,idle > 14,
capped,item0,true,28,,0.2
launch,unsold,false,28,,
"""


@pytest.fixture(scope="module")
def orders():
    """Users buy at steady rates of their own, also for 28 days after the as-of day. Four items are launched late."""
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(1, 0.09, USERS) * (DAYS + 28))
    users = np.repeat(np.arange(USERS), counts)
    days = random.integers(0, DAYS + 28, len(users))
    items = np.where(random.random(len(users)) < 0.1, 0, random.integers(1, ITEMS, len(users)))
    is_on_sale = (items < ITEMS - 4) | ((days >= 60) & (random.random(len(users)) < 0.2))
    rows = {
        "user_id": [f"u{user}" for user in users],
        "timestamp": START + pd.to_timedelta(days, "D") + pd.Timedelta(hours=12),
        "kind": "purchase",
        "item_id": [f"item{item}" for item in items],
    }
    return pd.DataFrame(rows)[is_on_sale]


def open_shop(data, orders, campaigns=CAMPAIGNS):
    (data / "input").mkdir(parents=True)
    orders[orders["timestamp"] < AS_OF].to_parquet(data / "input/activity.parquet", index=False)
    (data / "input/campaigns.csv").write_text(campaigns)
    (data / "settings.toml").write_text('[traits.idle]\nmeasure = "days_since"\n')
    return Project.open(data)


def converters(orders, day, days, repeat):
    """Return the users known on `day` who then bought item0 within so many days."""
    before, goal = orders[orders["timestamp"] < day], orders[orders["item_id"] == "item0"]
    listable = set(before["user_id"]) - (
        set() if repeat else set(goal.loc[goal["timestamp"] < day, "user_id"])
    )
    return listable & set(goal.loc[goal["timestamp"].between(day, day + pd.Timedelta(days=days)), "user_id"])


@pytest.fixture(scope="module")
def forecast(orders, tmp_path_factory):
    project = open_shop(tmp_path_factory.mktemp("shop"), orders)
    build(project, ["forecast"])
    return project.read("forecast").set_index("campaign_id")


@pytest.mark.parametrize(
    ("campaign", "days", "repeat"), [("first", 28, False), ("again", 28, True), ("week", 7, True)]
)
def test_a_forecast_counts_the_users_who_can_be_listed(forecast, orders, campaign, days, repeat):
    row = forecast.loc[campaign]
    assert row["learned_from"] == "catalogue"
    assert row["test_converters"] == len(converters(orders, TEST_DAY, days, repeat))
    assert row["test_expected"] == pytest.approx(row["test_converters"], rel=0.3)
    assert row["expected"] == pytest.approx(len(converters(orders, AS_OF, days, repeat)), rel=0.25)
    assert row["expected_low"] < row["expected"] < row["expected_high"] < 1.5 * row["expected"]


def test_a_launch_has_the_level_of_the_items_launched_before(forecast, orders):
    late_items = orders[orders["item_id"].isin([f"item{item}" for item in range(ITEMS - 4, ITEMS)])]
    first_weeks = late_items[late_items["timestamp"] < START + pd.Timedelta(days=60 + 28)]
    assert forecast.at["launch", "learned_from"] == "launches"
    assert forecast.at["launch", "expected"] == pytest.approx(len(first_weeks) / 4, rel=0.25)


def test_the_forecast_for_the_test_day_is_the_one_that_a_run_on_that_day_makes(forecast, orders, tmp_path):
    project = open_shop(tmp_path, orders)
    build(project, ["forecast"], TEST_DAY.date())
    then = project.read("forecast").set_index("campaign_id")
    np.testing.assert_allclose(forecast["test_expected"], then["expected"], rtol=1e-6)
    assert forecast["test_users"].tolist() == then["users"].tolist()


def test_campaigns_with_ads_learn_from_each_other_and_set_the_level_of_their_scores(trained):
    forecast = trained.read("forecast").set_index("campaign_id")
    assert set(forecast["learned_from"]) - {"launches"} == {"campaigns"}
    for campaign_id, row in forecast.iterrows():
        facts = trained.store.get(f"evaluation/{campaign_id}").meta
        assert facts["forecast_rate"] * row["users"] == pytest.approx(row["expected"])
        assert facts["forecast_error"] == row["error"]


@pytest.mark.slow
def test_a_list_with_limits_is_measured_on_its_own_population(orders, tmp_path):
    project = open_shop(tmp_path, orders)
    build(project, ["evidence"])
    everyone, lapsed, capped = (
        Evidence.read(project.store.get(f"evidence/{key}")) for key in ("again", "lapsed", "capped")
    )
    last_order = orders[orders["timestamp"] < TEST_DAY].groupby("user_id")["timestamp"].max()
    idle = set(last_order.index[(TEST_DAY - last_order.dt.normalize()).dt.days > 14])
    assert (everyone.population, lapsed.population) == (None, "idle > 14")
    assert lapsed.tested_users == pytest.approx(len(idle), rel=0.02)
    assert lapsed.tested_converters == len(idle & converters(orders, TEST_DAY, 28, repeat=True))
    assert lapsed.auc(lapsed.served).positives == lapsed.tested_converters
    assert capped.tested_rate < 0.2 < everyone.calibration[-1].observed
    assert capped.auc(capped.served).auc < everyone.auc(everyone.served).auc - 0.03


def test_a_cap_on_scores_is_scaled_from_the_tested_period_to_the_horizon():
    weekly, weights = np.array([0.01, 0.02, 0.03, 0.04]), np.ones(4)
    assert Population().members(weekly, weights, 0.1) is None
    capped = Population(np.array([False, True, True, True]), max_probability=0.1)
    assert capped.members(weekly, weights, rate=0.1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("days", [1, 3, 20])
def test_a_log_of_a_few_days_with_only_ad_events_to_convert_in_gives_a_forecast(tmp_path, days):
    """Of 2,000 users who have been known for a month, 10 convert on each day of the ads."""
    activity = [
        (f"u{user}", day + 0.5, "news") for user in range(2000) for day in (user % 10, 30 + user % days)
    ]
    conversions = [(f"u{user}", 30.5 + user % days, "conversion", "old") for user in range(10 * days)]
    views = [(f"u{user}", 29.5 + days, "view", "new") for user in range(50)]
    project = write_logs(tmp_path, activity, conversions + views)
    build(project, ["forecast"])
    new, old = project.read("forecast").itertuples()
    assert (old.users, old.learned_from) == (2000 - 10 * days, "campaigns")
    assert old.expected == pytest.approx(230, rel=0.15)
    assert new.learned_from == "launches"
    assert 0 < new.expected < old.expected / 2


def test_the_calibration_sample_favours_active_users_and_still_stands_for_all(trained, monkeypatch):
    profiles, encoder = Profiles.open(trained), Pooled.open(trained).space.encoder
    monkeypatch.setattr(calibration_sample, "SAMPLE_SIZE", 10**9)
    everyone = calibration_sample.draw_calibration_sample(trained, profiles, encoder)
    monkeypatch.setattr(calibration_sample, "SAMPLE_SIZE", len(everyone.weights) // 3)
    sample = calibration_sample.draw_calibration_sample(trained, profiles, encoder)
    all_counts, sampled_counts = (drawn.users.snapshot.counts.sum(axis=1) for drawn in (everyone, sample))
    assert len(sample.weights) == pytest.approx(len(everyone.weights) / 3, rel=0.15)
    assert sampled_counts.mean() > 1.2 * all_counts.mean()
    assert sample.weights @ sampled_counts == pytest.approx(all_counts.sum(), rel=0.1)
