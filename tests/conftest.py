import os
import shutil

import pytest
from filelock import FileLock

from conv_assets.examples import write_example
from conv_assets.project import Project
from conv_assets.stages import train


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda handle: None)
        yield


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` gives a folder that `make(folder)` has filled, once for all test processes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (done := root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                make(root / name)
                done.touch()
        return root / name

    return folder


@pytest.fixture(scope="session")
def trained_folder(made_once):
    """The tiny simulated network, trained and evaluated. Read it only; `trained` is a copy to change."""

    def make(data):
        write_example("simulated", data, size="tiny")
        train(Project.open(data))

    return made_once("trained", make)


@pytest.fixture
def trained(trained_folder, tmp_path):
    return Project.open(shutil.copytree(trained_folder, tmp_path / "data"))


@pytest.fixture(scope="session")
def published_folder(trained_folder, made_once):
    """The same after `conv-assets run`. Read it only."""
    from tests.defs.runs import command

    def make(data):
        assert command("run", "--data", shutil.copytree(trained_folder, data)) == 0

    return made_once("published", make)
