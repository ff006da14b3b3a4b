"""`init`, `check` and `run` reach the right rows, people and revenue on shops' own exports, with no edit."""

import re
from collections import Counter

import pandas as pd
import pytest

from conv_assets.ingest import check_input, init_settings
from conv_assets.project.tables import ROWS
from conv_assets.stages import graph
from conv_assets.stages.input_tables import TABLE_STAGES
from tests.defs.runs import command
from tests.ingest import shop_exports

ORDERS = shop_exports.invent_orders(count=400, customers=150)
KEPT = [order for order in ORDERS if order.is_kept]
BY_LINE = ("shopify", "woocommerce", "squarespace")
"""These list an order's lines, which are worth their goods. The others give only what was paid for the order."""
SYSTEMS = (*BY_LINE, "stripe", "magento", "paypal")


def put_export(data, system, orders):
    data.put("export.csv", getattr(shop_exports, system)(orders))
    goal = "SKU-3" if system in BY_LINE else ""
    data.put("campaigns.csv", f"campaign_id,goal_item,goal_kind\nspring,{goal},purchase\n")


def customer_number(user_id):
    """Every id, email address and phone number of an invented customer holds their number."""
    return int(re.findall(r"\d+", user_id)[0][-4:])


@pytest.mark.parametrize("system", SYSTEMS)
def test_an_export_gives_the_right_rows_people_and_revenue(data, system):
    put_export(data, system, ORDERS)
    assert "Uncertain" not in init_settings(data.project)
    assert check_input(data.project).passed

    rows, cents = Counter(), Counter()
    for user_id, time, value in data.rows("activity", "user_id", "timestamp", "value"):
        rows[customer_number(user_id), time] += 1
        cents[customer_number(user_id), time] += value * 100
    expected_rows, expected_cents = Counter(), Counter()
    for order in KEPT:
        # PayPal has the time of day in a column of its own, which is not read.
        time = order.time.replace(hour=0, minute=0) if system == "paypal" else order.time
        key = order.customer.number, time.isoformat()
        expected_rows[key] += len(order.lines) if system in BY_LINE else 1
        expected_cents[key] += (order.net if system in BY_LINE else order.total) - order.refund
    assert rows == expected_rows
    assert cents == pytest.approx(expected_cents)
    contacts = {customer_number(user_id) for (user_id,) in data.rows("users", "user_id")}
    assert contacts == {order.customer.number for order in ORDERS}

    for table in TABLE_STAGES:
        data.ingest(table)
    graph.campaign_roster(data.project)
    aliases = graph.people(data.project).folder.read_table(ROWS).to_pydict()
    person_of = dict(zip(aliases["user_id"], aliases["person_id"], strict=True))
    people = {person_of.get(user_id, user_id) for (user_id,) in data.stored("activity", "user_id")}
    assert sorted(map(customer_number, people)) == sorted({order.customer.number for order in KEPT})


@pytest.mark.slow
def test_a_run_on_an_export_lists_those_who_have_not_bought_or_unsubscribed(data):
    orders = shop_exports.invent_orders(count=2000, customers=600)
    put_export(data, "woocommerce", orders)
    unsubscribed = set(range(1, 600, 3))
    data.put("unsubscribed.csv", "Email\n" + "".join(f"buyer{n}@example.com\n" for n in unsubscribed))
    for step in ("init", "check", "run"):
        assert command(step, "--data", data.path) == 0
    audience = pd.read_csv(data.path / "output/audiences/spring/audience.csv", dtype=str)
    listed = [customer_number(user_id) for user_id in audience["user_id"]]
    kept = [order for order in orders if order.is_kept]
    buyers = {order.customer.number for order in kept if any(line.sku == "SKU-3" for line in order.lines)}
    assert len(listed) == len(set(listed)) > 10
    assert not set(listed) & (buyers | unsubscribed)
