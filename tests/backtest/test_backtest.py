import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from conv_assets.backtest import run_backtest
from conv_assets.backtest.stage import replay_days
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.stages import read_input, train
from conv_assets.training.evaluation_facts import EvaluationFacts
from tests.logs import START, write_logs
from tests.operations.helpers import digests
from tests.training.test_training import probabilities

DAY = date(2025, 4, 12)
NAME = "=<b>roses</b>"


def test_a_replay_equals_a_run_on_the_logs_of_that_day_judged_by_hand(tmp_path):
    random, users = np.random.default_rng(0), np.arange(900)
    activity = [
        (f"u{u}", random.uniform(0, 70), f"word{u % 5} x{random.integers(40)}") for u in users.repeat(6)
    ]
    days = random.exponential(np.where(users % 5, 1000, 70))
    ads = [
        (f"u{u}", int(day) + 0.5, "conversion", NAME) for u, day in zip(users, days, strict=True) if day < 70
    ]
    stopped = [(f"u{user}", user % 40 + 0.5, "conversion", "stopped") for user in range(0, 900, 15)]
    project = write_logs(tmp_path / "whole", activity, [*ads, *stopped, ("u0", 69.9, "conversion", NAME)])
    for log in ("activity", "ad_events"):
        rows = pd.read_csv(path := project.data / f"input/{log}.csv")
        rows.assign(value=np.where(rows["user_id"].str[1:].astype(int) % 2, 100, 10)).to_csv(
            path, index=False
        )
    read_input(project)
    stored = digests(project.data / "store")
    rows = run_backtest(project, days=[DAY]).set_index("model")
    (nothing,) = rows.query("campaign_id == 'stopped' and served").itertuples()
    listable = {user for user, time, _ in activity if time < 42} - {user for user, *_ in stopped}
    assert (nothing.converters, nothing.users) == (0, len(listable)) and nothing.predicted_converters > 1
    rows = rows[rows["campaign_id"] == NAME]
    assert digests(project.data / "store") == stored and not (project.data / "output").exists()

    cut = shutil.copytree(project.data / "input", tmp_path / "cut/input")
    for log in ("activity.csv", "ad_events.csv"):
        pd.read_csv(cut / log).query("timestamp < '2025-04-12'").to_csv(cut / log, index=False)
    then, day = Project.open(tmp_path / "cut"), (pd.Timestamp(DAY) - START).days
    (campaign,) = (campaign for campaign in train(then, DAY) if campaign.id == NAME)
    scores, reported = (
        probabilities(then)[NAME],
        EvaluationFacts.of(then.store.get(f"evaluation/{campaign.key}")),
    )
    converts_on = days[scores.index.str[1:].astype(int)]
    scores, labels = scores[converts_on >= day], converts_on[converts_on >= day] < day + 28
    served = rows.loc[reported.served]
    assert served["served"] and served["converters"] == labels.sum() and served["users"] == len(labels)
    assert served["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=0.002)
    assert served["reported_auc"] == pytest.approx(reported.served_auc, abs=0.002)
    assert served["predicted_converters"] == pytest.approx(scores.sum(), rel=0.02)
    values = pd.Series(np.where(scores.index.str[1:].astype(int) % 2, 100, 10), scores.index)
    assert served["revenue"] == (spent := values * labels).sum()
    for objective, worths in ("conversions", scores), ("value", scores * values):
        assert served[f"revenue_by_{objective}"] == spent[worths.nlargest(len(scores) // 20).index].sum()
    assert served["auc"] > 0.6 > rows.loc[["most_active", "most_recent", "rfm", "co_purchase"], "auc"].max()
    page, table = (
        (project.data / "backtest" / name).read_text() for name in ("backtest.html", "backtest.csv")
    )
    assert "Nobody converted after at least one of the days for stopped" in page
    assert "<svg" in page and "<b>roses" not in page and "&lt;b&gt;roses" in page and f",'{NAME}," in table


def test_logs_that_are_too_short_and_days_that_do_not_fit_are_refused_with_the_range(tmp_path):
    project = write_logs(
        tmp_path, [("u", 0, "word")], [("u", day, "conversion", "a") for day in range(1, 30)]
    )
    with pytest.raises(InputError, match=r"run from 2025-03-02 to 2025-03-30.*horizon_days, 28"):
        run_backtest(project)
    (tmp_path / "settings.toml").write_text("[seeds]\nhorizon_days = 7")
    with pytest.raises(InputError, match="from 2025-03-09 to 2025-03-24, not 2025-03-25"):
        run_backtest(Project.open(tmp_path), days=[date(2025, 3, 25)])


def test_days_are_a_horizon_apart_where_the_logs_allow():
    assert replay_days(0, 300, 28, 3) == [244, 272, 300]
    assert replay_days(8, 28, 28, 3) == [14, 21, 28]
    assert replay_days(25, 28, 28, 3) == [28]
