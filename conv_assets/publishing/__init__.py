"""Making a run's results visible, all together or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock

from conv_assets.project import Project
from conv_assets.roster import read_roster


@contextmanager
def exclusive(project: Project) -> Iterator[None]:
    """Wait until no other run uses this data folder."""
    project.data.mkdir(parents=True, exist_ok=True)
    with FileLock(project.data / "run.lock"):
        yield


def publish(project: Project) -> dict[str, int]:
    names = ["report", *(f"audience/{campaign.key}" for campaign in read_roster(project).active)]
    files = 0
    project.output.remove()
    for artifact in filter(None, map(project.store.find, names)):
        source = artifact.folder / "output"
        for name in source.files():
            project.output.write_bytes(name, source.read_bytes(name))
            files += 1
    return {"files": files}
