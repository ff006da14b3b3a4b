"""Traits and cool-offs, in the lists and on earlier days, against answers that are worked out with pandas."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.audiences import check_overrides
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.project import Project
from conv_assets.project.basics.days import day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.roster import read_roster
from conv_assets.stages import build, graph
from conv_assets.targeting.past_days import passes_filters
from conv_assets.targeting.traits import check_traits, values_for_everyone
from tests.operations.stand_ins import one_database, random_models, run  # noqa: F401

START = pd.Timestamp("2025-03-03")
DAYS = 42
SETTINGS = """
[seeds]
repeat = true
[audience]
share = 1
[traits]
idle = { measure = "days_since", kind = "Purchase" }
orders = { measure = "count", kind = "purchase", category = "Camping", days = 14 }
Spend = { measure = "value", item = ["tent*", 7] }
"""
CAMPAIGNS = pd.DataFrame(
    [
        ("lapsed", "tent-1", "idle > 10", None),
        ("regulars", "tent-1", "orders = 1, 2; spend >= 60.5", None),
        ("rested", "7", "tier = gold", 9),
    ],
    columns=["campaign_id", "goal_item", "audience_only", "audience_cool_off_days"],
).assign(goal_kind="purchase")
CATEGORIES = {"tent-1": "Camping > Tents", "tent-2": "Camping > Tents", "7": "Camping", "mug": "Home"}
CUSTOMERS = [f"u{number}" for number in range(60)]


def at(day):
    return START + pd.to_timedelta(day, "D")


def make_tables():
    """Customers of whom twenty have a cookie that is linked on some day, with orders of several lines and refunds."""
    random = np.random.default_rng(0)
    links = pd.DataFrame({"user_id": CUSTOMERS[:20], "other_id": [f"cookie{number}" for number in range(20)]})
    links["timestamp"] = at(random.integers(5, 35, 20) + 0.5)
    ids = [*CUSTOMERS, *links["other_id"]]
    orders = pd.DataFrame(
        {"user_id": random.choice(ids, 240), "timestamp": at(random.integers(DAYS * 4, size=240) / 4)}
    )
    orders["order_id"] = [f"order{number}" if number % 2 else None for number in range(240)]
    orders = orders.drop_duplicates(["user_id", "timestamp"])
    lines = orders.loc[orders.index.repeat(2)].assign(kind="purchase")
    lines["item_id"] = random.choice(list(CATEGORIES), len(lines))
    lines["value"] = random.permutation(len(lines)) / 8 + 1
    refunds = lines[:40].assign(order_id=None, value=-5.0, timestamp=at(DAYS - 1.1))
    views = pd.DataFrame({"user_id": ids * 2, "timestamp": at(np.repeat([0.1, DAYS - 0.9], len(ids)))})
    activity = pd.concat([lines, refunds, views.assign(kind="view", item_id="7")], ignore_index=True)
    tiers = pd.DataFrame({"user_id": CUSTOMERS * 2, "tier": random.choice(["gold", "plain"], 120)})
    tiers["valid_from"] = at(np.r_[np.full(60, -5), random.integers(5, 35, 60)])
    activity["category"] = activity["item_id"].map(CATEGORIES)
    return {"activity": activity, "identities": links, "users": tiers, "campaigns": CAMPAIGNS}


TABLES = make_tables()


def expected_on(day):
    """Return, by campaign, the ids that pass its filter on this day."""
    links = TABLES["identities"].query("timestamp < @day").set_index("other_id")["user_id"].to_dict()
    rows = TABLES["activity"].query("timestamp < @day").replace({"user_id": links})
    everyone = sorted(set(rows["user_id"]))
    spend = rows.query("item_id != 'mug'").groupby("user_id")["value"].sum()
    rows = rows.query("kind == 'purchase' and value >= 0")
    rows = rows.assign(age=(day - rows["timestamp"].dt.normalize()).dt.days)
    idle = rows.groupby("user_id")["age"].min().reindex(everyone, fill_value=10**6)
    recent = rows.query("age <= 14 and item_id != 'mug'").drop_duplicates(
        ["user_id", "timestamp", "order_id"]
    )
    orders = recent["user_id"].value_counts()
    tier = (
        TABLES["users"].query("valid_from < @day").sort_values("valid_from").groupby("user_id")["tier"].last()
    )
    return everyone, {
        "lapsed": set(idle.index[idle > 10]),
        "regulars": set(orders.index[orders <= 2]) & set(spend.index[spend >= 60.5]),
        "rested": set(tier.index[tier == "gold"]) - set(rows.query("item_id == '7' and age <= 9")["user_id"]),
    }


def open_shop(data, settings=SETTINGS, until=DAYS):
    (data / "input").mkdir(parents=True, exist_ok=True)
    for name, rows in (TABLES | {"activity": TABLES["activity"].query("timestamp < @at(@until)")}).items():
        rows.to_csv(data / f"input/{name}.csv", index=False)
    (data / "settings.toml").write_text(settings)
    return Project.open(data)


pytestmark = pytest.mark.usefixtures("random_models", "one_database")


def test_lists_and_earlier_days_have_the_users_who_pass_the_filters(tmp_path):
    run(open_shop(tmp_path, until=DAYS - 7))
    run(project := open_shop(tmp_path))
    lists = pd.read_parquet(tmp_path / "output/audiences.parquet").groupby("campaign_id")["user_id"].agg(set)
    assert lists.to_dict() == expected_on(at(DAYS))[1]

    campaigns = read_roster(project).active
    answers = {day_number(at(day).date()): expected_on(at(day)) for day in (7, 20, 33, DAYS)}
    examples = pd.DataFrame(
        [(user_id, day) for day, (everyone, _) in answers.items() for user_id in everyone],
        columns=["user_id", "day"],
    )
    samples = [examples.sample(frac=0.9, random_state=seed) for seed in range(3)]
    for campaign, rows, passes in zip(
        campaigns, samples, passes_filters(project, campaigns, samples), strict=True
    ):
        assert passes.tolist() == [
            user_id in answers[day][1][campaign.id] for user_id, day in rows.to_numpy()
        ]
        assert 0.05 < passes.mean() < 0.95

    # Everyone who passed last week was listed, so nobody is left to compare with: not even those who pass today.
    lapsed = AudienceFacts.of(project.store.get("audience/lapsed"))
    assert (lapsed.last_week.others.users, lapsed.traits) == (0, {"idle": "days_since, kind Purchase"})
    assert lapsed.added > 0


REFUNDS = """user_id,timestamp,kind,item_id,value
minus,2025-03-10,purchase,tent,600
minus,2025-03-12,purchase,tent,-200
named,2025-03-10,add_to_cart,tent,600
named,2025-03-10,purchase,tent,600
named,2025-03-12,refund,tent,200
no item,2025-03-10,purchase,tent,600
no item,2025-03-10,purchase,mug,10
no item,2025-03-12,return,,-200
old order,2025-01-10,purchase,tent,900
old order,2025-03-10,purchase,mug,10
old order,2025-03-12,return,tent,-900
too much,2025-03-10,purchase,tent,600
too much,2025-03-12,return,tent,-650
not yet,2025-03-10,purchase,tent,600
not yet,2025-03-11,remove_from_cart,tent,-600
not yet,2025-03-20,return,tent,-600
"""


def test_a_refund_that_names_no_order_comes_off_what_was_spent(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/activity.csv").write_text(REFUNDS)
    (tmp_path / "input/campaigns.csv").write_text("campaign_id,goal_kind\nall,purchase\n")
    (tmp_path / "settings.toml").write_text("""[traits]
        spent = { measure = "value", kind = "purchase", days = 30 }
        net = { measure = "value", kind = "purchase; refund; return", days = 30 }
        tents = { measure = "value", kind = "purchase", item = "tent" }
        carted = { measure = "value", kind = "add_to_cart" }""")
    build(project := Project.open(tmp_path), ["people", "users"])
    traits = project.settings.traits
    rows = pa.concat_tables(values_for_everyone(project, traits, [day_number(date(2025, 3, 20))]))
    values = rows.to_pandas().pivot_table("value", "user_id", "trait", fill_value=0)
    assert values["net"].equals(values["spent"])
    assert values[["spent", "tents", "carted"]].T.to_dict("list") == {
        "minus": [400, 400, 0],
        "named": [400, 400, 600],
        "no item": [410, 600, 0],
        "old order": [10, 0, 0],
        "too much": [0, 0, 0],
        "not yet": [600, 600, 0],
    }
    with pytest.raises(InputError, match="kind 'return' are all refunds"):
        check_traits(project, traits)


def test_a_mistake_in_a_trait_is_named(tmp_path):
    build(open_shop(tmp_path), [graph.campaign_roster.name, "users"])
    for (typed, mistyped), message in {
        (
            '"days_since"',
            '"day_since"',
        ): "traits.idle.measure: Input should be 'days_since', 'count' or 'value'",
        ("days = 14", "day = 14"): "traits.orders.day: Extra inputs",
        ("days = 14", "days = 0"): "traits.orders.days",
        ('"Purchase"', '" "'): "traits.idle.kind: .* blank",
        (
            '"Purchase"',
            '"purchse"',
        ): "traits.idle: no row of activity has the kind 'purchse'. Did you mean 'purchase'",
        ('"Camping"', '"Campng"'): "traits.orders: no row of activity has the category 'Campng'",
        ('"tent*"', '"Tent-1"'): "traits.Spend: no row of activity has the item 'Tent-1'",
        ('item = ["tent*", 7]', 'kind = "view"'): "traits.Spend: none of its rows of activity has a value",
        (
            "idle =",
            "idler =",
        ): "campaign 'lapsed': audience_only: users has no column 'idle'. Did you mean idler",
        ("idle =", "Tier ="): "traits.Tier has the same name as the column tier of users",
        ("idle =", "spend ="): "traits.Spend has the same name as traits.spend",
        ("idle =", '"a;b" ='): "'a;b' cannot be written in a condition",
    }.items():
        (tmp_path / "settings.toml").write_text(SETTINGS.replace(typed, mistyped))
        with pytest.raises(InputError, match=message):
            project = Project.open(tmp_path)
            check_overrides(project, read_roster(project).active)
