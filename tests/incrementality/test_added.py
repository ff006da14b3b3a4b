"""The table, on records that are made by hand."""

import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.incrementality import DESIGNS, trial
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.incrementality.added import added_table
from conv_assets.audiences.incrementality.planning import with_plans
from conv_assets.audiences.incrementality.record import Record

USERS = np.arange(4000)
DRAWS = (USERS % 10 + 0.5) / 10


def table(lists, orders, end=7):
    """`lists` are (campaign, day, users, control share, holdout share); `orders` are (campaign, day, users, value)."""
    described, rows = [], {}
    for number, (campaign, day, users, control, holdout) in enumerate(lists):
        described.append((number, campaign, day, 28, control, holdout))
        group = np.select(
            [DRAWS[users] < holdout, DRAWS[users] < control], ["holdout", "control"], "audience"
        )
        own = {
            "list": number,
            "user": users,
            "rank": 0,
            "group": group,
            "score": 0.1,
            "draw": DRAWS[users],
        }
        rows[campaign] = pd.concat([rows.get(campaign), pd.DataFrame(own)])
    names = ["list", "campaign_id", "as_of", "horizon_days", "control_share", "holdout_share"]
    described = pd.DataFrame(described, columns=names)
    described["is_final"] = ~described.duplicated(["campaign_id", "as_of"], keep="last")
    conversions = pd.concat(
        pd.DataFrame(
            {
                "campaign_id": campaign,
                "user": users,
                "orders": 1,
                "timestamp": day,
                "day": day,
                "value": value,
            }
        )
        for campaign, day, users, value in orders
    )
    return (
        added_table(Record(described, rows.get), conversions, end)
        .fillna({"campaign_id": "total"})
        .set_index("campaign_id")
    )


def buyers(share, users=USERS):
    """A tenth of the users buy anyway, and a further fifth unless they are held back."""
    tenth = users // 10 % 10
    return users[(tenth == 0) | ((tenth < 3) & (DRAWS[users] >= share))]


@pytest.mark.parametrize("shares", [(0.2, 0), (0, 0.2)])
def test_an_order_that_two_campaigns_count_is_in_the_total_once(shares):
    found = table(
        [(name, 0, USERS, *shares) for name in "ab"], [(name, 3, buyers(0.2), 5.0) for name in "ab"]
    )
    assert found["added_conversions"].tolist() == pytest.approx([640] * 3)
    assert found["added_revenue"].tolist() == pytest.approx([3200] * 3)
    assert found["users"].tolist() == [3200] * 3
    low = found["added_conversions_low"]
    assert low["total"] <= low["a"] + 15  # nor does it count as twice the evidence


def test_campaigns_with_one_goal_and_different_users_add_up():
    lists = [("a", 0, USERS[:2000], 0.2, 0), ("b", 0, USERS[2000:], 0.2, 0), ("c", 0, USERS[:1000], 0, 0)]
    found = table(lists, [(name, 3, buyers(0.2), np.nan) for name in "abc"])
    assert found["added_conversions"].tolist() == pytest.approx([640, 320, 320, np.nan], nan_ok=True)
    assert found["added_revenue"].isna().all()
    assert found["control_in_other_audiences"][["a", "b"]].tolist() == [0.5, 0]
    assert "50% of it has been in another audience" in found["summary"]["a"]
    assert found["verdict"].tolist() == ["adds", "adds", "adds", "no_control"]


@pytest.mark.parametrize(
    ("shares", "added", "control_users"),
    [([0.2, 0.4], 640 + 480, 800), ([0.4, 0.2], 480 + 480, 800), ([0.2, 0], 640, 800), ([0, 0.2], 640, 800)],
)
def test_a_changed_share_dilutes_nothing(shares, added, control_users):
    lists = [("a", 7 * week, USERS, share, 0) for week, share in enumerate(shares)]
    found = table(
        lists, [("a", 7 * week + 3, buyers(share), 1.0) for week, share in enumerate(shares)], 14
    ).loc["a"]
    assert (found["added_conversions"], found["control_users"]) == pytest.approx((added, control_users))


def test_a_rerun_that_holds_nobody_back_starts_no_experiment_and_ends_none_to_come():
    lists = [("a", 0, USERS, 0.2, 0), ("a", 0, USERS, 0, 0), ("a", 7, USERS, 0, 0), ("a", 7, USERS, 0.2, 0)]
    found = table(lists, [("a", 3, buyers(0), 1.0), ("a", 10, buyers(0.2), 1.0)], 14).loc["a"]
    assert (found["added_conversions"], found["weeks"]) == pytest.approx((640, 1))


