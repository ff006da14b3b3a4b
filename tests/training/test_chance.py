"""Conversions that are pure chance must read AUC 0.5, whatever else the logs offer to a careless pipeline."""

import numpy as np
import pytest

from conv_assets.project import tables
from conv_assets.stages import train
from tests.logs import write_logs
from tests.training.test_training import probabilities

USERS, DAYS = 3000, 30


def test_chance_reads_half_despite_words_of_the_day_and_confirmation_pages(tmp_path):
    random = np.random.default_rng(0)
    times, who = random.uniform(0, DAYS, 12 * USERS), random.integers(USERS, size=12 * USERS)
    words = random.integers(300, size=len(times))
    activity = [(f"u{u}", t, f"topic{w} news{int(t)}") for u, t, w in zip(who, times, words, strict=True)]
    ads = []

    def convert(user, time, campaign):
        ads.append((user, time, "conversion", campaign))
        activity.extend((user, time + lag, f"checkout thanks {campaign}") for lag in (-0.02, 0.02, 1))

    for user in (f"u{u}" for u in range(USERS)):
        first = random.uniform(10, DAYS - 1)
        for time in np.arange(first, DAYS - 1, 3):  # those seen early get more chances
            ads.append((user, time, "view", "shown"))
            if random.random() < 0.06:
                convert(user, time + 0.1, "shown")
        if random.random() < 0.15:  # and these convert just after midnight, mostly late in the month
            convert(user, np.floor(random.triangular(10, DAYS, DAYS)) + 0.01, "listed")

    project = write_logs(tmp_path, activity, ads)
    for campaign in train(project):
        rows = project.store.get(f"evaluation/{campaign.key}").folder.read_frame(tables.ROWS)
        assert rows["positives"].min() > 200
        assert rows["auc"].between(0.44, 0.56).all(), rows
        assert rows.loc[rows["served"], "auc_low"].item() < 0.5 < rows.loc[rows["served"], "auc_high"].item()


def test_being_shown_the_ad_does_not_pass_for_wanting_the_product(tmp_path):
    """Gardeners are shown the ad far more often, and whoever sees it is as likely to convert."""
    random, ads = np.random.default_rng(1), []
    activity = [(f"u{u}", 0.5, f"{'hiking' if u % 2 else 'roses'} word{u % 11}") for u in range(USERS)]
    for user, week in np.ndindex(USERS, 8):
        if random.random() < (0.05 if user % 2 else 0.5):
            ads.append((f"u{user}", time := 7 * week + random.uniform(1, 6.9), "view", "a"))
            ads += [(f"u{user}", time + 0.01, "conversion", "a")] * (random.random() < 0.2)
    project = write_logs(tmp_path, activity, ads)
    train(project)
    rows = project.store.get("evaluation/a").folder.read_frame(tables.ROWS)
    assert rows["auc"].between(0.44, 0.56).all() and set(rows["tested_on"]) == {"later_days"}, rows
    scores = probabilities(project)["a"]
    roses = scores.index.str[1:].astype(int) % 2 == 0
    assert scores[roses].mean() == pytest.approx(scores[~roses].mean(), rel=0.3)
