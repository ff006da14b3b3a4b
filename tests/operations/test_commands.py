"""The guards, the lock and the history, as the command line and the schedule meet them."""

import logging
import threading

import pandas as pd
import pytest

from conv_assets.publishing import History, exclusive
from tests.operations.helpers import KEY, members, shown, with_settings


@pytest.mark.slow
def test_after_a_rollback_commands_answer_from_the_run_in_service(
    published, first_week, command, capsys, tmp_path
):
    assert command(published, "rollback") == 0
    listing = [line.split()[:3] for line in capsys.readouterr().out.splitlines() if "2025" in line]
    assert listing == [["2", "rolled", "back"], ["1", "in", "service"]]
    best = pd.read_csv(first_week / f"output/audiences/{KEY}/audience.csv").iloc[0]
    assert command(published, "explain", best["user_id"], "--campaign", KEY) == 0
    assert f"{best['score']:.2%} likely to convert within 28 days of 2025-02-24" in capsys.readouterr().out

    def predicted(project):
        source = max((first_week / "input/ad_events").iterdir())
        assert command(project, "predict", "--in", source, "--out", tmp_path / "p.parquet") == 0
        return pd.read_parquet(tmp_path / "p.parquet")["p_click"]

    assert predicted(published).equals(predicted(published.open(first_week)))
    assert "not in service" in command(published, "run", "--campaign", KEY)
    assert shown(published.data) == shown(first_week)
    assert command(published, "run", "--force") == 0
    assert History.read(published).in_service.facts["overridden"] == ["rolled_back"]


def test_a_backfill_publishes_its_campaign(published, second_week, command):
    assert command(with_settings(published, "share = 0.1\n"), "run", "--campaign", KEY) == 0
    assert len(members(published.data)) > len(members(second_week))
    assert members(published.data, "cards-04") == members(second_week, "cards-04")
    assert History.read(published).in_service.facts["backfill"] == [KEY]


@pytest.mark.parametrize("log", ["activity", "ad_events"])
def test_opt_outs_leave_though_a_table_cannot_be_read(published, command, log):
    before = members(published.data)
    (published.data / "input/opt_outs.parquet").unlink()
    (published.data / "input/opt_outs.csv").write_text(f"user_id\n{before[0]}\n")
    (published.data / f"input/{log}/week-09.parquet").write_text("not Parquet")
    assert "week-09.parquet" in command(published, "run")
    assert members(published.data) == before[1:]


def test_a_second_run_waits_and_says_so(published, caplog):
    order = []

    def second():
        with exclusive(published):
            order.append("second")

    with caplog.at_level(logging.INFO, "conv_assets"), exclusive(published):
        (waiter := threading.Thread(target=second)).start()
        while not caplog.messages and not order:
            waiter.join(0.02)
        order.append("first")
    waiter.join()
    assert order == ["first", "second"]
    assert "Waiting for another run" in caplog.text
