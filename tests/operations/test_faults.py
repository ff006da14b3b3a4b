"""Kills and full disks: readers see one whole run, and the next run needs no help."""

import errno
import shutil
import signal
import subprocess
import sys

import dagster as dg
import numpy as np
import pytest

from conv_assets.project import Project
from conv_assets.publishing import History
from tests.operations import faults
from tests.operations.helpers import copy_of, members, opt_out, shown

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
NEVER = 10**9
COMMITS = [r"rename .*/\d+-\w+\.json\.new", r"rename .*index\.json\.new", "os.remove"]


def layout(data):
    """How many entries there are, for versions have random names."""
    return {top.name: len(list(top.rglob("*"))) for top in [*data.iterdir(), *(data / "store").iterdir()]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "points"), [(faults.publish, 5), (faults.withdraw, 2), (faults.roll_back, 2)]
)
def test_a_kill_while_changing_what_is_in_service(work, points, request, tmp_path):
    start = request.getfixturevalue("ready" if work is faults.publish else "published")
    if work is not faults.publish:
        opt_out(start, members(start.data)[:3])
    whole = copy_of(start.data, tmp_path / "whole").data
    code, changes = faults.interrupt(work, whole, nth=NEVER)
    assert code == 0
    old, new, outcomes = shown(start.data), shown(whole), set()
    spread = [("", int(nth)) for nth in np.linspace(1, changes - 1, points)]
    for pattern, nth in [*spread, *((pattern, 0) for pattern in COMMITS)]:
        data = copy_of(start.data, tmp_path / "victim").data
        assert faults.interrupt(work, data, pattern, nth)[0] == -signal.SIGKILL
        assert shown(data) in (old, new)
        outcomes.add(shown(data) == new)
        work(data)
        assert shown(data) == new
        assert layout(data) == layout(whole), (pattern, nth)
        shutil.rmtree(data)
    assert outcomes == {False, True}


def test_a_kill_after_the_history_is_written_is_finished_by_the_next_run(ready, first_week, second_week):
    shutil.copytree(second_week / "store", ready.data / "store", dirs_exist_ok=True)
    shutil.copytree(second_week / "output", ready.data / ".output.next")
    (ready.data / "output").rename(ready.data / ".output.last")
    faults.withdraw(ready.data)
    assert shown(ready.data) == shown(second_week)
    assert not list(ready.data.glob(".output*"))


@pytest.mark.slow
def test_a_run_killed_in_step_after_step_ends_as_an_unbroken_one(first_week, second_week, tmp_path):
    data = copy_of(first_week, tmp_path / "data").data
    for pattern in [
        r"rename .*activity_weeks/.*current",
        r"open .*user_profiles/.*users/",
        r"open .*pooled_fit/.*reference",
        r"rename .*global_local_model/cards",
        r"open .*store/audience/.*google\.csv",
        r"open .*\.output\.next/.*report",
    ]:
        assert faults.interrupt(faults.run, data, pattern)[0] == -signal.SIGKILL, pattern
        assert shown(data) == shown(first_week)
    assert faults.interrupt(faults.run, data, nth=NEVER)[0] == 0
    assert shown(data) == shown(second_week)
    assert [run.number for run in History.read(Project.open(data)).runs] == [1, 2]
    with dg.DagsterInstance.from_config(str(data / "dagster")) as instance:
        assert [run.status.value for run in instance.get_runs()] == ["SUCCESS", *["FAILURE"] * 6]


@pytest.mark.slow
def test_no_space_at_any_write_of_publishing(ready, first_week, second_week):
    for pattern in [
        "held_out",
        r"next/audiences",
        r"next/manifest",
        r"\.held",
        r"history/\d",
        "history/index",
    ]:
        assert faults.interrupt(faults.publish, ready.data, pattern, fault="full")[0] == errno.ENOSPC
        assert shown(ready.data) == shown(first_week)
        assert History.read(ready).serving == 1
    faults.publish(ready.data)
    assert shown(ready.data) == shown(second_week)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_disk_that_really_fills(small_disk, first_week, second_week):
    data, ballast = copy_of(first_week, small_disk / "data").data, small_disk / "ballast"

    def run():
        script = [sys.executable, "-m", "conv_assets", "run", "--data", data]
        return subprocess.run(script, capture_output=True, text=True)

    for room in (20_000, 8_000_000):
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
        failed = run()
        assert failed.returncode == 1
        assert "disk is full" in failed.stderr
        assert "Traceback" not in failed.stderr
        assert shown(data) == shown(first_week)
        ballast.unlink()
    assert run().returncode == 0
    assert shown(data) == shown(second_week)
