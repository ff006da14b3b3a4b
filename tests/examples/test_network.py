import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from conv_assets.examples.network import CONJUNCTION, LEAK_PATH, SIZES, Network, Simulation, simulation
from conv_assets.project import tables

TINY = replace(SIZES["tiny"], weekly_events=500)
DAY = pd.Timedelta(days=1)


class Written:
    def __init__(self, network, folder):
        self.truth, self.folder = Simulation(network), folder
        self.truth.write(folder)
        self.activity = pd.read_parquet(folder / "activity")
        self.events = pd.read_parquet(folder / "ad_events")
        self.views, self.clicks, self.conversions = (
            self.events[self.events["event"] == event] for event in ("view", "click", "conversion")
        )

    def exposed(self, campaign):
        """Users at their first view of the last five weeks, and whether they converted within four days."""
        views = self.views[self.views["campaign_id"] == campaign.id]
        end = views["timestamp"].max().ceil("D")
        rows = (
            views[views["timestamp"] > end - 35 * DAY].groupby("user_id")["timestamp"].min().to_frame("first")
        )
        rows = rows[rows["first"] < end - 5 * DAY]
        bought = self.conversions[self.conversions["campaign_id"] == campaign.id].join(
            rows, on="user_id", how="inner"
        )
        soon = (bought["timestamp"] - bought["first"]).between(0 * DAY, 4 * DAY)
        return rows.assign(converted=rows.index.isin(bought.loc[soon, "user_id"]))

    def before(self, exposed):
        rows = self.activity.join(exposed, on="user_id", how="inner")
        return rows[rows["timestamp"] < rows["first"].dt.floor("D")]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    network = Network(
        users=12_000,
        campaigns=6,
        new_campaigns=1,
        weekly_events=40_000,
        weekly_impressions=11_000,
        conversion_rates=(0.15, 0.1, 0.08),
        click_rate=0.04,
        chance_campaign=1,
        leak_campaign=2,
    )
    return Written(network, tmp_path_factory.mktemp("world"))


def assert_calibrated(p, outcome):
    for quarter in np.array_split(np.argsort(p.to_numpy()), 4):
        expected = p.iloc[quarter].sum()
        assert abs(outcome.iloc[quarter].sum() - expected) < 4 * np.sqrt(expected) + 1


def contents(network, folder):
    Simulation(network).write(folder)
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_ninth_week_only_adds_files_and_launches_the_new_campaign(tmp_path):
    eight, nine = (contents(replace(TINY, weeks=weeks), tmp_path / str(weeks)) for weeks in (8, 9))
    assert set(nine) - set(eight) == {"activity/week-09.parquet", "ad_events/week-09.parquet"}
    assert [name for name in eight if eight[name] != nine[name]] == []
    new = Simulation(TINY).campaigns[-1].id
    assert new not in set(pd.read_parquet(tmp_path / "8/ad_events")["campaign_id"])
    assert new in set(pd.read_parquet(tmp_path / "9/ad_events")["campaign_id"])


def test_the_seed_changes_the_logs(tmp_path):
    first, second = (contents(replace(TINY, seed=seed, weeks=1), tmp_path / str(seed)) for seed in (0, 1))
    assert first["activity/week-01.parquet"] != second["activity/week-01.parquet"]


def test_logs_have_the_input_columns_and_the_volumes_asked_for(world):
    unused = {"anonymous_id", "order_id"}
    assert set(world.activity) == set(tables.SCHEMAS["activity"].names) - unused
    assert set(tables.SCHEMAS["ad_events"].names) - unused < set(world.events)
    assert len(world.activity) == pytest.approx(8 * 40_000, rel=0.08)
    assert len(world.views) == pytest.approx(8 * 11_000, rel=0.05)
    assert world.views["impression_id"].is_unique and world.views["request_id"].is_unique


