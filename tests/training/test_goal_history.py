"""All campaigns share what a user's history with the goal means."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from conv_assets.features.profiles import Profiles
from conv_assets.project import Project
from conv_assets.report.explanation.explain import explain_user
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import train
from conv_assets.training.columns import GOAL_KEYS, GOAL_NAMES, PAIR_KEYS
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

USERS, DAYS, ITEMS = 900, 42, 30
START = pd.Timestamp("2025-01-06")
AS_OF = START + pd.Timedelta(days=DAYS)
STATED, INFERRED, LAUNCH = ["i0", "i1", "i2"], "i3", "i4"


def browsing_log():
    """Simulate visits to random items. A fifth lead to a cart, and a third of those to a purchase some days later."""
    random, visits = np.random.default_rng(0), 9 * USERS
    views = pd.DataFrame(
        {
            "user": random.integers(USERS, size=visits),
            "item": random.integers(ITEMS, size=visits),
            "kind": "view",
        }
    )
    views["day"] = random.integers(DAYS, size=visits)
    carts = views[random.random(visits) < 0.2].assign(kind="cart")
    orders = carts[random.random(len(carts)) < 1 / 3].assign(kind="purchase")
    orders["day"] += random.integers(3, 12, len(orders))
    log = pd.concat([views, carts, orders], ignore_index=True)
    log["timestamp"] = START + pd.to_timedelta(log["day"] + 0.5, "D") + pd.to_timedelta(log.index, "ms")
    log = log.assign(user_id="u" + log["user"].astype(str), item_id="i" + log["item"].astype(str))
    log = log.assign(category="c" + (log["item"] % 5).astype(str))
    is_launch_order = (log["item_id"] == LAUNCH) & (log["kind"] == "purchase")
    return log[(log["day"] < DAYS) & ~is_launch_order].drop(columns=["user", "item"])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("shop"), browsing_log()
    (folder / "input").mkdir()
    log.drop(columns="day").to_parquet(folder / "input/activity.parquet", index=False)
    goals = pd.DataFrame(
        {"campaign_id": [*STATED, LAUNCH], "goal_item": [*STATED, LAUNCH], "goal_kind": "purchase"}
    )
    goals.to_csv(folder / "input/campaigns.csv", index=False)
    orders = log[(log["item_id"] == INFERRED) & (log["kind"] == "purchase")]
    conversions = orders[["user_id", "timestamp"]].assign(event="conversion", campaign_id=INFERRED)
    conversions.to_parquet(folder / "input/ad_events.parquet", index=False)
    project = Project.open(folder)
    train(project, AS_OF.date())
    return project, log


def goal_columns(project, campaign_id, users):
    """Return the users' goal columns without their scales."""
    space = Pooled.open(project).space
    pairing = space.view(campaign_id, space.words_of(campaign_id)).pairing
    columns = replace(pairing, goal_scale=np.ones(len(GOAL_KEYS), np.float32)).columns(users)
    return pd.DataFrame(columns[:, len(PAIR_KEYS) :], columns=GOAL_KEYS)


@pytest.mark.parametrize("item", [STATED[0], INFERRED])
def test_an_example_reads_the_events_before_its_day_and_no_others(shop, item):
    project, log = shop
    seed_set = SeedSet.open(project, item)
    examples = seed_set.examples()[["user_id", "day"]].rename(columns={"day": "cutoff"})
    examples["cutoff"] -= (START - pd.Timestamp(0)).days
    events = examples.reset_index().merge(log)
    events["age"] = events["cutoff"] - events["day"]
    events = events[events["age"].between(1, Profiles.open(project).facts.profile_days)]
    if item == INFERRED:
        first_orders = (
            log[(log["item_id"] == item) & (log["kind"] == "purchase")].groupby("user_id")["day"].min()
        )
        is_known = events["cutoff"] > first_orders.nsmallest(2).max()
        assert not is_known.all()
        events = events[is_known]

    columns = goal_columns(project, item, Pooled.open(project).space.encode(seed_set))
    on_item = events["item_id"] == item
    for count, recency, rows in [
        ("goal_views", "recent_goal_view", on_item & (events["kind"] == "view")),
        ("goal_carts", "recent_goal_cart", on_item & (events["kind"] == "cart")),
        ("category_events", "recent_category_event", events["category"] == f"c{item[1:]}"),
    ]:
        ages = events[rows].groupby("index")["age"].agg(["size", "min"]).reindex(examples.index)
        assert ages["size"].sum() > 20
        assert columns[count].to_numpy() == pytest.approx(np.log1p(ages["size"].fillna(0)), abs=1e-5)
        assert columns[recency].to_numpy() == pytest.approx((0.5 ** (ages["min"] / 14)).fillna(0), abs=1e-5)


def test_a_launch_lists_those_who_carted_its_product_and_says_so(shop):
    project, log = shop
    pooled, user_ids = Pooled.open(project), log["user_id"].unique()
    assert pooled.position(LAUNCH) is None
    users = pooled.space.encoder.encode(Profiles.open(project).at(user_ids, pooled.facts.as_of))
    scores = Model.calibrated(project, pooled, LAUNCH).logits(users)
    carts = log[(log["item_id"] == LAUNCH) & (log["kind"] == "cart") & (log["day"] >= DAYS - 10)]
    assert roc_auc_score(np.isin(user_ids, carts["user_id"]), scores) > 0.95

    [explanation] = explain_user(project, user_ids[scores.argmax()], LAUNCH)
    assert explanation.features["label"].iloc[0] in GOAL_NAMES
    assert explanation.features["total"].sum() == pytest.approx(scores.max(), abs=1e-3)
