"""The machine around a run: odd folder names, Ctrl-C, a read-only install, and Dagster's own state."""

import importlib.util
import shutil
import subprocess
import sys

import dagster as dg
import pytest
from numba.core import caching

from conv_assets.definitions import defs
from conv_assets.defs import launch
from conv_assets.defs.instance import use_data_folder
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings import Settings
from conv_assets.project.store import Folder
from tests.operations.helpers import shown


@pytest.mark.parametrize("name", ["acme [EU]", "acme[1]", "a?b", "100%41"])
def test_dagster_finds_its_own_settings_in_any_folder(tmp_path, name):
    (tmp_path / "acme1/dagster").mkdir(parents=True)
    (tmp_path / "acme1/dagster/dagster.yaml").write_text("telemetry:\n  enabled: true\n")
    use_data_folder(tmp_path / name)
    with dg.DagsterInstance.get() as instance:
        assert not instance.telemetry_enabled
        assert instance.run_monitoring_enabled
    assert (tmp_path / name / "dagster/history/runs.db").exists()


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("name", ["acme[1]", "acme*"])
def test_removing_a_folder_spares_those_that_its_name_would_match(tmp_path, protocol, name):
    own, other = (Folder.at(f"{protocol}{tmp_path}/{each}") for each in (name, "acme1"))
    for folder in (own, other):
        folder.write_bytes("below/file", b"x")
    own.remove()
    assert (own.files(), other.files()) == ([], ["below/file"])


def test_two_colons_are_part_of_a_name(tmp_path):
    Folder.at(f"{tmp_path}/a::b").write_bytes("file", b"x")
    assert (tmp_path / "a::b/file").exists()


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path, monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    source = "from conv_assets.maths.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"
    (path := tmp_path / "kernels.py").write_text(source)
    spec = importlib.util.spec_from_file_location("kernels", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert module.twice(21) == 42


def test_dagster_keeps_only_the_last_runs_of_a_job(tmp_path):
    (tmp_path / "settings.toml").write_text("[publishing]\nkeep_dagster_runs = 2\n")
    with launch._instance(Project.open(tmp_path)) as instance:
        foreign = dg.GraphDefinition("follow_input").to_job().execute_in_process(instance=instance).run_id
        job = defs.resolve_job_def("follow_input")
        ours = [job.execute_in_process(instance=instance).run_id for _ in range(4)]
        assert {run.run_id for run in instance.get_runs()} == {foreign, *ours[2:]}
    left = " ".join(path.name for path in (tmp_path / "dagster").rglob("*"))
    assert [run_id in left for run_id in ours] == [False, False, True, True]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.slow
def test_ctrl_c_ends_a_run_with_one_line(first_week, tmp_path):
    data = shutil.copytree(first_week, tmp_path / "data")
    script = """if True:
        import signal, sys
        from conv_assets import cli

        def press(event, arguments):
            if event == "os.rename" and "store/campaign_roster/" in str(arguments[0]):
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
        sys.addaudithook(press)
        cli.main()
    """
    run = subprocess.run(
        [sys.executable, "-c", script, "run", "--data", data], capture_output=True, text=True
    )
    assert run.stderr == "conv-assets: Interrupted. The audiences in service are whole.\n"
    assert run.returncode == 130
    assert shown(data) == shown(first_week)


def test_a_storage_clients_error_shows_no_login(tmp_path, monkeypatch):
    def refuse(location, **options):
        raise PermissionError(f"{location} refuses {options}")

    monkeypatch.setattr("fsspec.url_to_fs", refuse)
    storage = {"store": "memory://me:hunter2@ads/store", "options": {"secret": "hunter3"}}
    with pytest.raises(InputError, match="cannot be read: memory://ads/store refuses") as raised:
        Project.open(tmp_path, Settings.model_validate({"storage": storage}))
    assert "hunter" not in str(raised.value)
