import pickle
import random
from collections import Counter, defaultdict
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.features import activity as activity_module
from conv_assets.features import erasure, pieces, profile_table, sorted_files, stage
from conv_assets.features import profiles as profiles_module
from conv_assets.features.arrays import Lists
from conv_assets.features.packed import WIDE, Packed
from conv_assets.features.snapshot import SUMMARY, Snapshot
from conv_assets.project.store import Folder

AS_OF = 20_000
WORDS = [f"w{k}" for k in range(90)]


def random_tables(seed, events=1500):
    draw = random.Random(seed)

    def stamp(users):
        return {"user_id": f"u{draw.randrange(users)}", "day": AS_OF + draw.randint(-60, 9)}

    activity = [
        stamp(60)
        | {
            "kind": draw.choice(["search", "page_view"]),
            "text": " ".join(draw.choices(WORDS, k=draw.randrange(9))) or None,
            "url": draw.choice([None, f"https://{draw.choice(WORDS)}.test/{draw.choice(WORDS)}"]),
            "category": draw.choice([None, "a/b", "a/c"]),
            "item_id": draw.choice([None, "I1", "I2"]),
            "value": draw.choice([None, 2.5, -1.0]),
        }
        for _ in range(events)
    ]
    ad_events = [
        stamp(75)
        | {"event": draw.choice(["view", "click", "conversion"]), "campaign_id": f"c{draw.randrange(4)}"}
        for _ in range(500)
    ]
    users = [{"user_id": f"u{k}", "region": draw.choice(["north", "south"])} for k in range(50, 68)]
    return {"activity": activity, "ad_events": ad_events, "users": users}


def held_by(row):
    """The features of one row of `random_tables`, worked out the slow way."""
    if "region" in row:
        return {f"demographic:region={row['region']}"}
    if "event" in row:
        action = {"click": "clicked", "conversion": "converted"}.get(row["event"])
        return {f"{action}:{row['campaign_id']}"} if action else set()
    kind, words = row["kind"], (row["text"] or "").split()
    held = {f"kind:{kind}", *(f"word:{kind}:{word}" for word in words)}
    held |= {f"bigram:{kind}:{first} {second}" for first, second in pairwise(words)}
    if row["url"]:
        host, path = row["url"].split("/")[2:]
        held |= {f"site:{host}", f"url:{host.removesuffix('.test')}", f"url:{path}"}
    if row["category"]:
        held |= {"category:a", f"category:a > {row['category'][-1]}"}
    return held | ({f"item:{kind}:{row['item_id']}"} if row["item_id"] else set())


def expected(tables, user, day, window, history):
    own, ads = (
        [row for row in tables[name] if row["user_id"] == user and row["day"] < min(day, AS_OF)]
        for name in ("activity", "ad_events")
    )
    recent = [row for row in own if row["day"] >= day - window]
    ads = [row for row in ads if row["day"] >= day - history]
    described = [row | {"day": day - 1} for row in tables["users"] if row["user_id"] == user]
    ages = defaultdict(list)
    for row in recent + ads + described:
        for feature in held_by(row):
            ages[feature].append(day - row["day"])
    events = Counter(row["event"] for row in ads)
    summary = {
        "events": len(recent),
        "active_days": len({row["day"] for row in recent}),
        "events_last_week": sum(row["day"] >= day - 7 for row in recent),
        "days_since_active": min([history, *(day - row["day"] for row in own)]),
        "days_known": min(history, max([0, *(day - row["day"] for row in own)])),
        "ad_views": events["view"],
        "ad_clicks": events["click"],
        "conversions": events["conversion"],
        "campaigns_seen": len({row["campaign_id"] for row in ads if row["event"] != "conversion"}),
        "days_since_conversion": min([history, *(day - r["day"] for r in ads if r["event"] == "conversion")]),
    }
    week, month, quarter, ever = ([row for row in own if row["day"] >= day - n] for n in (7, 28, 91, history))
    spans = {"last_week": week, "last_month": month, "last_quarter": quarter, "ever": ever}
    summary |= {f"active_days_{name}": len({row["day"] for row in rows}) for name, rows in spans.items()}
    summary |= {f"events_{name}": len(spans[name]) for name in ("last_month", "ever")}
    summary |= {
        f"spend_{name}": sum(row["value"] or 0 for row in spans[name]) for name in ("last_quarter", "ever")
    }
    summary["conversions_last_month"] = sum(r["event"] == "conversion" and r["day"] >= day - 28 for r in ads)
    return {feature: (len(seen), min(seen)) for feature, seen in ages.items()}, summary


