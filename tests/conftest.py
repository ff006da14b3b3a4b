import os
import shutil

import pytest

from conv_assets.examples import write_example
from conv_assets.project import Project
from conv_assets.stages import train


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda handle: None)
        yield


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    """The tiny simulated network, trained and evaluated. Read it only; `trained` is a copy to change."""
    data = tmp_path_factory.mktemp("trained")
    write_example("simulated", data, size="tiny")
    train(Project.open(data))
    return data


@pytest.fixture
def trained(trained_folder, tmp_path):
    return Project.open(shutil.copytree(trained_folder, tmp_path / "data"))