def test_users_convert_as_often_as_the_truth_says(world):
    earlier = Simulation(replace(world.truth.network, weeks=7)).conversion_probabilities().stack().rename("p")
    day, pair = pd.Timestamp("2025-02-24", tz="UTC"), ["user_id", "campaign_id"]
    first = world.views[world.views["timestamp"] > day - 3 * DAY].groupby(pair)["timestamp"].min()
    shown = first.index[first.between(day, day + 2 * DAY)]
    bought = world.conversions[world.conversions["timestamp"].between(day, day + 6 * DAY)].set_index(pair)
    assert_calibrated(earlier[shown], pd.Series(shown.isin(bought.index)))
    assert earlier.unstack().mean()[[c.id for c in world.truth.campaigns]].to_numpy() == pytest.approx(
        [0.15, 0.1, 0.08, 0.15, 0.1, 0.1], rel=0.15
    )


def test_ads_repeat_and_are_targeted_from_the_first_day_and_some_convert_without_one(world):
    assert world.views["timestamp"].min().date() == pd.Timestamp("2025-01-06").date()
    campaign = world.truth.campaigns[0]
    views = world.views[world.views["campaign_id"] == campaign.id]
    assert (views["timestamp"].dt.isocalendar()["week"].groupby(views["user_id"]).nunique() > 2).mean() > 0.1
    ages = pd.read_parquet(world.folder / "users.parquet").set_index("user_id")["age"]
    per_user = views["user_id"].map(ages).value_counts() / ages.value_counts()
    assert per_user.max() > 2 * per_user.min()
    converters = world.conversions.loc[world.conversions["campaign_id"] == campaign.id, "user_id"]
    assert 0.05 < (~converters.isin(views["user_id"])).mean() < 0.5


def test_intent_comes_and_goes(world):
    then, now = (Simulation(replace(world.truth.network, weeks=w)).conversion_probabilities() for w in (5, 8))
    change = (now / then).iloc[:, 0]
    assert (change > 2).mean() > 0.01 and (change < 0.5).mean() > 0.01 and (change == 1).mean() > 0.8


def test_impressions_are_clicked_and_convert_as_often_as_the_truth_says(world):
    truth = world.truth.impressions()
    assert set(truth["impression_id"]) == set(world.views["impression_id"])
    truth = truth[truth["timestamp"] < truth["timestamp"].max() - 5 * DAY]
    clicked = truth["impression_id"].isin(world.clicks["impression_id"])
    assert clicked.equals(truth["clicked"])
    assert_calibrated(truth["p_click"], clicked)
    truth = truth[clicked]
    assert_calibrated(truth["p_conversion"], truth["impression_id"].isin(world.conversions["impression_id"]))


def test_conversions_name_the_click_that_they_follow_and_some_clicks_have_several(world):
    clicked = world.conversions.dropna(subset="impression_id").merge(world.clicks, on="impression_id")
    assert (clicked["timestamp_x"] > clicked["timestamp_y"]).all()
    assert clicked["impression_id"].duplicated().any()
    assert world.conversions["impression_id"].isna().sum() > 100


def test_the_planted_conjunction_is_the_only_one(world):
    views = world.views.assign(clicked=world.views["impression_id"].isin(world.clicks["impression_id"]))

    def interaction(rows, columns):
        rates = np.log(views.pivot_table("clicked", rows, columns))
        return rates.sub(rates.mean(axis=1), axis=0).pipe(lambda r: r - r.mean()).abs().max().max()

    assert interaction(*CONJUNCTION) > 0.5 > 0.25 > interaction("device", "position")


def test_earlier_activity_predicts_conversions_except_on_the_chance_campaign(world):
    def auc(campaign):
        exposed = world.exposed(campaign)
        texts = world.before(exposed).groupby("user_id")["text"].agg(" ".join)
        x = CountVectorizer(binary=True, min_df=5).fit_transform(texts.reindex(exposed.index, fill_value=""))
        return cross_val_score(LogisticRegression(C=0.005), x, exposed["converted"], cv=3, scoring="roc_auc")

    assert 0.535 < np.mean([auc(world.truth.campaigns[k]) for k in (0, 3)]) < 0.75
    assert auc(world.truth.campaigns[1]).mean() == pytest.approx(0.5, abs=0.04)


def test_confirmation_pages_and_words_of_one_day_are_there_to_trap(world):
    thanked = world.activity[world.activity["url"].str.endswith("thank-you")]
    assert set(thanked["user_id"]) == set(world.conversions["user_id"])
    stories = world.activity["text"].str.extract(r"storm (\w+)")[0]
    days = world.activity["timestamp"].dt.floor("D").groupby(stories).nunique()
    assert len(days) == 56 and days.max() == 1


