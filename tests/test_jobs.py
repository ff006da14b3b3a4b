"""The three ways in: the command line, the schedule and backfills, all through Dagster."""

import filecmp
import re
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pandas as pd
import pytest

import conv_assets
from conv_assets import cli
from conv_assets.definitions import defs
from conv_assets.defs.jobs import register_campaigns, weekly_retraining
from conv_assets.keys import campaign_key
from conv_assets.project import Project
from conv_assets.roster import read_roster

NEW = "Été, 50% | [b]off/now"


def command(*args):
    """The exit status, or the message that stands for a failure."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["conv-assets", *map(str, args)])
        patch.setenv("DAGSTER_HOME", "")
        patch.setenv("CONV_ASSETS_DATA", "")
        cli.main()
    return stop.value.code


@pytest.fixture(scope="module")
def published(trained_folder, tmp_path_factory):
    data = shutil.copytree(trained_folder, tmp_path_factory.mktemp("published") / "data")
    assert command("run", "--data", data) == 0
    return data


@pytest.fixture
def data(published, tmp_path):
    return shutil.copytree(published, tmp_path / "data", symlinks=True)


def add_campaign(data):
    path = data / "input" / "creatives.csv"
    new = pd.DataFrame({"campaign_id": [NEW], "creative_id": ["new"], "text": ["Tents and sleeping bags"]})
    pd.concat([pd.read_csv(path), new]).to_csv(path, index=False)


def scores(data):
    assert command("score", "--data", data, "--out", data / "scores.parquet") == 0
    return pd.read_parquet(data / "scores.parquet").sort_values(["campaign_id", "user_id"], ignore_index=True)


def test_definitions_load_and_every_asset_is_described():
    dg.Definitions.validate_loadable(defs)
    specs = defs.resolve_all_asset_specs()
    assert [spec.key for spec in specs if not spec.description or spec.group_name == "default"] == []
    package = Path(conv_assets.__file__).parent
    assert filecmp.cmp(
        package / "defs" / "workspace.yaml", Path(__file__).parent.parent / "workspace.yaml", False
    )


def test_a_run_writes_the_interfaces_files_and_shows_each_partitions_auc(published):
    evaluation = pd.read_csv(published / "output" / "evaluation.csv")
    assert " ".join(evaluation) == "campaign_id model auc auc_low auc_high positives negatives served"
    assert {"local", "merge", "interaction", "global_local", "most_active"} <= set(evaluation["model"])
    served = evaluation[evaluation["served"]].set_index("campaign_id")["auc"]
    assert served.index.is_unique
    assert {path.parent.name for path in published.glob("output/audiences/*/audience.csv")} == set(
        served.index
    )
    with dg.DagsterInstance.from_config(str(published / "dagster")) as instance:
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


def test_the_schedule_picks_up_a_new_campaign_and_moves_the_as_of_day(data, monkeypatch):
    add_campaign(data)
    for table in ("ad_events", "activity"):
        old = pd.read_parquet(sorted((data / "input" / table).iterdir())[-1])
        moved = old.assign(timestamp=old["timestamp"] + pd.Timedelta(days=7)).drop(
            columns="impression_id", errors="ignore"
        )
        moved.to_parquet(data / "input" / table / "next-week.parquet")
    monkeypatch.setenv("CONV_ASSETS_DATA", str(data))
    with dg.DagsterInstance.from_config(str(data / "dagster")) as instance:
        monday = datetime(2025, 3, 10, 6, tzinfo=UTC)
        context = dg.build_schedule_context(instance, monday, repository_def=defs.get_repository_def())
        (request,) = weekly_retraining.evaluate_tick(context).run_requests
        job = defs.resolve_job_def("retrain")
        assert job.execute_in_process(request.run_config, instance, tags=request.tags).success
    assert Project.open(data).store.get("campaign_roster").meta["as_of"] == monday.timestamp() // 86_400
    assert (data / "output" / "audiences" / campaign_key(NEW) / "audience.csv").exists()


def test_the_sensor_registers_campaigns_on_a_fresh_instance(published, monkeypatch):
    monkeypatch.setenv("CONV_ASSETS_DATA", str(published))
    with dg.instance_for_test() as instance:
        register_campaigns(dg.build_sensor_context(instance))
        assert instance.get_dynamic_partitions("campaign") == list(read_roster(Project.open()).campaigns)


@pytest.mark.parametrize(
    ("file", "content", "options", "message"),
    [
        ("input/activity/bad.csv", "who,timestamp\n1,2025-02-01\n", [], "bad.csv.*user_id"),
        ("input/activity/bad.parquet", "not Parquet", [], "bad.parquet"),
        ("settings.toml", "[audience]\nshares = 0.1\n", [], "settings.toml: audience.shares"),
        ("notes.txt", "", ["--as-of", "2020-01-01"], "ad_events: no event lies in the training window"),
        ("notes.txt", "", ["--campaign", "nobody"], "'nobody'"),
    ],
)
def test_a_fault_is_a_message_and_leaves_the_outputs_alone(data, published, file, content, options, message):
    (data / file).write_text(content)
    assert re.search(message, command("run", "--data", data, *options))
    files = ["evaluation.csv", "report.html"]
    assert filecmp.cmpfiles(data / "output", published / "output", files, shallow=False)[0] == files
