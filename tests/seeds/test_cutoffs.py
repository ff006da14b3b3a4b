import numpy as np
import pandas as pd
import pytest

from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import EARLY, FITS
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.seeds.cutoffs import REACHED, REACHED_BEFORE, UNREACHED, Calendar
from conv_assets.seeds.likeness import CO_PURCHASE
from conv_assets.seeds.seed_set import PROFILES, SeedSet
from conv_assets.stages import prepare
from tests.logs import DAY_ZERO, START, write_logs

EVENTS = {
    "buys_unprompted": [(9.5, "conversion"), (23.5, "conversion")],
    "buys_after_view": [(22.2, "view"), (22.5, "conversion")],
    "buys_after_older_view": [(18, "view"), (24.5, "conversion")],
    "buys_unseen": [(25.5, "conversion")],
    "only_views": [(27.9, "view")],
    "viewed_before": [(15, "view")],
    "was_checking_out": [(21.01, "conversion")],
    "opted_out": [(22.5, "conversion")],
    "idle": [],
}


def examples(tmp_path, settings=""):
    ads = [(user, time, event, "a") for user, events in EVENTS.items() for time, event in events]
    activity = [(user, 1, "word") for user in EVENTS] + [("newcomer", 21.5, "word"), ("idle", 21.2, "later")]
    ads.append(("newcomer", 22, "conversion", "a"))
    project = write_logs(
        tmp_path, activity, ads, settings + "[features]\nmin_users = 1", opt_outs={"user_id": ["opted_out"]}
    )
    prepare(project)
    seed_set = SeedSet.open(project, "a")
    return project, seed_set, seed_set.examples().assign(day=lambda rows: rows["day"] - DAY_ZERO)


def test_an_example_is_a_known_user_on_a_cutoff_day_among_those_reached_alike(tmp_path):
    project, seed_set, rows = examples(tmp_path)
    assert list(seed_set.periods()["day"] - DAY_ZERO) == [9, 14, 21]  # the campaign's start, then weekly
    last = rows[rows["day"] == 21].set_index("user_id")
    assert dict(zip(last.index, zip(last["label"], last["reached"], strict=True), strict=True)) == {
        "buys_after_view": (True, REACHED),
        "only_views": (False, REACHED),
        "buys_after_older_view": (True, REACHED_BEFORE),
        "viewed_before": (False, REACHED_BEFORE),
        "buys_unseen": (True, UNREACHED),
        "idle": (False, UNREACHED),
    }
    assert last.groupby("period")["reached"].nunique().tolist() == [1, 1, 1]
    assert rows.loc[rows["label"] & (rows["day"] == 9), "user_id"].tolist() == ["buys_unprompted"]
    assert (rows.groupby("user_id")["fold"].nunique() == 1).all()
    assert (
        not seed_set.snapshot().counts.toarray()[:, Profiles.open(project).features["term"] == "later"].any()
    )


def test_with_repeat_an_earlier_converter_is_an_example_again(tmp_path):
    rows = examples(tmp_path, "[seeds]\nrepeat = true\n")[2].set_index(["user_id", "day"])
    assert rows.at[("buys_unprompted", 21), "label"]


@pytest.mark.parametrize(
    "views", [[], [("u0", 55.5, "view", "a")], [(f"u{i}", 3, "view", "a") for i in range(0, 400, 7)]]
)
def test_no_pattern_of_views_discards_a_converter(tmp_path, views):
    ads = [(f"u{i}", 2.5 + i % 54, "conversion", "a") for i in range(198)]
    project = write_logs(tmp_path, [(f"u{i}", 0, "word") for i in range(400)], ads + views)
    prepare(project)
    assert SeedSet.open(project, "a").facts.positives == 198


def test_the_later_examples_ask_the_horizons_question_and_neither_the_early_fit_nor_tuning_sees_those_days(
    tmp_path,
):
    times = {f"u{i}": 2.5 + i % 68 for i in range(300)}
    ads = [(user, time, "conversion", "a") for user, time in times.items()]
    ads += [(f"u{i}", 66.5 + i % 3, "conversion", "young") for i in range(30)]
    project = write_logs(
        tmp_path, [(f"u{i}", 0, "word") for i in range(900)], ads, "[seeds]\nmax_negatives = 300"
    )
    prepare(project)
    seed_set, young = SeedSet.open(project, "a"), SeedSet.open(project, "young")
    later, split = seed_set.later.examples(), seed_set.split
    assert (seed_set.tested_on, young.tested_on) == ("later_days", "user_folds")
    assert set(later["day"]) == {DAY_ZERO + 70 - 28}
    assert set(later.loc[later["label"], "user_id"]) == {user for user, time in times.items() if time > 42}
    assert later["weight"].sum() == pytest.approx(900 - sum(time < 42 for time in times.values()))
    for rows in (split.training(EARLY), *map(split.tuning, FITS)):
        assert split.known_days[rows].max() == DAY_ZERO + 41
    assert young.periods()[["days", "converters"]].to_numpy().tolist() == [[4, 30]]


