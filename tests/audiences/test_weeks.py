import numpy as np
import pytest

from conv_assets.audiences.facts import GroupOutcome
from conv_assets.audiences.last_week import rate_ratio
from conv_assets.audiences.selection.population import Shard
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from conv_assets.training.scoring import Model

SETTINGS = {"share": 0.3, "control_share": 0.2, "holdout_share": 0.1, "destinations": ["xandr"]}


def removals(desk, audience):
    lines = desk.files(audience)["xandr.txt"].split()
    return {line.removesuffix(":-1") for line in lines if line.endswith(":-1")}


def test_this_week_beside_the_last(desk, monkeypatch):
    since = day_date(read_roster(desk.project).as_of - 7)
    events = desk.read("ad_events").query("event == 'conversion' and campaign_id == @desk.key")
    is_recent = events["timestamp"].dt.date >= since
    earlier_converters, converted = set(events["user_id"][~is_recent]), set(events["user_id"][is_recent])
    with (
        monkeypatch.context() as patch
    ):  # last week's list: other scores, and this week's converters still in
        patch.setattr(Model, "_logits", lambda self, users, *_: np.full(len(users), -2.0))
        patch.setattr(
            Shard, "is_excluded_converter", lambda self, *_: self.user_ids.isin(earlier_converters).to_numpy()
        )
        could_be_chosen = set(desk.ids(desk.build(share=1)))
        previous = desk.a_week_old(desk.keep(desk.build(**SETTINGS), "last week"))
    before, held = (
        set(desk.ids(previous)),
        set(desk.ids(previous, "control.csv") + desk.ids(previous, "holdout.csv")),
    )
    assert (desk.facts(previous).added, desk.facts(previous).last_week) == (None, None)
    leaver = min(before)
    desk.replace("opt_outs", {"user_id": [*desk.read("opt_outs")["user_id"], leaver]})

    audience = desk.keep(desk.build(previous, **SETTINGS), "this week")
    now, changes = set(desk.ids(audience)), desk.table(audience, "changes.csv")
    assert not now & held
    assert not before & set(desk.ids(audience, "control.csv"))
    assert changes.groupby("change")["user_id"].agg(set).to_dict() == {
        "added": now - before,
        "removed": before - now - {leaver},
    }
    assert (desk.facts(audience).added, desk.facts(audience).removed) == (
        len(now - before),
        len(before - now),
    )
    assert removals(desk, audience) == {f"{user},{desk.key}" for user in before - now}

    result = desk.facts(audience).last_week.model_dump()
    for name, users in ("audience", before - {leaver}), ("control", held):
        assert result[name] == {"users": len(users), "converters": len(users & converted)}
    others = could_be_chosen - before - held
    assert result["others"]["users"] == pytest.approx(len(others), rel=0.05)  # those with no activity yet
    assert result["others"]["converters"] == pytest.approx(len(others & converted), abs=1)
    assert result["audience"]["converters"] > 0

    (desk.project.store.root / "audience").remove()
    again = desk.build(previous, audience, **SETTINGS)
    assert (desk.files(again), desk.facts(again)) == (desk.files(audience), desk.facts(audience))

    gone = [min(now - before), min(now & before)]
    facts = desk.facts(desk.withdraw(audience, gone))
    assert (facts.added, facts.removed) == (len(now - before) - 1, len(before - now) + 1)


def test_xandr_removes_whom_the_same_week_added_and_empties_an_old_segment(desk):
    other_ids = list(range(101, 100 + len(desk.campaigns)))
    desk.set_cells(audience_xandr_segment=[11, *other_ids])
    first = desk.keep(desk.build(count=3, destinations=["xandr"]), "first")
    a, b, c = desk.ids(first)
    second = desk.build(first, count=2, destinations=["xandr"])
    assert (removals(desk, second), desk.facts(second).removed) == ({f"{c},11"}, None)
    desk.set_cells(audience_xandr_segment=[12, *other_ids])
    last_week = desk.a_week_old(first)
    moved = desk.build(last_week, count=2, destinations=["xandr"])
    assert desk.files(moved)["changes.csv"] == f"user_id,change\n{c},removed\n"
    assert removals(desk, moved) == {f"{user},11" for user in (a, b, c)}


def test_profiles_of_another_day_are_refused(desk):
    graph.campaign_roster(desk.project, day_date(read_roster(desk.project).as_of + 7))
    with pytest.raises(InputError, match="user_profiles was built on an earlier"):
        desk.build()


def test_rate_ratio_matches_the_closed_forms():
    none, ten = GroupOutcome(users=100, converters=0), GroupOutcome(users=200, converters=10)
    assert rate_ratio(none, none) is None
    edge = 0.025 ** (1 / 10)
    assert dict(rate_ratio(ten, none)) == {
        "ratio": None,
        "low": pytest.approx(edge / (1 - edge) / 2),
        "high": None,
    }
    assert rate_ratio(GroupOutcome(users=50, converters=5), ten).ratio == pytest.approx(2)
