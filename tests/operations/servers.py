"""An S3 server, Postgres and a Dask cluster, all on loopback, for the time of one test session."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def wait_for(attempt, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Exception):
            return attempt()
        time.sleep(0.3)
    return attempt()


def _listening(port):
    wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close())


@contextmanager
def _process(command, log, stop="kill", **options):
    with (
        log.open("a") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            getattr(process, stop)()


@contextmanager
def s3(programs, folder):
    """SeaweedFS. Gives the environment in which clients find it."""
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(programs / "weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=40"),
        *("-s3", "-s3.ip.bind=127.0.0.1", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with _process(command, folder / "log", cwd=folder):
        _listening(ports["s3.port"])
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


@contextmanager
def postgres(programs):
    """Gives its URL. Postgres refuses to run as root."""
    [port], user = free_ports(1), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if user:
            shutil.chown(folder, user)
        create = [
            programs / "initdb",
            "-D",
            folder / "data",
            "-U",
            "dagster",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run(create, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        command = [
            programs / "postgres",
            "-D",
            folder / "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        with _process(command, folder / "log", "terminate", user=user, cwd=folder):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready, check=True))
            yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"


@contextmanager
def dask(folder):
    """Gives the address of a scheduler with two workers, which nothing restarts."""
    [port], command, log = free_ports(1), [sys.executable, "-m", "dask"], folder / "dask.log"
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = [*command, "worker", address, *local, "--nthreads", 1, "--no-nanny", "--local-directory", folder]
    with ExitStack() as stack:
        stack.enter_context(_process([*command, "scheduler", "--port", port, *local], log))
        _listening(port)
        for _ in range(2):
            stack.enter_context(_process(worker, log))
        yield address


def dying_once(kept, mark):
    """A Dask plugin: the first worker to start on a kept result of this function makes the file, and is killed."""
    from distributed import WorkerPlugin

    class Dying(WorkerPlugin):
        def setup(self, worker):
            self.tasks = worker.state.tasks

        def transition(self, key, start, finish, **_):
            if finish == "executing" and any(
                each.key.startswith(kept) for each in self.tasks[key].dependencies
            ):
                with suppress(FileExistsError):
                    mark.touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    return Dying()