def row_of(profiles, snapshot, k):
    cells = slice(*snapshot.counts.indptr[k : k + 2])
    names = profiles.features["feature"].to_numpy()[snapshot.counts.indices[cells]]
    values = zip(snapshot.counts.data[cells], snapshot.ages[cells], strict=True)
    return dict(zip(names, values, strict=True)), dict(zip(SUMMARY, snapshot.summary[k], strict=True))


def all_users(profiles):
    return pd.concat(map(profiles.users, range(profiles.shards))).sort_values("user_id", ignore_index=True)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.features, second.features)
    pd.testing.assert_frame_equal(all_users(first), all_users(second))
    users = [f"u{k}" for k in range(80)]
    np.testing.assert_equal(first.at(users, AS_OF - 3).to_arrays(), second.at(users, AS_OF - 3).to_arrays())


@pytest.fixture
def small_pieces(monkeypatch):
    """Several batches, parts, row groups and shards, even from a small log."""
    monkeypatch.setattr(pieces, "_BATCH_ROWS", 50)
    monkeypatch.setattr(sorted_files, "SPAN_BYTES", 6_000)
    monkeypatch.setattr(sorted_files, "_GROUP_ROWS", 16)
    monkeypatch.setattr(sorted_files, "_SPILL_ROWS", 4)
    monkeypatch.setattr(stage, "SHARD_TOKENS", 4_000)
    monkeypatch.setattr(profile_table, "_ROW_GROUP_ROWS", 100)


@pytest.mark.parametrize(
    ("cut_up", "held_shards", "read_anew"),
    [(False, 1, False), (True, 1, True), (True, 100, False), (True, 100, True)],
)
def test_profiles_equal_a_count_by_hand(make_profiles, request, monkeypatch, cut_up, held_shards, read_anew):
    if cut_up:
        request.getfixturevalue("small_pieces")
    monkeypatch.setattr(profiles_module, "_CACHED_SHARDS", held_shards)
    tables, draw = random_tables(1), random.Random(2)
    profiles = pickle.loads(pickle.dumps(make_profiles(**tables, profile_days=10, history_days=30)))
    assert (profiles.shards > 1) == cut_up
    if read_anew:
        monkeypatch.setattr(profiles_module, "_cache", {})
    asked = [(f"u{draw.randrange(80)}", AS_OF + draw.randint(-65, 3)) for _ in range(300)]
    snapshot = profiles.at(*zip(*asked, strict=True))
    for k, (user, day) in enumerate(asked):
        assert row_of(profiles, snapshot, k) == expected(tables, user, day, 10, 30)
    assert snapshot.counts.has_canonical_format
    assert (snapshot.counts.dtype, snapshot.counts.indices.dtype) == (np.float32, np.int32)
    for shard in range(profiles.shards):
        users, snapshot = profiles.users(shard), profiles.shard_at(shard, AS_OF)
        assert users["user_id"].is_monotonic_increasing
        for k, user in enumerate(users["user_id"]):
            assert row_of(profiles, snapshot, k) == expected(tables, user, AS_OF, 10, 30)


def read_table(folder):
    """The table of profiles, read as a user without this package would."""
    return pd.read_parquet(folder.url("rows"))


