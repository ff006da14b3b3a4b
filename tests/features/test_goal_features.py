"""Which features are about a campaign's goal."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.features.goal_features import GoalRole, feature_keys, find_goal_features
from conv_assets.features.kinds import FunnelStep, funnel_steps
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.people.graph import ALWAYS
from conv_assets.project import tables
from conv_assets.project.tables.goals import ANY, Goal

CATEGORIES = {"boot": "Shoes > Winter", "sock": "Shoes > Winter", "hat": "Hats"}
KINDS = ("view", "add_to_cart", "purchase")
NAMES = [
    *(f"item:{kind}:{item}" for kind in KINDS for item in CATEGORIES),
    *(f"kind:{kind}" for kind in KINDS),
    *("category:shoes", "category:shoes > winter", "category:hats"),
]
BROWSING = [("u0", 1, kind, item) for kind in KINDS[:2] for item in CATEGORIES]
ORDERS = [("u1", 2, "purchase", "boot"), ("u2", 5, "purchase", "boot"), ("u3", 8, "purchase", "boot")]


def roles(activity, goal=None, conversions=(), campaign_id="c"):
    """Return {(role, feature): known_from}. Activity is (user, day, kind, item), and conversions are (user, day)."""
    events = [
        {
            "user_id": user,
            "timestamp": day * 86_400 * 10**6,
            "kind": kind,
            "item_id": item,
            "category": CATEGORIES[item],
        }
        for user, day, kind, item in activity
    ]
    converted = [
        {"user_id": user, "timestamp": (day * 86_400 + 60) * 10**6, "event": "conversion", "campaign_id": "c"}
        for user, day in conversions
    ]
    with duckdb.connect(config={"threads": 1}) as sql:
        for name, rows in (("activity", events), ("ad_events", converted)):
            sql.register(name, pa.Table.from_pylist(rows, tables.SCHEMAS[name]))
        found = find_goal_features(sql, [goal] if goal else [], [] if goal else ["c"], Taxonomy())
    name_of = dict(zip(feature_keys(pd.Series(NAMES)), NAMES, strict=True))
    return {
        (GoalRole(row["role"]), name_of[row["feature"]]): row["known_from"]
        for row in found.to_pylist()
        if row["campaign_id"] == campaign_id
    }


def test_an_item_goal_covers_every_kind_of_event_on_the_item_and_on_its_category():
    found = roles(BROWSING + ORDERS, Goal("c", ("boot",), ANY, ("purchase",)))
    assert found == dict.fromkeys(
        [
            (GoalRole.GOAL_VIEWS, "item:view:boot"),
            (GoalRole.GOAL_CARTS, "item:add_to_cart:boot"),
            (GoalRole.GOAL_PURCHASES, "item:purchase:boot"),
            (GoalRole.CATEGORY_EVENTS, "category:shoes > winter"),
            (GoalRole.CATEGORY_CARTS, "item:add_to_cart:boot"),
            (GoalRole.CATEGORY_CARTS, "item:add_to_cart:sock"),
            (GoalRole.CATEGORY_PURCHASES, "item:purchase:boot"),
        ],
        ALWAYS,
    )


def test_a_category_goal_covers_the_items_below_it():
    found = roles(BROWSING + ORDERS, Goal("c", ANY, ("shoes",), ("purchase",)))
    assert {name for role, name in found if role == GoalRole.GOAL_VIEWS} == {
        "item:view:boot",
        "item:view:sock",
    }


def test_a_goal_of_a_kind_alone_has_that_kind_and_the_carts_that_all_campaigns_have():
    goal = Goal("c", ANY, ANY, ("purchase",))
    assert set(roles(BROWSING + ORDERS, goal)) == {(GoalRole.GOAL_PURCHASES, "kind:purchase")}
    assert set(roles(BROWSING + ORDERS, goal, campaign_id=None)) == {
        (GoalRole.ALL_CARTS, "kind:add_to_cart"),
        (GoalRole.ALL_PURCHASES, "kind:purchase"),
    }


def test_an_inferred_product_counts_only_after_its_second_converter():
    in_two_baskets = [("u1", 2, "purchase", "hat"), ("u2", 5, "purchase", "hat")]
    bought_by_others_too = [(f"u{user}", 6, "purchase", "sock") for user in range(4, 9)]
    bought_by_others_too += [(user, day, kind, "sock") for user, day, kind, _ in ORDERS]
    activity = BROWSING + ORDERS + in_two_baskets + bought_by_others_too
    found = roles(activity, conversions=[order[:2] for order in ORDERS])
    assert set(found) == set(roles(activity, Goal("c", ("boot",), ANY, ("purchase",))))
    assert set(found.values()) == {6}


def test_conversions_by_lot_imply_no_product():
    random = np.random.default_rng(0)
    activity = [(f"u{user}", user % 9, "purchase", random.choice(list(CATEGORIES))) for user in range(300)]
    assert roles(activity, conversions=[order[:2] for order in activity if random.random() < 0.4]) == {}


@pytest.mark.parametrize(("paid_views", "step_of_kauf"), [(0, FunnelStep.PURCHASE), (1000, FunnelStep.CART)])
def test_kinds_with_unknown_names_are_placed_by_their_numbers(paid_views, step_of_kauf):
    kinds = pd.DataFrame(
        {"events": [1000, 600, 50, 30, 0], "paid": [paid_views, 0, 0, 30, 0]},
        ["pv", "zoom", "fav", "kauf", "search"],
    )
    view, cart = FunnelStep.VIEW, FunnelStep.CART
    assert list(funnel_steps(kinds).values()) == [view, view, cart, step_of_kauf, view]
