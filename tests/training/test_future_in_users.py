"""`users` is an export, made after all that the logs hold. None of that future may reach a model."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.backtest import run_backtest
from conv_assets.project import Project, tables
from conv_assets.stages import train

USERS, DAYS = 4000, 84
START = pd.Timestamp("2025-01-06")
IDS = np.array([f"u{k}" for k in range(USERS)])


def events(users, days, **columns):
    return pd.DataFrame({"user_id": IDS[users], "timestamp": START + pd.to_timedelta(days, "D"), **columns})


def shop_log(random, chance_to_buy=0.25):
    """Simulated visits, and one purchase of the advertised item by users drawn by lot."""
    visitors = np.concatenate([np.arange(USERS), random.integers(USERS, size=4 * USERS)])
    days = np.concatenate([random.uniform(0, 7, USERS), random.uniform(0, DAYS, 4 * USERS)])
    visits = events(visitors, days, item_id=random.choice(list("ABCDEFGH"), len(days)), kind="page_view")
    buyers = np.flatnonzero(random.random(USERS) < chance_to_buy)
    orders = events(buyers, random.uniform(14, DAYS, len(buyers)), item_id="kettle", kind="purchase")
    return pd.concat([visits, orders]), np.isin(np.arange(USERS), buyers)


def write_project(folder, users, activity, ad_events=None):
    (folder / "input").mkdir()
    for name, rows in {"users": users, "activity": activity, "ad_events": ad_events}.items():
        if rows is not None:
            rows.to_parquet(folder / "input" / f"{name}.parquet", index=False)
    (folder / "input" / "campaigns.csv").write_text("campaign_id,goal_item\nkettle,kettle\n")
    (folder / "settings.toml").write_text('[features]\nlasting_columns = ["shoe_size"]')
    return Project.open(folder)


def evaluation(project):
    train(project)
    return project.store.get("evaluation/kettle").folder.read_frame(tables.ROWS)


def export_of_users(random, activity, is_buyer, of_buyers, of_others):
    """Rows and columns worked out from the whole log, under names that give nothing away, and lasting traits."""
    by_user = activity.groupby("user_id")["timestamp"]
    from_the_log = [
        by_user.size().reindex(IDS).to_numpy(),
        (START - by_user.max()).dt.days.reindex(IDS).to_numpy(),
        np.where(is_buyer, "gold", "basic"),
        is_buyer + random.normal(0, 0.5, USERS),
    ]
    names = random.choice(
        ["colour", "c17", "segment", "cluster", "state", "rank", "age_of_account"], 4, replace=False
    )
    users = pd.DataFrame({"user_id": IDS, **dict(zip(names, from_the_log, strict=True))})
    users["country"] = random.choice(["DE", "AT", "CH"], USERS, p=[0.8, 0.1, 0.1])
    users["shoe_size"] = np.where(
        is_buyer | (random.random(USERS) < 0.5), random.choice(["s", "l"], USERS), None
    )
    return users[random.random(USERS) < np.where(is_buyer, of_buyers, of_others)]


@pytest.mark.parametrize(
    ("seed", "of_buyers", "of_others"), [(0, 1, 1), (1, 1, 0), (2, 0.75, 0.55), (3, 0.2, 0.9), (4, 0.6, 0.6)]
)
def test_chance_reads_half_whatever_users_takes_from_the_whole_log(tmp_path, seed, of_buyers, of_others):
    random = np.random.default_rng(seed)
    activity, is_buyer = shop_log(random)
    users = export_of_users(random, activity, is_buyer, of_buyers, of_others)
    rows = evaluation(write_project(tmp_path, users, activity))
    assert rows["auc"].between(0.44, 0.56).all(), rows[["model", "auc"]]


def test_a_backtest_of_chance_reads_half_too(tmp_path):
    random = np.random.default_rng(5)
    activity, is_buyer = shop_log(random)
    users = export_of_users(random, activity, is_buyer, 1, 0.3)
    rows = run_backtest(write_project(tmp_path, users, activity), rounds=1)
    assert rows["auc"].between(0.44, 0.56).all(), rows[["model", "auc"]]


def test_an_empty_profile_does_not_stand_for_a_converter(tmp_path):
    """Everyone is shown the ad, half of them never visit, and only buyers have a row."""
    random = np.random.default_rng(6)
    activity, is_buyer = shop_log(random)
    activity = activity[activity["user_id"].isin(IDS[::2]) | (activity["kind"] == "purchase")]
    views = events(np.arange(USERS), random.uniform(1, 7, USERS), event="view", campaign_id="kettle")
    users = pd.DataFrame({"user_id": IDS[is_buyer], "country": "DE", "tier": "gold"})
    project = write_project(tmp_path, users, activity, views)
    rows = evaluation(project)
    assert rows["auc"].between(0.42, 0.58).all(), rows[["model", "auc"]]
    examples = project.store.get("seed_set/kettle").folder.read_frame(tables.ROWS)
    assert examples["user_id"].isin(IDS[::2]).all()


@pytest.mark.parametrize(("of_buyers", "of_others", "least_auc"), [(0.6, 0.6, 0.68), (0.75, 0.55, 0.62)])
def test_a_real_demographic_still_counts(tmp_path, of_buyers, of_others, least_auc):
    random = np.random.default_rng(7)
    is_woman = random.random(USERS) < 0.5
    activity, is_buyer = shop_log(random, np.where(is_woman, 0.45, 0.03))
    users = pd.DataFrame({"user_id": IDS, "gender": np.where(is_woman, "f", "m")})
    users = users[random.random(USERS) < np.where(is_buyer, of_buyers, of_others)]
    rows = evaluation(write_project(tmp_path, users, activity))
    assert rows.loc[rows["served"], "auc"].item() > least_auc
