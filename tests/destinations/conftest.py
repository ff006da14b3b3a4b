"""A run in service that is written by hand, so that no model has to be trained."""

import hashlib
from types import SimpleNamespace

import pytest

from conv_assets.project import Project
from conv_assets.project.settings import Settings
from conv_assets.project.store import Artifact, Folder
from conv_assets.publishing import destinations
from conv_assets.publishing.destinations import platform, rounds
from tests.destinations.platforms import platforms  # noqa: F401


class Office:
    """Publishes files, and delivers them with whatever is in `configured`."""

    def __init__(self, data):
        self.data, self.configured, self.in_service, self._runs = data, {}, None, 0

    @property
    def project(self):
        return Project.open(self.data, Settings(destinations=self.configured))

    def publish(self, files):
        """`files` maps paths below `output/` to bytes."""
        self._runs += 1
        run = Artifact("all", "", Folder.at(str(self.data / f"run-{self._runs}")))
        for path, content in files.items():
            run.folder.write_bytes(f"output/{path}", content)
        keys = {path.split("/")[1] for path in files if path.startswith("audiences/")}
        self.in_service = SimpleNamespace(
            number=self._runs,
            artifacts={"all": run},
            checksums={"all": {path: hashlib.sha256(each).hexdigest() for path, each in files.items()}},
            audiences=[SimpleNamespace(name=f"audience/{key}") for key in sorted(keys)],
            seen_from=lambda _: SimpleNamespace(campaigns=keys),
        )

    def deliver(self, wait_minutes=None):
        self.outcomes = destinations.deliver(self.project, wait_minutes)
        return [outcome.state for outcome in self.outcomes]

    @property
    def said(self):
        return "\n".join(outcome.message for outcome in self.outcomes)


@pytest.fixture
def office(tmp_path, monkeypatch):
    office = Office(tmp_path / "data")
    monkeypatch.setattr(rounds, "History", SimpleNamespace(read=lambda _: office))
    monkeypatch.setattr(platform, "read_roster", lambda seen: seen)
    return office