@pytest.mark.parametrize(("cut_up", "held_shards"), [(False, 1), (True, 1), (True, 100)])
def test_the_table_has_the_profiles_of_the_as_of_day_but_none_of_an_opt_out(
    make_profiles, request, monkeypatch, cut_up, held_shards
):
    if cut_up:
        request.getfixturevalue("small_pieces")
    monkeypatch.setattr(profiles_module, "_CACHED_SHARDS", held_shards)
    tables, opt_outs = random_tables(1), {"u3", "u55"}
    profiles = make_profiles(
        **tables, opt_outs=[{"user_id": user} for user in sorted(opt_outs)], profile_days=10, history_days=30
    )
    active = {row["user_id"] for row in tables["activity"] if row["day"] < AS_OF}
    users = active | {row["user_id"] for row in tables["users"]}
    assert opt_outs < users
    wanted = sorted(
        (user, feature, count, None if feature.startswith("demographic:") else age)
        for user in users - opt_outs
        for feature, (count, age) in expected(tables, user, AS_OF, 10, 30)[0].items()
    )
    table = read_table(profiles.artifact.folder)
    assert list(table) == ["user_id", "feature", "count", "days_since_seen"]
    assert sorted(table.astype(object).where(table.notna(), None).itertuples(index=False)) == wanted
    assert profiles.facts.table_rows == len(wanted)
    parts = [file for file in profiles.artifact.sizes if file.startswith("rows/")]
    assert len(parts) == profiles.shards
    assert (len(parts) > 1) == cut_up


def test_erasure_takes_a_user_out_of_the_table_and_leaves_the_other_rows(
    make_profiles, small_pieces, tmp_path
):
    artifact, erased = make_profiles(**random_tables(1)).artifact, pd.Series(["u7"])
    files = erasure.files_with_users(artifact, erased)
    assert sorted(file.partition("/")[0] for file in files) == ["rows", "users"]
    copy = Folder.at(str(tmp_path / "copy"))
    erasure.copy_without_users(artifact, files, erased, copy)
    before = read_table(artifact.folder)
    pd.testing.assert_frame_equal(read_table(copy), before[before["user_id"] != "u7"].reset_index(drop=True))


def test_packing_keeps_values_of_every_width():
    lists = [[], [0, WIDE - 1, WIDE, 0xFFFF, 0x10000], [], [2**28 - 1, 7], [WIDE]]
    column = pa.chunked_array([Packed.of(Lists.of(lists)).to_column()])
    assert [len(cell) for cell in column.to_pylist()] == [0, 16, 0, 6, 4]
    back = Packed.from_column(column[1:]).lists()
    assert [each.tolist() for each in np.split(back.values, back.offsets[1:-1])] == lists[1:]
    numbers = np.full(0x10001, -1, np.int32)
    numbers[[0, WIDE, 0x10000]] = 0x20000, 3, WIDE
    other = Packed.of(Lists.of([lists[1], [5], lists[4]])).renumbered(numbers).lists()
    assert (other.offsets.tolist(), other.values.tolist()) == ([0, 3, 3, 4], [0x20000, 3, WIDE, 3])


def test_a_large_week_is_tallied_on_some_users_and_still_gives_the_most_held_features(
    make_profiles, monkeypatch
):
    draw, words = random.Random(0), [f"w{k}" for k in range(3000)]
    popularity = list(accumulate(1 / rank for rank in range(1, 3001)))
    texts = [draw.choices(words, cum_weights=popularity, k=12) for _ in range(3000)]
    activity = [{"user_id": f"u{k}", "day": AS_OF - 1, "text": "|".join(own)} for k, own in enumerate(texts)]
    tallied, tally = [], pieces.terms.tally
    monkeypatch.setattr(pieces.terms, "tally", lambda *given: tallied.append(len(given[3])) or tally(*given))
    monkeypatch.setattr(pieces, "shortlist_size", lambda _: 300)
    monkeypatch.setattr(sorted_files, "SPAN_BYTES", 100_000)
    features = make_profiles(activity=activity, max_features=100).features
    holders = Counter(word for own in texts for word in set(own))
    assert 0 < sum(tallied) < 1500
    assert features["users"].tolist() == [count for _, count in holders.most_common(100)]