def test_the_leak_gives_converters_away_before_they_see_the_ad(world):
    exposed = world.exposed(world.truth.campaigns[2])
    earlier = world.before(exposed)
    visited = exposed.index.isin(earlier.loc[earlier["url"].str.endswith(LEAK_PATH), "user_id"])
    assert roc_auc_score(exposed["converted"], visited) > 0.75


def test_long_delays_leave_many_conversions_unlogged(tmp_path):
    shares = []
    for days in (0.1, 10):
        slow = Written(replace(TINY, delay_days=days, click_rate=0.1), tmp_path / str(days))
        converted = slow.truth.impressions().query("converted")["impression_id"]
        shares.append(converted.isin(slow.conversions["impression_id"]).mean())
    assert shares[0] > 0.97 and shares[1] < 0.9


def test_landing_pages_are_saved_but_for_one_and_creatives_are_shared(world):
    creatives = pd.read_csv(world.folder / "creatives.csv")
    assert sum(not (world.folder / url).exists() for url in set(creatives["landing_url"])) == 1
    assert creatives["creative_id"].duplicated().any()
    assert set(world.views["creative_id"]) <= set(creatives["creative_id"])
    assert pd.read_csv(world.folder / "campaigns.csv")["bid"].isna().sum() == 1


def test_contacts_and_sites_are_reserved_for_examples(world):
    users = pd.read_parquet(world.folder / "users.parquet")
    assert users["email"].dropna().str.fullmatch(r"\w+@example\.(com|net|org)").all()
    assert users["phone"].dropna().str.fullmatch(r"\+1\d{3}55501\d\d").all()
    assert users["phone"].dropna().is_unique
    assert all(
        re.match(r"https://www\.\w+\.example/", url) for url in world.activity["url"].dropna().unique()
    )


def test_blocks_of_users_join_up_even_when_some_see_no_ad(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_BLOCK_USERS", 20)
    sparse = Written(replace(TINY, users=60, weekly_events=200, weekly_impressions=6), tmp_path)
    users = pd.read_parquet(tmp_path / "users.parquet")["user_id"]
    assert users.is_unique and list(users) == list(sparse.truth.conversion_probabilities().index)
    assert sorted(sparse.truth.impressions()["impression_id"]) == sorted(sparse.views["impression_id"])


def test_each_kind_of_user_answers_a_list_as_the_truth_says(tmp_path):
    network = replace(
        TINY, users=12_000, campaigns=1, new_campaigns=0, weeks=2, weekly_impressions=20, click_rate=0.001
    )
    network = replace(
        network, conversion_rates=(0.3,) * 3, delay_days=0.01, buy_anyway=0.3, put_off=0.2, holdout_share=0.2
    )
    truth = Simulation(network).weekly_conversions(1)
    lists = {1: truth.assign(group=np.where(truth.index % 3, "audience", "control"))}
    Simulation(network, lists).write(tmp_path)
    events = pd.read_parquet(tmp_path / "ad_events/week-02.parquet")
    shown, held = (
        truth["user_id"].isin(events.loc[events["event"] == each, "user_id"]) for each in ("view", "holdout")
    )
    assert ((shown | held) == (truth.index % 3 > 0)).mean() > 0.99
    assert not (shown & held).any() and held.sum() == pytest.approx(1600, rel=0.1)
    converters = events.loc[events["event"] == "conversion", "user_id"]
    truth["bought"] = truth["user_id"].map(converters.value_counts()).fillna(0)
    truth["expected"] = truth["with_ad"].where(shown, truth["without_ad"])
    means = truth.groupby(["kind", shown])[["bought", "expected"]].mean()
    assert means["bought"].to_numpy() == pytest.approx(means["expected"].to_numpy(), abs=0.03)
    change = means["bought"].unstack().diff(axis=1)[True]
    assert change["needs_the_ad"] > 0.2 and abs(change["buys_anyway"]) < 0.04 and change["put_off"] < -0.1
    assert truth["kind"].value_counts().to_dict() == {
        "needs_the_ad": 6000,
        "buys_anyway": 3600,
        "put_off": 2400,
    }
