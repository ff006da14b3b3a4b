"""`init`, `check` and `run` reach the right rows, people and revenue on shops' own exports, with no edit."""

import re
from collections import Counter

import pytest

from conv_assets.ingest import check_input, init_settings
from tests.ingest import shop_exports

ORDERS = shop_exports.invent_orders(count=400, customers=150)
KEPT = [order for order in ORDERS if order.is_kept]
BY_LINE = ("shopify", "woocommerce")
"""These list an order's lines, which are worth their goods. The others give only what was paid for the order."""
SYSTEMS = (*BY_LINE, "stripe", "magento")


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
    orders = {(order.customer.number, order.time.isoformat()): order for order in KEPT}
    if system in BY_LINE:
        assert rows == {key: len(order.lines) for key, order in orders.items()}
        assert cents == pytest.approx({key: order.net - order.refund for key, order in orders.items()})
    else:
        assert rows == dict.fromkeys(orders, 1)
        assert cents == pytest.approx({key: order.total - order.refund for key, order in orders.items()})
