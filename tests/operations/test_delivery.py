"""From the commands, the job and the sensor to the stand-ins, on two really published weeks."""

import csv
import json
import os
import signal
import subprocess
import sys
from functools import partial

import dagster as dg
import pandas as pd
import pytest
from typer.testing import CliRunner

from conv_assets.cli import app
from conv_assets.definitions import defs
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.publishing import destinations, publish, roll_back, withdraw_opt_outs
from tests.defs.runs import sense
from tests.destinations.platforms import platforms, settings_for  # noqa: F401
from tests.operations.helpers import KEY, build_results, members, opt_out, with_settings


@pytest.fixture
def google(platforms, published):  # noqa: F811
    settings = settings_for(server := platforms["google"])
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    with_settings(published, "\n".join(["[destinations.google]", *lines]))
    return server


def command(project, *arguments):
    return CliRunner().invoke(app, [*arguments, "--data", str(project.data)])


def in_files(project):
    found = {}
    for path in project.data.glob("output/audiences/*/google.csv"):
        lines = list(csv.reader(path.read_text().splitlines()))[1:]
        found[f"conv-assets {path.parent.name}"] = {cell for line in lines for cell in line if cell}
    assert len(found) > 1 and all(found.values())
    return found


def table_is_true(project):
    table = pd.read_parquet(project.data / "output/audiences.parquet")
    listed = table[table["group"] == "audience"].groupby("campaign_id")["user_id"].agg(list).to_dict()
    as_of = json.loads((project.data / "output/manifest.json").read_text())["as_of"]
    keys = [path.name for path in (project.data / "output/audiences").iterdir()]
    return set(map(str, table["as_of"])) == {as_of} and listed == {
        key: members(project.data, key) for key in keys
    }


def tick(project, instance):
    os.environ["CONV_ASSETS_DATA"] = str(project.data)  # the folder's fixture restores it
    return sense(defs.resolve_sensor_def("deliver_changes"), instance)


def test_a_failed_runs_opt_outs_and_a_rollback_reach_the_platform(published, google):
    assert "created if absent" in command(published, "deliver", "--dry-run").output
    assert google.requests == []
    with dg.DagsterInstance.ephemeral() as instance:
        assert dg.validate_run_config(defs.resolve_job_def("deliver"), tick(published, instance).run_config)
        assert command(published, "deliver").exit_code == 0
        assert isinstance(tick(published, instance), dg.SkipReason)
    assert google.contents() == (first := in_files(published))

    opt_out(published, members(published.data)[:10])
    assert command(published, "withdraw").exit_code == 0
    assert google.contents() == in_files(published) != first
    first = in_files(published)

    opt_out(published, members(published.data)[:10])
    (published.data / "input/campaigns.csv").write_text("no_such_column\n1\n")
    assert isinstance(command(published, "run").exception, InputError)
    assert google.contents() == (second := in_files(published)) != first

    assert command(published, "rollback").exit_code == 0
    assert google.contents() == in_files(published) != second


def test_the_one_table_follows_backfills_opt_outs_and_rollbacks(published):
    assert table_is_true(published)
    build_results(smaller := with_settings(published, "count = 7"), [KEY])
    publish(smaller, backfill=[KEY])
    assert (len(members(published.data)), table_is_true(published)) == (7, True)
    opt_out(published, [gone := members(published.data)[0]])
    for change in (withdraw_opt_outs, partial(roll_back, number=1)):
        change(published)
        assert table_is_true(published)
        assert gone not in set(pd.read_parquet(published.data / "output/audiences.parquet")["user_id"])


def test_each_partition_shows_its_own_verdict(published, google):
    google.add_list(google.account, f"conv-assets {KEY}", "Somebody else's")
    assert f"google, {KEY}: failed" in str(command(published, "deliver").exception)
    with dg.DagsterInstance.from_config(str(published.data / "dagster")) as instance:
        records = instance.fetch_materializations(dg.AssetKey("delivered_audience"), limit=100).records
        [refused] = instance.fetch_observations(dg.AssetKey("delivered_audience"), limit=100).records
    shown = {each.partition_key: each.asset_materialization.metadata["google"].value for each in records}
    assert refused.partition_key == KEY and KEY not in shown
    assert "did not make" in refused.asset_observation.metadata["google"].value
    assert shown and all(
        text.startswith("delivered") and "match rate 61 to 70" in text for text in shown.values()
    )


def test_a_killed_process_is_followed_by_one_that_ends_well(published, google):
    script = (
        "import sys; from tests.destinations.platforms import confine; confine({int(sys.argv[2])}, []);"
        "from conv_assets.project import Project; from conv_assets.publishing.destinations import deliver;"
        "deliver(Project.open(sys.argv[1]))"
    )
    google.faults = lambda number, path: len(google.jobs) == 1 and "ingest" in path and process.kill
    with subprocess.Popen([sys.executable, "-c", script, published.data, str(google.server_port)]) as process:
        assert process.wait() == -signal.SIGKILL
    google.faults = lambda number, path: None
    assert {each.state for each in destinations.deliver(Project.open(published.data))} == {"delivered"}
    assert google.contents() == in_files(published)