def test_the_wait_that_it_states_is_the_one_that_it_takes():
    def after(weeks):
        own = [np.concatenate([np.arange(10), [15, 16, 17, 18]]) + 20 * week for week in range(weeks)]
        orders = [("a", 7 * week, users, 1.0) for week, users in enumerate(own)]
        return table([("a", 7 * week, USERS, 0.5, 0) for week in range(weeks)], orders, 7 * weeks).loc["a"]

    weeks = 2 + int(after(2)["weeks_to_tell"])
    assert [after(each)["verdict"] for each in (2, weeks - 2, weeks + 1)] == [
        "too_early",
        "too_early",
        "adds",
    ]


def test_against_the_holdout_a_campaign_counts_only_those_whom_it_would_have_listed():
    lists = [("large", 0, USERS, 0, 0.2), ("small", 0, USERS[:20], 0, 0.2)]
    found = table(lists, [(name, 3, buyers(0.2), 1.0) for name in ("large", "small")])
    assert found.loc["small", ["users", "control_users", "conversions"]].tolist() == [16, 4, 16]
    assert found.loc["large", "added_conversions"] == pytest.approx(640)


def test_a_short_list_of_which_nobody_was_held_back_is_not_told_to_set_a_holdout():
    found = table(
        [("large", 0, USERS, 0, 0.2), ("small", 0, USERS[5:9], 0, 0.2)], [("large", 3, USERS[:9], 1.0)]
    )
    assert found["verdict"]["small"] == "too_early"
    assert "one group is empty" in found["summary"]["small"]


def audience_facts(campaign_id, members, mean_score, **shares):
    return AudienceFacts.model_construct(
        campaign_id=campaign_id, rows=members, mean_score=mean_score, horizon_days=28, **shares
    )


def test_a_new_holdout_says_how_long_it_needs_and_an_ad_that_adds_half_takes_that_long():
    before = table([("a", 0, USERS, 0, 0)], [("a", 3, USERS[:10], 1.0)]).reset_index()
    planned = with_plans(before, [audience_facts("a", 2000, 0.04, holdout_share=0.5)])
    assert planned["verdict"].tolist() == ["too_early", "too_early"]
    weeks = int(re.search(r"about (\d+) weeks if the ads add 50%", planned["summary"][0])[1])

    def verdict_after(weeks):
        """Each week, 20 of the 2,000 in the holdout convert, and 30 of the 2,000 members."""
        held, members = USERS[DRAWS < 0.5], USERS[DRAWS >= 0.5]
        orders = [
            ("a", 7 * week, np.r_[held[20 * week :][:20], members[30 * week :][:30]], 1.0)
            for week in range(weeks)
        ]
        return table([("a", 7 * week, USERS, 0, 0.5) for week in range(weeks)], orders, 7 * weeks)["verdict"][
            "a"
        ]

    assert (verdict_after(weeks - 2), verdict_after(weeks + 1)) == ("too_early", "adds")


def test_a_plan_replaces_no_measurement_and_a_hopeless_one_says_what_to_change():
    measured = table([("a", 0, USERS, 0.2, 0)], [("a", 3, buyers(0.2), 1.0)]).reset_index()
    audiences = [
        audience_facts("a", 3200, 0.1, control_share=0.2),
        audience_facts("b", 17, 0.01, control_share=0.1),
    ]
    planned = with_plans(measured, audiences)
    assert planned["verdict"].tolist() == ["adds", "adds", "too_early"]
    assert "over two years even if the ads add 50%. Hold back more users" in planned["summary"][2]


def test_harm_and_no_effect_are_named():
    assert table([("a", 0, USERS, 0.5, 0)], [("a", 3, USERS[DRAWS < 0.6], 1.0)])["verdict"]["a"] == "harms"
    assert table([("a", 0, USERS, 0.5, 0)], [("a", 3, USERS[:3000], 1.0)])["verdict"]["a"] == "little_or_none"


@pytest.mark.parametrize("seed", range(len(DESIGNS)))
def test_on_the_simulated_network_every_interval_holds_the_truth(seed):
    rows = trial(seed, ads_work=True, users=4000)
    assert (
        rows["true_conversions"].between(rows["added_conversions_low"], rows["added_conversions_high"]).all()
    )
    assert rows.query("scope == 'total'")["verdict"].iloc[-1] == "adds"
