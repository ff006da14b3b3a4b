"""Two weeks of the tiny network, trained once. Session folders are for reading; the others are copies."""

import shutil
import sys

import pytest

from conv_assets import cli
from conv_assets.examples import write_example
from conv_assets.project import Project
from conv_assets.publishing import publish
from tests.operations.helpers import SETTINGS, build_all, copy_of


@pytest.fixture(autouse=True)
def own_dagster_home(monkeypatch):
    """A run sets these for its children."""
    for name in ("DAGSTER_HOME", "CONV_ASSETS_DATA"):
        monkeypatch.setenv(name, "")


@pytest.fixture(scope="session")
def first_week(made_once):
    """Seven weeks are published as run 1. The eighth week's files have arrived since."""

    def make(data):
        write_example("simulated", data, size="tiny")
        (data / "settings.toml").write_text(SETTINGS)
        newest = {log: max((data / "input" / log).iterdir()) for log in ("activity", "ad_events")}
        for log, path in newest.items():
            path.rename(data / log)
        build_all(project := Project.open(data))
        publish(project)
        for log, path in newest.items():
            (data / log).rename(path)

    return made_once("first_week", make)


@pytest.fixture(scope="session")
def unpublished_week(first_week, made_once):
    """The eighth week is built, and run 1 is still in service."""
    return made_once("unpublished_week", lambda data: build_all(copy_of(first_week, data)))


@pytest.fixture(scope="session")
def second_week(unpublished_week, made_once):
    """The eighth week is in service as run 2."""
    return made_once("second_week", lambda data: publish(copy_of(unpublished_week, data)))


@pytest.fixture
def ready(unpublished_week, tmp_path):
    yield copy_of(unpublished_week, tmp_path / "data")
    shutil.rmtree(tmp_path)


@pytest.fixture
def published(second_week, tmp_path):
    yield copy_of(second_week, tmp_path / "data")
    shutil.rmtree(tmp_path)


@pytest.fixture
def command(monkeypatch):
    """Gives the exit status: 0, or the message that is printed instead of a traceback."""

    def call(project, *words):
        monkeypatch.setattr(sys, "argv", ["conv-assets", *map(str, words), "--data", str(project.data)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code

    return call
