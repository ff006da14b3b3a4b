from collections import Counter
from itertools import permutations

import pandas as pd
import pytest

from conv_assets.audiences.facts import OverlapFacts
from conv_assets.audiences.overlap import read_overlap
from conv_assets.audiences.selection import sharing
from conv_assets.project.basics.errors import InputError
from conv_assets.stages import graph
from tests.maths.test_allocation import optimum


def places(desk, audiences, *names):
    return Counter(
        user for each in audiences for name in names or ["audience.csv"] for user in desk.ids(each, name)
    )


def test_a_capped_plan_is_within_one_percent_of_the_linear_program_however_it_is_cut_up(
    desk, rankings, monkeypatch
):
    everyone = [each.set_index("user_id")["score"] for each in rankings]
    scores, count = pd.concat(everyone, axis=1).fillna(0).to_numpy(), len(everyone)

    def check(cap, size):
        audiences = desk.build_all(count=size, max_per_user=cap)
        facts = list(map(desk.facts, audiences))
        assert max(places(desk, audiences).values()) == cap
        assert [each.rows + each.short_by for each in facts] == [size] * count
        best = optimum(scores, [cap] * len(scores), [size] * count)
        assert 0.99 * best <= sum(each.expected_conversions for each in facts) <= best * (1 + 1e-6)
        return facts

    assert not any(each.short_by for each in check(2, 100))
    crowded = check(1, 2 * len(scores) // count)
    assert all("max_per_user" in each.warning for each in crowded if each.short_by)
    desk.cut_into_shards(monkeypatch)
    pairs = {"_BLOCK_PAIRS": 700, "_SAMPLE_PAIRS": 700, "_SURELY_CONTESTED": 60, "_SOLVED_AT_ONCE": 500}
    for name, users in pairs.items():
        monkeypatch.setattr(sharing, name, users * count)
    assert not any(each.short_by for each in check(3, len(scores) // 5))


def test_no_place_stays_empty_while_a_user_has_room_however_poor_the_prices(desk, rankings, monkeypatch):
    eligible, count = [set(each["user_id"]) for each in rankings], len(rankings)
    desk.cut_into_shards(monkeypatch)
    pairs = {"_BLOCK_PAIRS": 700, "_SAMPLE_PAIRS": 1, "_SURELY_CONTESTED": 4, "_SOLVED_AT_ONCE": 40}
    for name, users in pairs.items():
        monkeypatch.setattr(sharing, name, users * count)
    monkeypatch.setattr(sharing, "_DEVIATIONS", 0.5)
    users = len(set.union(*eligible))
    for cap, size, share, is_crowded in ((2, users // 4, 0.1, False), (1, users // 4, 0, True)):
        audiences = desk.build_all(count=size, max_per_user=cap, control_share=share)
        files = ["audience.csv", "control.csv"][: 1 + bool(share)]
        taken = places(desk, audiences, *files)
        assert max(taken.values()) == cap
        assert any(desk.facts(each).rows < size for each in audiences) == is_crowded
        for audience, allowed in zip(audiences, eligible, strict=True):
            own = places(desk, [audience], *files)
            assert max(own.values(), default=1) == 1 and own.keys() <= allowed
            with_room = [user for user in allowed - own.keys() if taken[user] < cap]
            assert desk.facts(audience).rows == size or not with_room


def test_control_users_use_up_places_and_a_backfill_takes_only_the_room_that_is_left(desk, ranked):
    groups, settings = (
        ("audience.csv", "control.csv", "holdout.csv"),
        {"control_share": 0.2, "holdout_share": 0.2},
    )
    first, *others = audiences = desk.build_all(count=60, max_per_user=1, **settings)
    assert max(places(desk, audiences, *groups).values()) == 1
    assert {desk.facts(each).rows for each in audiences} == {60}
    assert min(desk.facts(each).holdout * desk.facts(each).control for each in audiences) > 0
    assert graph.audience(desk.project, desk.campaigns[::-1]) == audiences[::-1]

    desk.configure(count=90, max_per_user=1, **settings)
    (larger,) = graph.audience(desk.project, desk.campaigns[:1])
    taken, chosen = places(desk, others, *groups), places(desk, [larger], *groups)
    assert chosen.keys() == set([user for user in ranked if user not in taken][: len(chosen)])
    assert desk.facts(larger).rows == 90
    assert desk.build_all(count=60, max_per_user=1, **settings)[0].digests == first.digests

    desk.set_cells(audience_objective=["Value"])
    with pytest.raises(InputError, match="the same objective"):
        graph.audience(desk.project, desk.campaigns)


def test_overlap_is_counted_without_a_cap(desk):
    audiences = desk.build_all(count=150, control_share=0.2)
    members = {c.id: set(desk.ids(each)) for c, each in zip(desk.campaigns, audiences, strict=True)}
    counts, overlap = places(desk, audiences), graph.audience_overlap(desk.project)
    facts, (campaigns, _) = OverlapFacts.of(overlap), read_overlap(overlap)
    assert (facts.places, facts.users) == (150 * len(members), len(counts))
    assert facts.users_by_audiences == Counter(counts.values())
    assert campaigns["shared"].tolist() == [
        sum(counts[user] > 1 for user in each) for each in members.values()
    ]
    control = [desk.ids(each, "control.csv") for each in audiences]
    assert campaigns["control_listed"].tolist() == [sum(user in counts for user in each) for each in control]
    pairs = pd.read_csv(overlap.folder.url("output/overlap.csv"), index_col=[0, 1])["users"].to_dict()
    assert pairs == {
        (a, b): both for a, b in permutations(members, 2) if (both := len(members[a] & members[b]))
    }
