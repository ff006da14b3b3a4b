"""The recipes of the manual, taken from its own text and run together on one simulated shop."""

import re
from io import StringIO
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

from tests.defs.runs import command

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
AS_OF = pd.Timestamp("2025-09-01")
DAYS = 210
CUSTOMERS = 600
PRODUCTS = pd.DataFrame(
    [
        ("TENT-1", "Lightweight camping tent for hiking", 120.0, 0.03),
        ("STOVE-1", "Camping gas stove for hiking", 45.0, 0.03),
        ("ROPE-1", "Lightweight camping rope", 8.0, 0.44),
        ("KETTLE-1", "Steel kitchen kettle", 35.0, 0.04),
        ("COFFEE-1", "Roasted coffee beans for the kitchen", 12.0, 0.2),
        ("TOWEL-1", "Cotton kitchen towel", 6.0, 0.26),
    ],
    columns=["item_id", "text", "value", "popularity"],
)
"""The first three are for campers, and the others for cooks."""


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def simulate_activity():
    """Every third customer is a camper. Customers visit at their own rate, and some of them stop."""
    random = np.random.default_rng(0)
    customers = np.arange(CUSTOMERS).repeat(random.integers(2, 30, CUSTOMERS))
    is_own_kind = random.random(len(customers)) < 0.95
    buys_camping = (customers % 3 == 0) == is_own_kind
    campers, cooks = (
        random.choice(half.index, len(customers), p=half["popularity"] / half["popularity"].sum())
        for half in (PRODUCTS[:3], PRODUCTS[3:])
    )
    visits = PRODUCTS.loc[np.where(buys_camping, campers, cooks)].drop(columns="popularity")
    stopped = np.where(random.random(CUSTOMERS) < 0.3, random.uniform(0, 150, CUSTOMERS), 0)
    minutes_ago = random.integers(stopped[customers].astype(int) * 1440 + 10, DAYS * 1440)
    carts = visits.assign(
        user_id=customers.astype(str), timestamp=AS_OF - pd.to_timedelta(minutes_ago, "min")
    )
    carts["user_id"] = "c" + carts["user_id"]
    orders = carts[random.random(len(carts)) < 0.6].assign(kind="purchase")
    orders["timestamp"] += pd.Timedelta(minutes=5)
    orders["order_id"] = [f"order-{number}" for number in range(len(orders))]
    return pd.concat([carts.assign(kind="add_to_cart", value=np.nan), orders], ignore_index=True)


ACTIVITY = simulate_activity()
EVERYONE = set(ACTIVITY["user_id"])


def rows_of(kind, item="", days=DAYS):
    is_recent = ACTIVITY["timestamp"] >= AS_OF - pd.Timedelta(days=days)
    return ACTIVITY[(ACTIVITY["kind"] == kind) & ACTIVITY["item_id"].str.startswith(item) & is_recent]


def buyers(item="", days=DAYS):
    return set(rows_of("purchase", item, days)["user_id"])


@pytest.fixture(scope="module")
def shop(made_once):
    """The data folder after the page's commands."""

    def make(data):
        (data / "input").mkdir(parents=True)
        ACTIVITY.to_csv(data / "input/activity.csv", index=False)
        (data / "settings.toml").write_text("\n".join(blocks("toml")))
        rows = pd.concat(pd.read_csv(StringIO(block), dtype=str) for block in blocks("csv"))
        for name, table in rows.groupby(np.where(rows["creative_id"].isna(), "campaigns", "creatives")):
            table.dropna(axis=1, how="all").to_csv(data / f"input/{name}.csv", index=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(data)
            for line in ("conv-assets run", *blocks("console")):
                assert command(*line.partition("conv-assets")[2].split(), "--data", data) == 0

    return made_once("recipes", make)


def scores_of(shop, campaign_id):
    rows = pd.read_parquet(shop / "scores.parquet").query("campaign_id == @campaign_id")
    return rows.set_index("user_id")


def assert_best_of(shop, campaign_id, population, share):
    """Assert that just this population is eligible, and that its best share is listed. Returns the members."""
    scores = scores_of(shop, campaign_id)
    members = pd.read_csv(shop / f"output/audiences/{campaign_id}/audience.csv")["user_id"]
    assert set(scores.index[scores["eligible"]]) == population >= set(members)
    assert len(members) == round(share * len(population)) >= 10
    best = scores["score"][list(population)].nlargest(len(members))
    assert scores["score"][members].tolist() == pytest.approx(best.tolist())
    return members


def test_launch(shop):
    members = assert_best_of(shop, "launch", EVERYONE, 0.1)
    assert (members.str[1:].astype(int) % 3 == 0).mean() > 0.8


def test_cross_sell(shop):
    assert_best_of(shop, "cross-sell", buyers("TENT", 180) - buyers("STOVE"), 0.5)


def test_replenishment(shop):
    scores = scores_of(shop, "replenishment")["score"]
    due = buyers("COFFEE") - buyers("COFFEE", 21) - set(scores.index[scores > 0.8])
    assert_best_of(shop, "replenishment", due, 0.5)


def test_win_back(shop):
    spent = rows_of("purchase").groupby("user_id")["value"].sum()
    assert_best_of(shop, "win-back", set(spent.index[spent > 100]) - buyers(days=90), 0.5)


def test_cart_abandoners(shop):
    assert_best_of(shop, "carts", set(rows_of("add_to_cart", days=7)["user_id"]) - buyers(days=7), 1)


def test_each_customers_best_product(shop, monkeypatch):
    offers = pd.DataFrame(
        {
            f"product-{name}": scores_of(shop, f"product-{name}")["score"]
            for name in ("tent", "stove", "kettle", "coffee")
        }
    )
    for name in ("tent", "stove", "kettle"):
        offers.loc[list(buyers(name.upper())), f"product-{name}"] = np.nan
    monkeypatch.chdir(shop)
    (query,) = blocks("sql")
    best = duckdb.sql(query).df().set_index("user_id")["best_product"]
    assert best.to_dict() == offers.idxmax(axis=1).to_dict()
    assert best.nunique() > 1
