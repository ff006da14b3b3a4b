"""A person stays on one side of an experiment, and is analysed by it."""

import pandas as pd
import pytest

from conv_assets.project.basics.keys import sip_hashes, uniform

COOKIES, CUSTOMERS = (
    [f"cookie{number}" for number in range(120)],
    [f"customer{number}" for number in range(120)],
)


def test_the_hashes_are_those_of_release_0_2_0():
    """If pandas changed them, every user would be drawn anew and no ledger could be read."""
    assert uniform(["u1", "ann@shop.example", "é"], "holdout").tolist() == [
        0.6245613863455141,
        0.061900159076574646,
        0.4237805873222078,
    ]
    assert uniform(["u1"], "control boots").tolist() == [0.6045464610132082]
    assert sip_hashes(["u1"], "sixteen letters!").tolist() == [15790443974332053038]


@pytest.mark.parametrize(("setting", "held"), [("holdout_share", "holdout"), ("control_share", "control")])
def test_a_merged_person_keeps_the_side_that_was_assigned_first(shop, setting, held):
    shop.set(f"{setting} = 0.5")
    shop.week(0, COOKIES)
    first = shop.run()
    shop.week(1, CUSTOMERS[:60])
    second = shop.run()
    assert {cookie: second[cookie] for cookie in COOKIES} == first
    assert (
        sum(
            second[customer] != first[cookie]
            for customer, cookie in zip(CUSTOMERS[:60], COOKIES, strict=False)
        )
        > 15
    )

    expected = {customer: first[cookie] for customer, cookie in zip(CUSTOMERS, COOKIES, strict=True)}
    shop.week(2, zip(CUSTOMERS, COOKIES, strict=True), conversions=CUSTOMERS[::10])
    listed = {customer: group for customer, group in expected.items() if customer not in CUSTOMERS[::10]}
    assert shop.run() == listed
    if held == "holdout":
        excluded = set(pd.read_csv(shop.data / "output/holdout/holdout.csv")["user_id"]) - {"somebody"}
        assert excluded == {customer for customer, group in expected.items() if group == held}

    boots = pd.read_csv(shop.data / "output/incrementality.csv").set_index("campaign_id").loc["boots"]
    sides = pd.Series(expected)
    assert boots["users"] + boots["control_users"] == len(CUSTOMERS) + 1
    assert boots["control_users"] - (sides == held).sum() in (0, 1)  # one for "somebody"
    assert boots["control_conversions"] == (sides[::10] == held).sum()
    assert boots["conversions"] == (sides[::10] != held).sum()

    for week in range(3):  # the cookies and their links leave the input
        for log in ("activity", "ad_events"):
            (shop.data / f"input/{log}/{week}.csv").unlink()
    shop.week(3, CUSTOMERS)
    assert shop.run() == listed


def test_someone_whom_only_the_exclusion_list_has_named_stays_held_out(shop):
    shop.set("holdout_share = 0.5\ncount = 1")
    shop.week(0, COOKIES)
    shop.run()
    before = set(pd.read_csv(path := shop.data / "output/holdout/holdout.csv")["user_id"])
    shop.week(1, zip(CUSTOMERS, COOKIES, strict=True))
    shop.run()
    assert set(pd.read_csv(path)["user_id"]) == {user_id.replace("cookie", "customer") for user_id in before}


def test_new_cookies_leave_a_customers_side_as_it_is(shop):
    shop.set("holdout_share = 0.3\ncontrol_share = 0.3")
    shop.week(1, CUSTOMERS)
    before = shop.run()
    shop.week(0, zip(CUSTOMERS, COOKIES, strict=True))
    assert shop.run() == before and set(before.values()) == {"audience", "control", "holdout"}
