import numpy as np
import pandas as pd
import pytest

from conv_assets.audiences.selection import planning, scoring
from conv_assets.audiences.values import ValueLevels, build_values
from conv_assets.ingest import read_table
from conv_assets.project import tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.stages import graph
from tests.logs import START, write_logs


def shop(random):
    """400 customers who spend e^size times the usual. The item `hat`, of price 20, is the campaign's goal."""
    sizes, prices = random.normal(0, 0.7, 400), {"hat": 20, "pin": 1, "sofa": 900}
    users, items = np.arange(400).repeat(6), np.tile(["hat", *["pin", "sofa"] * 2, "pin"], 400)
    values = pd.Series(items).map(prices) * np.exp(sizes[users] + random.normal(0, 0.4, len(users)))
    times = START + pd.to_timedelta(random.integers(0, 50 * 24, len(users)), "h")
    rows = {
        "user_id": [f"u{u}" for u in users],
        "timestamp": times,
        "item_id": items,
        "value": values.round(2),
    }
    return sizes, pd.DataFrame(rows).assign(kind="purchase")


def estimate(data, activity):
    goals = {"campaign_id": ["hats"], "goal_item": "hat", "goal_kind": "purchase"}
    project = write_logs(data, [], [("u0", 50, "view", "hats")], campaigns=goals)
    activity.to_csv(data / "input/activity.csv", index=False)
    for name in tables.SCHEMAS:
        read_table(project, name)
    graph.campaign_roster(project)
    graph.opt_outs(project)
    values = build_values(project)
    factors = values.folder.read_frame(tables.ROWS).set_index("user_id")["factor"]
    return ValueLevels.read(values).by_campaign["hats"] * factors[[f"u{u}" for u in range(400)]].to_numpy()


def test_values_follow_the_truth_and_survive_refunds_and_outliers(tmp_path):
    sizes, activity = shop(np.random.default_rng(0))
    clean, truth = estimate(tmp_path / "clean", activity), 20 * np.exp(sizes + 0.4**2 / 2)
    assert np.corrcoef(np.log(clean), sizes)[0, 1] > 0.95
    assert clean.sum() == pytest.approx(truth.sum(), rel=0.08)

    hats = activity[activity["item_id"] == "hat"]
    huge = hats[:60].assign(timestamp=START - pd.Timedelta(days=1), value=80_000)
    refunds = [huge[:30].assign(value=-80_000), huge[30:59].assign(kind="Refund")]
    later = [each.assign(timestamp=START) for each in refunds]
    dirty = estimate(tmp_path / "dirty", pd.concat([activity, huge, *later]))  # u59 keeps theirs
    assert dirty[60:] == pytest.approx(clean[60:], rel=0.3)
    assert np.median(dirty[:59] / clean[:59]) < 1.5 and dirty.max() < 1.3 * clean.max()


def test_value_ranks_by_expected_revenue_and_the_most_profitable_size_is_taken_on_request(desk, monkeypatch):
    everyone = desk.table(by_value := desk.build(share=1, objective="value"))
    assert everyone["expected_value"].is_monotonic_decreasing
    assert desk.facts(by_value).expected_revenue == pytest.approx(everyone["expected_value"].sum(), rel=1e-4)
    cost = 0.3 * everyone["expected_value"][200]
    costs = {"cost_per_user": cost, "margin": "30%"}

    monkeypatch.setattr(scoring, "_BLOCK_USERS", 1500)
    plain = desk.build(share=1, **costs)
    revenue = everyone.set_index("user_id").loc[desk.ids(plain)]
    assert revenue["score"].tolist() == desk.table(plain)["score"].tolist()
    profits, best = (
        np.cumsum(0.3 * revenue["expected_value"].to_numpy() - cost),
        desk.facts(plain).most_profitable,
    )
    assert best.profit == pytest.approx(profits.max(), rel=0.002) == profits[best.users - 1]
    assert desk.facts(plain).expected_profit == pytest.approx(profits[-1], rel=1e-3)
    assert not best.taken and not best.counts_added_only

    taken = desk.build(objective="value", most_profitable=True, **costs)
    assert desk.facts(taken).rows == desk.facts(taken).most_profitable.users == pytest.approx(200, abs=2)
    dear = desk.facts(desk.build(most_profitable=True, cost_per_user=9, margin=1, conversion_value=8))
    assert (dear.rows, "earn back" in dear.warning) == (0, True)
    monkeypatch.setattr(planning.ValueLevels, "read", lambda values: ValueLevels({}, None))
    with pytest.raises(InputError, match="no conversion has a value"):
        desk.build(objective="value")


def test_amounts_may_have_a_currency_and_a_decimal_comma():
    read = AudienceSettings(cost_per_user="0,005 €", conversion_value="$12.50")
    assert (read.cost_per_user, read.conversion_value) == (0.005, 12.5)
    with pytest.raises(ValueError, match="conversion_value"):
        AudienceSettings(conversion_value="€1,234")