@pytest.mark.parametrize(
    ("days", "horizon", "back"), [(400, 28, 28), (400, 10, 14), (43, 28, 21), (27, 28, None)]
)
def test_the_test_day_leaves_weeks_to_learn_from(days, horizon, back):
    assert Calendar(1000, 1000 - days, 1000).test_day(SeedSettings(horizon_days=horizon)) == (
        back and 1000 - back
    )


def test_co_purchase_is_the_cosine_with_the_converters_before_each_cutoff(tmp_path):
    random = np.random.default_rng(0)
    bought = pd.DataFrame({"user_id": random.integers(1, 150, 900), "item_id": random.integers(40, size=900)})
    ads = [(str(user), 3.5 + user % 25, "conversion", "a") for user in range(1, 50)]
    project = write_logs(tmp_path, [], ads)
    bought.assign(timestamp=START).to_csv(tmp_path / "input/activity.csv", index=False)
    prepare(project)
    seed_set = SeedSet.open(project, "a")
    rows, holds = seed_set.examples(), pd.crosstab(bought["user_id"], bought["item_id"]).clip(upper=1)
    for day in (14, 21):
        earlier = holds[holds.index.isin([user for user in range(1, 50) if 3.5 + user % 25 < day])]
        expected = holds @ (earlier.sum() / np.sqrt(holds.sum() * len(earlier)))
        on_day = (rows["day"] == DAY_ZERO + day).to_numpy()
        theirs = np.sqrt(expected[rows.loc[on_day, "user_id"].astype(int)])
        assert np.corrcoef(seed_set.likeness()[on_day, CO_PURCHASE], theirs)[0, 1] > 0.9999


def test_a_sample_of_the_users_keeps_every_converter_and_the_counts_and_favours_nobody(tmp_path, monkeypatch):
    """Campaign `a` is shown to a tenth of the users. The converters of `b` must not crowd into its non-converters."""
    activity = [(f"u{i}", i % 20, "word") for i in range(3000)]
    ads = [(f"u{i}", day + 0.4, "view", "a") for i in range(0, 3000, 10) for day in (21, 28)]
    ads += [(f"u{i}", 21.5 + i % 13, "conversion", "a") for i in range(0, 400, 5)]
    ads += [(f"u{i}", 3.5 + i % 31, "conversion", "b") for i in range(2000, 3000)]
    found = []
    for most in (3000, 300):
        monkeypatch.setattr("conv_assets.seeds.campaign_logs.MOST_USERS", most)
        prepare(project := write_logs(tmp_path / str(most), activity, ads))
        found.append(SeedSet.open(project, "a"))
    whole, sampled = found
    pd.testing.assert_frame_equal(whole.periods(), sampled.periods())
    assert (sampled.facts.positives, sampled.users) == (80, pytest.approx(whole.users))
    others = sampled.examples().query("not label").drop_duplicates("user_id")
    unreached = others.loc[others["reached"] == UNREACHED, "user_id"].str[1:].astype(int)
    assert 200 < len(unreached) < 330 and (unreached >= 2000).mean() == pytest.approx(0.35, abs=0.1)
    assert (others["reached"] == REACHED).sum() >= 260


def test_profiles_that_are_stored_equal_those_that_are_looked_up(tmp_path, monkeypatch):
    looked_up = examples(tmp_path / "small")[1]
    monkeypatch.setattr(Profiles, "fits_in_memory", False)
    stored = examples(tmp_path / "large")[1]
    assert [PROFILES in each.artifact.sizes for each in (looked_up, stored)] == [False, True]
    for rows in (slice(None), stored.split.labels):
        one, other = (each.snapshot(rows).to_arrays() for each in (looked_up, stored))
        assert len(one["data"]) and all(np.array_equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("kind", ["cutoff_days", "first_exposure"])
def test_a_holdout_is_no_exposure(tmp_path, kind):
    ads = [(f"u{i}", 8.2, "view" if i < 30 else "holdout", "a") for i in range(60)]
    ads += [(f"u{i}", 8.3, "conversion", "a") for i in range(0, 60, 3)]
    settings = f'[seeds]\nexamples = "{kind}"\nwaiting_days = 0'
    prepare(project := write_logs(tmp_path, [(f"u{i}", 1, "word") for i in range(90)], ads, settings))
    rows = SeedSet.open(project, "a").examples()
    assert set(rows.loc[rows["reached"] != UNREACHED, "user_id"]) == {f"u{i}" for i in range(30)}