def test_users_are_those_with_earlier_activity_or_demographics(make_profiles):
    days = {"old": [-40], "busy": [-40, -3, -3, -3, -1, 0], "late": [0]}
    activity = [{"user_id": user, "day": AS_OF + day} for user in days for day in days[user]]
    users = [
        {"user_id": "busy", "sex": "f"},
        {"user_id": "quiet", "sex": "m"},
        {"user_id": "x", "email": "a@b.c"},
    ]
    assert all_users(make_profiles(activity=activity, users=users)).to_numpy().tolist() == [
        ["busy", AS_OF - 40, AS_OF - 39, 4, 3],
        ["old", AS_OF - 40, AS_OF - 39, 0, 0],
        ["quiet", -(2**30), 2**30, 0, 0],
    ]


def test_features_are_those_most_users_hold_without_opt_outs(make_profiles, small_pieces):
    tables, out = random_tables(3), {f"u{k}" for k in range(0, 70, 3)}
    holders = defaultdict(set)
    for row in tables["activity"] + tables["ad_events"] + tables["users"]:
        for feature in held_by(row) if row.get("day", 0) < AS_OF and row["user_id"] not in out else ():
            holders[feature].add(row["user_id"])
    counts = {feature: len(users) for feature, users in holders.items() if len(users) >= 2}
    tables["opt_outs"] = [{"user_id": user} for user in sorted(out)]
    profiles = make_profiles(**tables, min_users=2)
    assert dict(profiles.features[["feature", "users"]].to_numpy()) == counts
    assert "u3" in set(all_users(profiles)["user_id"])
    assert profiles.at(["u3"], AS_OF).counts.nnz > 0

    capped = make_profiles(**tables, max_features=100).features
    rest = sorted(
        (n for name, n in counts.items() if not name.startswith(("clicked", "converted"))), reverse=True
    )
    assert capped.loc[capped["source"] != "history", "users"].tolist() == rest[:92]
    assert sorted(capped["campaign_id"].dropna()) == sorted(["c0", "c1", "c2", "c3"] * 2)


def test_order_and_threads_change_nothing_even_when_the_shortlist_overflows(
    make_profiles, small_pieces, monkeypatch
):
    monkeypatch.setattr(pieces, "shortlist_size", lambda _: 250)
    tables = random_tables(4)
    shuffled = {name: random.Random(5).sample(rows, len(rows)) for name, rows in tables.items()}
    assert_same(make_profiles(**tables), make_profiles(**shuffled, folder="other", threads=1))


def test_events_from_the_as_of_day_on_change_nothing(make_profiles):
    tables = random_tables(6)
    past = {name: [row for row in rows if row.get("day", 0) < AS_OF] for name, rows in tables.items()}
    assert_same(make_profiles(**tables), make_profiles(**past, folder="other"))


def test_a_new_week_is_the_only_one_tokenised_and_equals_a_fresh_build(make_profiles, monkeypatch, tmp_path):
    tables, monday = random_tables(7), AS_OF // 7 * 7
    make_profiles(
        **{name: [r for r in rows if r.get("day", 0) < monday] for name, rows in tables.items()}, as_of=monday
    )
    days, tokenise = [], activity_module.tokenise

    def spy(events, *rest):
        days.extend(events["day"].to_pylist())
        return tokenise(events, *rest)

    monkeypatch.setattr(activity_module, "tokenise", spy)
    tables["activity"] = [row for row in tables["activity"] if row["day"] >= monday - 49]
    updated = make_profiles(**tables)
    assert set(days) == set(range(monday, AS_OF))
    assert_same(updated, make_profiles(**tables, folder="fresh"))
    kept, fresh = (
        sorted(p.name for p in (tmp_path / f / "store" / pieces.PREFIX).iterdir()) for f in ("data", "fresh")
    )
    assert kept == fresh


