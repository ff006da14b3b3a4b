"""The three ways in: the command line, the schedule and backfills, all through Dagster."""

import filecmp
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import dagster as dg
import numpy as np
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
from conv_assets.ingest.cleaning import reading
from conv_assets.project import Project
from conv_assets.project.basics.keys import campaign_key
from conv_assets.roster import read_roster
from tests.defs.runs import NEW, add_campaign, command

register_campaigns = defs.resolve_sensor_def("register_campaigns")
weekly_retraining = defs.resolve_schedule_def("weekly_retraining")
LARGE_WEEK = int(os.environ.get("CONV_ASSETS_TEST_WEEK_ROWS", 100_000))


def scores(data):
    assert command("score", "--data", data, "--out", data / "scores.parquet") == 0
    return pd.read_parquet(data / "scores.parquet").sort_values(["campaign_id", "user_id"], ignore_index=True)


def test_definitions_load_and_every_asset_and_check_is_described():
    dg.Definitions.validate_loadable(defs)
    specs = defs.resolve_all_asset_specs()
    assert [spec.key for spec in specs if not spec.description or spec.group_name == "default"] == []
    graph = defs.resolve_asset_graph()
    assert [key for key in graph.asset_check_keys if not graph.get_check_spec(key).description] == []
    package = Path(conv_assets.__file__).parent
    assert filecmp.cmp(
        package / "defs" / "workspace.yaml", Path(__file__).parents[2] / "workspace.yaml", False
    )


def test_a_run_writes_the_interfaces_files_and_shows_each_partitions_auc(published_folder):
    evaluation = pd.read_csv(published_folder / "output" / "evaluation.csv")
    assert (
        " ".join(evaluation) == "campaign_id model auc auc_low auc_high positives negatives served tested_on"
    )
    assert {"local", "merge", "interaction", "global_local", "most_active"} <= set(evaluation["model"])
    served = evaluation[evaluation["served"]].set_index("campaign_id")["auc"]
    assert served.index.is_unique
    assert {path.parent.name for path in published_folder.glob("output/audiences/*/audience.csv")} == set(
        served.index
    )
    with dg.DagsterInstance.from_config(str(published_folder / "dagster")) as instance:
        records = instance.fetch_materializations(dg.AssetKey("evaluation"), limit=99).records
    shown = {r.partition_key: r.asset_materialization.metadata.get("auc") for r in records}
    assert {key: auc.value for key, auc in shown.items() if auc} == pytest.approx(
        served.dropna().to_dict(), abs=1e-4
    )


def test_a_backfill_of_campaigns_apart_gives_the_full_runs_scores_and_touches_no_other(data):
    before, project = scores(data), Project.open(data)
    first, between, third = list(read_roster(project).campaigns)[:3]
    kept = [project.store.get(name).folder for name in ("pooled_fit", f"global_local_model/{between}")]
    for key in (first, third):  # so that they are computed again
        for pointer in data.glob(f"store/*/{key}/current.json"):
            pointer.unlink()
    assert command("run", "--data", data, "--campaign", first, "--campaign", third) == 0
    pd.testing.assert_frame_equal(scores(data), before, check_exact=True)
    assert all(folder.exists() for folder in kept)


def test_a_new_campaign_can_be_backfilled_against_the_stored_pooled_fit(data):
    before = scores(data)
    add_campaign(data)
    assert command("run", "--data", data, "--campaign", NEW) == 0
    after = scores(data)
    assert len(pd.read_csv(data / "output" / "audiences" / campaign_key(NEW) / "audience.csv")) > 50
    assert after.loc[after["campaign_id"] == NEW, "score"].nunique() > 1000
    pd.testing.assert_frame_equal(after[after["campaign_id"] != NEW].reset_index(drop=True), before)


def test_dagsters_database_holds_nothing_about_any_user(published_folder):
    stored = b"".join(
        path.read_bytes() for path in (published_folder / "dagster").rglob("*") if path.is_file()
    )
    words = set(re.findall(r"[\w.@+-]+", stored.decode(errors="ignore")))
    users = pd.read_parquet(published_folder / "input/users.parquet")
    assert "camping-01" in words
    assert words.isdisjoint(users[["user_id", "email", "phone", "device_id"]].stack().dropna())


def test_ticks_open_no_input_file(data, monkeypatch):
    monkeypatch.setenv("CONV_ASSETS_DATA", str(data))
    monkeypatch.setattr(reading, "read_batches", None)
    (data / "input/ad_events/new.csv").write_text("user_id,timestamp,event,campaign_id\n")
    with dg.instance_for_test() as instance, dg.build_sensor_context(instance) as context:
        asked = [isinstance(register_campaigns(context), dg.RunRequest) for _ in range(3)]
        assert asked == [False, True, False]
        keys = instance.get_dynamic_partitions("campaign")
        assert keys == list(read_roster(Project.open()).campaigns)
        monday = datetime(2025, 3, 10, 6, tzinfo=UTC)
        with dg.build_schedule_context(instance, monday, repository_def=defs.get_repository_def()) as tick:
            (request,) = weekly_retraining.evaluate_tick(tick).run_requests
    assert {keys[0], keys[-1]} <= {*request.tags.values()} and "2025-03-10" in str(request.run_config)


