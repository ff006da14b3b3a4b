"""Against real servers. CONV_ASSETS_TEST_SERVERS names the folder with `weed` and Postgres's programs."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import numpy as np
import pytest

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.engine import Threads
from conv_assets.project.settings import Settings
from conv_assets.project.store import Folder
from conv_assets.publishing import exclusive, lock, roll_back, withdraw_opt_outs
from conv_assets.publishing.lock import Lease, require_lock
from tests.operations import servers
from tests.operations.helpers import KEY, SETTINGS, digests, shown

PROGRAMS = os.environ.get("CONV_ASSETS_TEST_SERVERS")
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="needs the servers that .ci/run installs")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with (
        servers.s3(Path(PROGRAMS), tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        folder = Folder.at("s3://test", use_listings_cache=False)
        servers.wait_for(partial(folder.fs.mkdir, "test"))
        servers.wait_for(partial(folder.write_bytes, "ready", b"yes" * 10_000))
        yield folder


def upload(source, target):
    for name in digests(source):
        target.write_bytes(name, (source / name).read_bytes())


def storage(home):
    return "[storage]\n" + "".join(f'{name} = "{home.url(name)}"\n' for name in ("input", "store", "output"))


def check_output(output, expected):
    """Both the copy that the pointer names and the usual paths hold exactly the files in `expected`."""
    version = json.loads(output.read_bytes("current.json"))["folder"]
    names = list(digests(expected))
    assert set(output.files()) == {"current.json", *names, *(f"{version}/{name}" for name in names)}
    for name in (name for name in names if name.startswith("audiences/") or name == "evaluation.csv"):
        assert (
            output.read_bytes(name)
            == output.read_bytes(f"{version}/{name}")
            == (expected / name).read_bytes()
        )


def test_the_cluster_gives_the_local_audiences_though_a_worker_dies(
    bucket, first_week, second_week, tmp_path
):
    from distributed import Client

    home, command = bucket / "weekly", [sys.executable, "-m", "conv_assets", "run", "--data", tmp_path]
    upload(first_week / "input", home / "input")
    with (
        servers.postgres(Path(PROGRAMS)) as url,
        servers.dask(tmp_path) as address,
        Client(address) as client,
    ):
        (tmp_path / "settings.toml").write_text(
            f'{SETTINGS}{storage(home)}[compute]\ndask_scheduler = "{address}"\n'
        )
        (tmp_path / "dagster").mkdir()
        config = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": url}}}
        (tmp_path / "dagster/dagster.yaml").write_text(json.dumps(config))
        client.wait_for_workers(2)
        late = {
            name: (home / "input").read_bytes(name) for name in (home / "input").files() if "week-08" in name
        }
        for name in late:
            (home / "input" / name).remove()
        subprocess.run(command, check=True)
        check_output(home / "output", first_week / "output")
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        for name, content in late.items():
            (home / "input").write_bytes(name, content)
        client.register_plugin(servers.dying_once("setup", tmp_path / "died"))  # the pooled solver's state
        subprocess.run(command, check=True)
        assert (tmp_path / "died").exists()
        assert len(client.nthreads()) == 1
        check_output(home / "output", second_week / "output")
        with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
            assert [run.status.value for run in instance.get_runs()] == ["SUCCESS"] * 2
    assert not list(tmp_path.rglob("*.db"))
    assert not (tmp_path / "store").exists()

    with exclusive(project := Project.open(tmp_path)):
        roll_back(project)
    check_output(home / "output", first_week / "output")


def test_a_broken_upload_leaves_a_whole_copy_and_is_mended(
    bucket, published, first_week, second_week, monkeypatch
):
    output, write = bucket / "broken", Folder.open
    project = Project.open(published.data, Settings.model_validate({"storage": {"output": output.url()}}))
    withdraw_opt_outs(project)
    for breaks, whole in (("versions/", second_week), ("", first_week)):

        def failing(folder, name, mode="rb", breaks=breaks):
            if "w" in mode and name == f"audiences/{KEY}/audience.csv" and (breaks or folder == output):
                raise ConnectionError
            return write(folder, name, mode)

        with monkeypatch.context() as patch, pytest.raises(ConnectionError):
            patch.setattr(Folder, "open", failing)
            roll_back(project)
        copy = output / json.loads(output.read_bytes("current.json"))["folder"]
        assert all(copy.read_bytes(name) == (whole / "output" / name).read_bytes() for name in shown(whole))
    withdraw_opt_outs(project)
    check_output(output, first_week / "output")


def test_wrong_credentials_get_a_message(bucket, tmp_path):
    given = {"storage": {"store": bucket.url("store"), "options": {"key": "wrong", "secret": "wrong"}}}
    with pytest.raises(InputError, match=r"storage\.store cannot be read"):
        Project.open(tmp_path, Settings.model_validate(given))


def test_leases_take_turns(bucket):
    inside, most = [], []

    def work(_):
        (lease := Lease(bucket / "turns", 30)).acquire()
        inside.append(lease)
        time.sleep(0.1)
        most.append(len(inside))
        inside.remove(lease)
        lease.release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert most == [1] * 6


def test_a_live_holder_is_waited_for_and_a_silent_one_replaced(bucket, tmp_path, monkeypatch):
    """The waiter's clock stands still but for its sleeps, and each of the first four lasts until a renewal."""
    given = {"storage": {"store": bucket.url("leased"), "lease_seconds": 3}}
    project, folder = Project.open(tmp_path, Settings.model_validate(given)), bucket / "leased/lock"
    successor, slept = Lease(folder, 3), []

    def sleep(_):
        if len(slept) < 4:
            sign = folder.read_bytes(turn := max(folder.children()))
            while folder.read_bytes(turn) == sign:
                time.sleep(0.05)
            require_lock(project)
        else:
            patch.setattr(Folder, "write_bytes", lambda *_: None)
        slept.append(2)

    with exclusive(project):
        with monkeypatch.context() as patch:
            patch.setattr(lock, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(slept)))
            successor.acquire()
        assert len(slept) >= 6
        with pytest.raises(InputError, match="another took its place"):
            require_lock(project)
    assert successor.is_held()
    successor.release()


def test_the_engine_keeps_its_promises(tmp_path):
    from conv_assets.project.engine.cluster import Cluster

    def refuse(_):
        raise InputError("no")

    with servers.dask(tmp_path) as address:
        engine, large = Cluster(address, "store", Threads()), np.arange(100_000)
        items = [(len, "ab"), ["x"], {"a": 1}, None]
        assert list(engine.map(lambda item: item, items)) == items
        kept = engine.persist(partial(np.add, large), range(40))
        assert list(engine.map(lambda array, k: array[k], kept, range(40))) == list(range(0, 80, 2))
        assert list(engine.map(lambda k: sum(engine.map(abs, range(k))), [3, 4])) == [3, 6]
        assert list(engine.map(abs, [])) == []
        with pytest.raises(InputError, match="no"):
            list(engine.map(refuse, [1]))
        engine._client.close()