def test_a_campaign_that_does_not_share_leaves_no_trace(make_profiles):
    tables = random_tables(8)
    others = [row for row in tables["ad_events"] if row["campaign_id"] != "c2"]
    private = make_profiles(**tables, campaigns=[{"campaign_id": "c2", "share_data": "false"}])
    assert_same(private, make_profiles(**tables | {"ad_events": others}, folder="other"))


def test_features_say_what_they_are(make_profiles):
    row = {"user_id": "u", "day": AS_OF - 1}
    features = (
        make_profiles(
            activity=[row | {"kind": "Search", "text": "Cheap FLIGHTS!", "url": "air.test/deals"}],
            ad_events=[row | {"event": "click", "campaign_id": "c:{1}"}],
            campaigns=[{"campaign_id": "c:{1}", "name": "Spring"}],
        )
        .features.set_index("feature")
        .fillna("-")
    )
    for name, described in {
        "bigram:search:cheap flights": ['searched for "cheap flights"', "bigram", "cheap flights", "-", 1],
        "url:deals": ['visited a URL with "deals"', "url", "deals", "-", 1],
        "site:air.test": ["visited air.test", "url", "", "-", 1],
        "clicked:c:{1}": ["clicked campaign Spring", "history", "", "c:{1}", 1],
    }.items():
        assert features.loc[name].tolist() == described


def test_no_activity_and_no_rows_asked_for(make_profiles):
    profiles = make_profiles()
    assert len(profiles.features) == len(profiles.users(0)) == len(profiles.shard_at(0, AS_OF)) == 0
    assert profiles.at([], []).counts.shape == (0, 0)
    assert profiles.at(pd.Series(["nobody"]), [AS_OF]).summary.tolist() == [
        [0, 0, 0, 365, 0, 0, 0, 0, 0, 365, *[0] * 9]
    ]


def test_snapshots_are_taken_stacked_and_stored(make_profiles):
    profiles, users = make_profiles(**random_tables(9, 200)), np.array(["u1", "none", "u2", "u3"], object)
    whole = profiles.at(users, AS_OF)
    for rows in ([3, 0, 0, -1], np.array([True, True, False, True]), [], slice(1, 3)):
        np.testing.assert_equal(whole.take(rows).to_arrays(), profiles.at(users[rows], AS_OF).to_arrays())
    stacked = Snapshot.stack([whole.take([0]), whole.take([]), whole.take([1, 2, 3])])
    np.testing.assert_equal(Snapshot.from_arrays(stacked.to_arrays()).to_arrays(), whole.to_arrays())


@pytest.mark.parametrize(
    ("gap", "events", "span"), [(0.2, 300, 28), (1, 300, 112), (10, 5, 56), (90, 9, 728)]
)
def test_the_default_span_grows_until_the_median_user_has_a_profile(make_profiles, gap, events, span):
    activity = [{"user_id": "u", "day": 19_999 - int(gap * k), "text": "word"} for k in range(events)]
    assert make_profiles(activity=activity, profile_days=None).facts.profile_days == span


def test_a_holdout_is_no_exposure_and_no_feature(make_profiles):
    given = {
        "users": [{"user_id": "u", "age": "30"}],
        "activity": [{"user_id": "u", "day": AS_OF - 2, "text": "tent"}],
    }
    holdout = {"user_id": "u", "day": AS_OF - 9, "event": "holdout", "campaign_id": "c0"}
    plain, held = make_profiles(**given), make_profiles(folder="held", ad_events=[holdout], **given)
    assert plain.users(0).equals(held.users(0)) and plain.features.equals(held.features)
    assert pickle.dumps(plain.at(["u"], AS_OF)) == pickle.dumps(held.at(["u"], AS_OF))
