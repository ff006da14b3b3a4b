import numpy as np
import pytest

from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FINAL
from conv_assets.seeds.delays import HOURS, delay_curve
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import prepare
from tests.logs import DAY_ZERO, write_logs

EVENTS = {
    "views_only": [(10.5, "view"), (12, "view")],
    "after_view": [(10.5, "view"), (12.4, "conversion")],
    "late_after_view": [(10.5, "view"), (12.6, "conversion")],
    "after_click": [(10.5, "view"), (10.6, "click"), (15.5, "conversion")],
    "late_after_click": [(10.5, "click"), (15.6, "conversion")],
    "after_second_view": [(11.5, "view"), (20, "view"), (21, "conversion")],
    "seen_before_window": [(1, "view"), (13.5, "view")],
    "only_before_window": [(1, "view")],
    "converted_first": [(9, "conversion"), (10.5, "view"), (11, "conversion")],
    "never_exposed": [(12, "conversion")],
    "too_recent": [(27.5, "view"), (29.5, "view")],
    "too_recent_converter": [(27.5, "view"), (27.6, "conversion")],
    "opted_out": [(10.5, "view"), (11, "conversion")],
}
PAPER = '[seeds]\nexamples = "first_exposure"\n'
RULES = """
seeds = {examples = "first_exposure", window_days = 25, post_view_days = 2, post_click_days = 5, waiting_days = 3}
features = {min_users = 1}
"""


def test_labels_and_anchors_follow_the_rules(tmp_path):
    ads = [(user, time, event, c) for user, events in EVENTS.items() for time, event in events for c in "ab"]
    activity = [(user, time, word) for user in EVENTS for time, word in [(9.9, "before"), (10.1, "during")]]
    overrides = {"campaign_id": ["b"], "post_view_days": [3]}
    project = write_logs(
        tmp_path, activity, ads, RULES, opt_outs={"user_id": ["opted_out"]}, campaigns=overrides
    )
    prepare(project)
    seed_set = SeedSet.open(project, "a")
    rows = seed_set.examples()
    found = {row.user_id: (row.day - DAY_ZERO, row.label) for row in rows.itertuples()}
    assert found == {
        "views_only": (10, False),
        "after_view": (10, True),
        "late_after_view": (10, False),
        "after_click": (10, True),
        "late_after_click": (10, False),
        "after_second_view": (11, True),
        "seen_before_window": (13, False),
    }
    terms, counts = Profiles.open(project).features["term"], seed_set.snapshot().counts.toarray()
    assert counts[:, terms == "before"].all()
    assert list(counts[:, terms == "during"].any(axis=1)) == list(rows["day"] > DAY_ZERO + 10)
    other = SeedSet.open(project, "b").examples().set_index("user_id")
    assert other.at["late_after_view", "label"]
    assert list(other["fold"]) == list(rows["fold"])


def test_sampled_negatives_stand_for_all_and_the_cap_spares_test_rows(tmp_path):
    users = [f"u{i}" for i in range(1000)]
    ads = [(user, 10, "view", "a") for user in users] + [
        (user, 10.01, "conversion", "a") for user in users[:60]
    ]
    settings = PAPER + "max_negatives = 94\nmax_positives = 10\n"
    project = write_logs(tmp_path, [(user, 5, "word") for user in users], ads, settings)
    prepare(project)
    seed_set = SeedSet.open(project, "a")
    rows, split = seed_set.examples(), seed_set.split
    assert rows.groupby("label").size().tolist() == [94, 60]
    assert rows["weight"].sum() == pytest.approx(1000)
    assert seed_set.facts.positives / seed_set.users == pytest.approx(0.06)
    assert [(split.training(fit) & split.labels).sum() for fit in range(FINAL + 1)] == [10] * 4


def test_the_waiting_time_follows_each_campaigns_delays(tmp_path):
    random, ads = np.random.default_rng(0), []
    for campaign, mean in {"quick": 0.01, "slow": 2}.items():
        for i, time in enumerate(random.uniform(5, 30, 900)):
            ads += [
                (f"u{i}", time, "click", campaign),
                (f"u{i}", time + random.exponential(mean), "conversion", campaign),
            ]
    project = write_logs(tmp_path, [("u1", 1, "word")], [row for row in ads if row[1] < 30], PAPER)
    prepare(project)
    quick, slow = (SeedSet.open(project, key) for key in ("quick", "slow"))
    assert quick.facts.waiting_days < 0.05
    assert slow.facts.waiting_days == pytest.approx(2 * np.log(10), rel=0.25)
    assert slow.examples()["day"].max() - DAY_ZERO <= 26 < quick.examples()["day"].max() - DAY_ZERO


def test_the_delay_curve_allows_for_conversions_still_to_come():
    random = np.random.default_rng(0)
    delays, observable = random.exponential(100, 20_000), random.uniform(0, 500, 20_000)
    seen, at = delays < observable, np.searchsorted(HOURS, 100)
    truth = 1 - np.exp(-HOURS[at] / 100)
    assert delay_curve(delays[seen], observable[seen])[at] == pytest.approx(truth, abs=0.025)
    assert np.mean(delays[seen] <= HOURS[at]) > truth + 0.07


def test_without_exposures_both_classes_are_known_users_on_the_converters_days(tmp_path):
    activity = [(f"u{i}", 1 if i % 2 else 14, "word") for i in range(2000)] + [("newcomer", 20.2, "word")]
    ads = [
        (f"u{i}", day, "conversion", "a") for i in range(1, 80, 2) for day in (10.5 if i < 20 else 20.5, 25)
    ]
    project = write_logs(tmp_path, activity, [*ads, ("newcomer", 20.5, "conversion", "a")], PAPER)
    prepare(project)
    rows = SeedSet.open(project, "a").examples().assign(day=lambda rows: rows["day"] - DAY_ZERO)
    positives, negatives = rows[rows["label"]], rows[~rows["label"]]
    assert positives["day"].value_counts().to_dict() == {20: 30, 10: 10}
    assert set(negatives["day"]) == {10, 20}
    assert (negatives["day"] == 10).mean() == pytest.approx(0.25, abs=0.04)
    assert (negatives.loc[negatives["day"] == 10, "user_id"].str[1:].astype(int) % 2).all()
    assert "newcomer" not in set(rows["user_id"])
