"""The job `refresh`, its schedule, and what the UI shows of a refresh."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import (
    ManagedGrpcPythonEnvCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, ScheduleInstigatorData
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin

import conv_assets
from conv_assets.definitions import defs
from conv_assets.defs import build_defs
from conv_assets.project import Project
from conv_assets.publishing import History
from tests.defs.runs import command, failure_of, sense

KEY = "camping-01"


def add_day(data):
    """The last day's events happen again on the next."""
    for table in ("activity", "ad_events"):
        old = pd.read_parquet(max((data / "input" / table).iterdir()))
        last_day = old[old["timestamp"] >= old["timestamp"].max().floor("D")]
        new = last_day.assign(timestamp=last_day["timestamp"] + pd.Timedelta(days=1))
        new.drop(columns="impression_id", errors="ignore").to_parquet(data / "input" / table / "next.parquet")


@pytest.mark.parametrize(
    ("options", "crons"),
    [
        ({}, {"weekly_retraining": "0 6 * * 1", "daily_refresh": "0 7 * * *"}),
        ({"schedule": None}, {}),
        ({"refresh_schedule": None}, {"weekly_retraining": "0 6 * * 1"}),
        ({"schedule": None, "refresh_schedule": "0 1 * * *"}, {"daily_refresh": "0 1 * * *"}),
    ],
)
def test_a_project_without_a_schedule_gets_no_daily_one_unasked(tmp_path, options, crons):
    schedules = build_defs(tmp_path, **options).schedules or []
    assert {schedule.name: schedule.cron_schedule for schedule in schedules} == crons


def test_the_schedule_waits_for_the_first_training(tmp_path):
    schedule = build_defs(tmp_path).resolve_schedule_def("daily_refresh")
    tick = dg.build_schedule_context(scheduled_execution_time=datetime(2025, 3, 4, 7, tzinfo=UTC))
    assert isinstance(schedule(tick), dg.SkipReason)


@pytest.mark.slow
def test_the_ui_shows_what_the_job_and_the_commands_put_in_service(ui, data):
    sensor = defs.resolve_sensor_def("show_service")
    assert isinstance(sense(sensor, ui.instance), dg.SkipReason)
    add_day(data)
    (data / "settings.toml").write_text("[audience]\ncount = 7\n[publishing]\nmax_model_age_days = 0\n")
    blocked = ui.launch("refresh")
    assert "refresh_audiences: {config: {force: true}}" in failure_of(blocked).user_failure_data.description
    guard = dg.AssetCheckKey(dg.AssetKey("published_output"), "models_hold_up")
    [latest] = ui.instance.event_log_storage.get_asset_check_execution_history(guard, limit=1)
    assert (latest.run_id, latest.evaluation.passed) == (blocked.run_id, False)
    assert ui.launch(
        "refresh", run_config={"ops": {"refresh_audiences": {"config": {"force": True}}}}
    ).success
    page = ui.page("audience", KEY)
    assert (page["dagster/row_count"], page["as_of"]) == (7, "2025-03-04")
    assert (
        page["published"]
        == "In service as run 2. The models were trained as of 2025-03-03, and are 1 day old."
    )
    assert ui.unsynced() == set() and isinstance(sense(sensor, ui.instance), dg.SkipReason)

    assert command("rollback", "--data", data) == 0
    for event in sense(sensor, ui.instance).asset_events:
        ui.instance.report_runless_asset_event(event)
    page = ui.page("audience", KEY)
    assert (page["published"], page["as_of"]) == ("In service as run 1.", "2025-03-03")
    assert isinstance(sense(sensor, ui.instance), dg.SkipReason)


@pytest.mark.skipif(sys.platform == "win32", reason="stops the daemon by its process group")
@pytest.mark.slow
def test_the_daemon_fires_the_daily_schedule_beside_the_weekly_one(data):
    """Both are due at once, as on a Monday. Whichever gets its turn first, the new models end up in service."""
    add_day(data)
    # The simulated logs end long before today, which would stop a scheduled training.
    (data / "settings.toml").write_text("[publishing]\nmax_feed_age_days = 100_000\n")
    home = data / "dagster"
    location = ManagedGrpcPythonEnvCodeLocationOrigin(
        LoadableTargetOrigin(module_name="conv_assets.definitions"), "conv_assets"
    )
    origin = partial(RemoteInstigatorOrigin, RemoteRepositoryOrigin(location, "__repository__"))
    workspace = Path(conv_assets.__file__).parent / "defs/workspace.yaml"
    script = [sys.executable, "-c", "from dagster._daemon.cli import main; main()", "run", "-w", workspace]
    environment = os.environ | {"DAGSTER_HOME": str(home), "CONV_ASSETS_DATA": str(data)}
    schedules = ("daily_refresh", "weekly_retraining")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        for name in schedules:
            since = ScheduleInstigatorData(
                defs.resolve_schedule_def(name).cron_schedule, time.time() - 8 * 86_400
            )
            instance.add_instigator_state(
                InstigatorState(origin(name), InstigatorType.SCHEDULE, InstigatorStatus.RUNNING, since)
            )
        instance.add_instigator_state(
            InstigatorState(origin("register_campaigns"), InstigatorType.SENSOR, InstigatorStatus.STOPPED)
        )
        with subprocess.Popen(script, env=environment, cwd=home, start_new_session=True) as daemon:
            try:
                for _ in range(900):
                    runs = instance.get_runs(dg.RunsFilter(tags={"dagster/schedule_name": list(schedules)}))
                    if daemon.poll() is not None or sum(run.is_finished for run in runs) == len(schedules):
                        break
                    time.sleep(1)
            finally:
                os.killpg(daemon.pid, signal.SIGKILL)
    assert {run.job_name: run.is_success for run in runs} == {"refresh": True, "retrain": True}
    served = History.read(Project.open(data)).in_service
    assert not served.is_refresh and served.as_of == served.trained_as_of
    assert json.loads((data / "output/manifest.json").read_text())["as_of"] == "2025-03-04"
