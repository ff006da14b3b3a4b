"""A profile holds the events of exactly those ids that were known to be linked on its day."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.features import profiles as profiles_module
from conv_assets.features import stage
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import build, train
from tests.logs import DAY_ZERO, START, write_logs

SETTINGS = "[features]\nmin_users = 1\nprofile_days = 28\n"
LINKS = [
    ("ann", "laptop", 5.5),
    ("ann", "phone", 12.5),
    ("new-ann", "ann", 16.5),
    ("bob", "tablet", None),
    ("bob", "later", 30),
]
AS_OF = 21


def identities(links):
    rows = pd.DataFrame(links, columns=["user_id", "other_id", "timestamp"])
    return rows.assign(timestamp=START + pd.to_timedelta(rows["timestamp"], "D"))


def owner_on(day, user):
    """Follow the links that were known before this day. The undated one counts only on the as-of day."""
    for owner, other, time in LINKS:
        if other == user and (day == AS_OF if time is None else time < day):
            return owner_on(day, owner)
    return user


def described(profiles, user, day):
    snapshot = profiles.at([user], DAY_ZERO + day)
    cells = zip(snapshot.counts.data, snapshot.ages, strict=True)
    return dict(
        zip(profiles.features["feature"][snapshot.counts.indices], cells, strict=True)
    ), snapshot.summary.tolist()


@pytest.mark.parametrize("is_held", [True, False])
def test_each_profile_equals_that_of_a_log_in_which_the_known_links_are_already_applied(
    tmp_path, monkeypatch, is_held
):
    if not is_held:
        monkeypatch.setattr(stage, "SHARD_TOKENS", 300)
        monkeypatch.setattr(profiles_module, "_CACHED_SHARDS", 0)
    random, ids = np.random.default_rng(0), ["ann", "laptop", "phone", "bob", "tablet", "later", "cy"]
    activity = [
        (random.choice(ids), random.uniform(0, AS_OF), f"word{random.integers(9)}") for _ in range(150)
    ]
    ads = [
        (random.choice(ids), random.uniform(0, AS_OF), random.choice(["view", "click", "conversion"]), "a")
        for _ in range(60)
    ]
    ads.append(("cy", AS_OF - 0.5, "view", "a"))
    project = write_logs(tmp_path / "linked", activity, ads, SETTINGS, identities=identities(LINKS))
    build(project, ["user_profiles"])
    linked = Profiles.open(project)
    listed = pd.concat(linked.users(shard) for shard in range(linked.shards))["user_id"]
    assert sorted(listed) == ["bob", "cy", "later", "new-ann"]

    for day in (5, 6, 13, 17, AS_OF):
        logs = ([(owner_on(day, user), *rest) for user, *rest in log] for log in (activity, ads))
        build(applied := write_logs(tmp_path / str(day), *logs, SETTINGS), ["user_profiles"])
        for user in {owner_on(day, user) for user in ids}:
            assert described(linked, user, day) == described(Profiles.open(applied), user, day), (user, day)


def test_a_backtest_takes_its_labels_from_every_link_and_its_profiles_from_the_dated_ones(tmp_path):
    activity = [(user, 1, "word") for user in ("bob", "tablet", "later")]
    project = write_logs(
        tmp_path, activity, [("bob", 20.5, "conversion", "a")], SETTINGS, identities=identities(LINKS)
    )
    build(project, ["user_profiles"], is_replay=True)
    assert Profiles.open(project).at(["bob", "tablet", "later"], DAY_ZERO + AS_OF).column(
        "events"
    ).tolist() == [1, 1, 1]
    assert People.open(project).person_ids(pd.Series(["tablet", "later"])).tolist() == ["bob", "bob"]


def test_a_long_chain_and_a_circle_of_links_are_one_person_each(tmp_path):
    chain = [(f"id{number + 1}", f"id{number}", number / 100) for number in range(300)]
    circle = [("x", "y", 1), ("y", "z", 2), ("z", "x", 3)]
    activity = [(other, 0, "word") for _, other, _ in chain + circle]
    project = write_logs(
        tmp_path, activity, [("x", 20.5, "conversion", "a")], SETTINGS, identities=identities(chain + circle)
    )
    build(project, ["user_profiles"])
    assert sorted(Profiles.open(project).users(0)["events"]) == [3, 300]


def chance_auc(folder, link_day):
    """People with three cookies convert by lot, and all their cookies are linked when they do."""
    random, people, days = np.random.default_rng(0), 1500, 56
    visits = zip(random.integers(people, size=12 * people), random.uniform(0, days, 12 * people), strict=True)
    activity = [
        (f"p{person}-{random.integers(3)}", time, f"topic{random.integers(100)}") for person, time in visits
    ]
    buyers = [(f"p{person}", random.uniform(7, days)) for person in random.choice(people, 500, replace=False)]
    links = [(buyer, f"{buyer}-{cookie}", link_day(time)) for buyer, time in buyers for cookie in range(3)]
    ads = [(buyer, time, "conversion", "a") for buyer, time in buyers]
    train(project := write_logs(folder, activity, ads, identities=identities(links)))
    rows = project.store.get("evaluation/a").folder.read_frame(tables.ROWS)
    return rows.loc[rows["served"], "auc"].item(), SeedSet.open(project, "a").examples()


@pytest.mark.parametrize("link_day", [lambda time: time, lambda _: None], ids=["dated", "undated"])
def test_signing_in_to_buy_does_not_make_long_histories_predict_buying(tmp_path, link_day):
    auc, examples = chance_auc(tmp_path, link_day)
    assert 0.45 < auc < 0.55
    assert (
        examples.groupby(examples["user_id"].str.partition("-")[0].where(examples["label"]))["fold"]
        .nunique()
        .max()
        == 1
    )


def test_links_that_claim_to_have_always_been_known_would_give_the_buyers_away(tmp_path):
    assert chance_auc(tmp_path, lambda _: -100)[0] > 0.8