def test_following_the_input_withdraws_opt_outs_and_registers_campaigns(data, monkeypatch):
    monkeypatch.setenv("CONV_ASSETS_DATA", str(data))
    add_campaign(data)
    listed = data / "output/audiences/camping-01/audience.csv"
    gone, *others = pd.read_csv(listed)["user_id"]
    (data / "input/opt_outs.csv").write_text(f"user_id\n{gone}\n")
    with dg.instance_for_test() as instance:
        defs.resolve_job_def("follow_input").execute_in_process(instance=instance)
        assert campaign_key(NEW) in instance.get_dynamic_partitions("campaign")
    assert pd.read_csv(listed)["user_id"].tolist() == others


@pytest.mark.skipif(sys.platform == "win32", reason="stops the daemon by its process group")
@pytest.mark.slow
def test_the_daemon_trains_a_campaign_that_only_a_large_new_week_names(trained_folder, tmp_path):
    """The instance is new and knows no campaign. The schedule was switched on before last Monday."""
    data = shutil.copytree(trained_folder, tmp_path / "data")
    for table in ("activity", "ad_events"):
        old = pd.read_parquet(max((data / "input" / table).iterdir()))
        week = old.assign(timestamp=old["timestamp"] + pd.Timedelta(days=7))
        week.drop(columns="impression_id", errors="ignore").to_parquet(
            data / "input" / table / "next.parquet"
        )
    views = week[["user_id", "timestamp"]].sample(LARGE_WEEK, replace=True, random_state=0)
    views["timestamp"] -= pd.to_timedelta(np.arange(LARGE_WEEK) % 3600, "s")
    views.assign(event="view", campaign_id=NEW).to_csv(data / "input/ad_events/large.csv", index=False)

    (home := data / "dagster").mkdir()
    (home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    location = ManagedGrpcPythonEnvCodeLocationOrigin(
        LoadableTargetOrigin(module_name="conv_assets.definitions"), "conv_assets"
    )
    origin = partial(RemoteInstigatorOrigin, RemoteRepositoryOrigin(location, "__repository__"))
    since = ScheduleInstigatorData(weekly_retraining.cron_schedule, time.time() - 8 * 86_400)
    workspace = Path(conv_assets.__file__).parent / "defs/workspace.yaml"
    script = [sys.executable, "-c", "from dagster._daemon.cli import main; main()", "run", "-w", workspace]
    environment = os.environ | {"DAGSTER_HOME": str(home), "CONV_ASSETS_DATA": str(data)}
    with dg.DagsterInstance.from_config(str(home)) as instance:
        for state in (
            InstigatorState(
                origin("weekly_retraining"), InstigatorType.SCHEDULE, InstigatorStatus.RUNNING, since
            ),
            InstigatorState(origin("register_campaigns"), InstigatorType.SENSOR, InstigatorStatus.STOPPED),
        ):
            instance.add_instigator_state(state)
        with subprocess.Popen(script, env=environment, cwd=home, start_new_session=True) as daemon:
            try:
                for _ in range(900):
                    runs = instance.get_runs(dg.RunsFilter(job_name="retrain"))
                    if daemon.poll() is not None or any(run.is_finished for run in runs):
                        break
                    time.sleep(1)
            finally:
                os.killpg(daemon.pid, signal.SIGKILL)
        assert [(run.is_success, run.tags["dagster/schedule_name"]) for run in runs] == [
            (True, "weekly_retraining")
        ]
        assert campaign_key(NEW) in instance.get_materialized_partitions(dg.AssetKey("audience"))
    assert json.loads((data / "output/manifest.json").read_text())["as_of"] == "2025-03-10"
    assert len(pd.read_csv(data / "output/audiences" / campaign_key(NEW) / "audience.csv")) > 50


@pytest.mark.parametrize(
    ("file", "content", "options", "message"),
    [
        ("input/activity/bad.csv", "who,timestamp\n1,2025-02-01\n", [], "bad.csv.*user_id"),
        ("settings.toml", "[audience]\nshares = 0.1\n", [], "settings.toml: audience.shares"),
        ("notes.txt", "", ["--as-of", "2020-01-01"], "ad_events: no event lies in the training window"),
        ("notes.txt", "", ["--campaign", "nobody"], "'nobody'"),
    ],
)
def test_a_fault_is_a_message_and_leaves_the_outputs_alone(
    data, published_folder, file, content, options, message
):
    (data / file).write_text(content)
    assert re.search(message, command("run", "--data", data, *options))
    files = ["evaluation.csv", "report.html"]
    assert filecmp.cmpfiles(data / "output", published_folder / "output", files, shallow=False)[0] == files


def test_check_finds_a_campaigns_bad_setting_without_a_run(data, capsys):
    campaigns = pd.read_csv(path := data / "input/campaigns.csv")
    campaigns.assign(audience_only="planet = Mars").to_csv(path, index=False)
    assert command("check", "--data", data) == 1
    assert "planet" in capsys.readouterr().out
