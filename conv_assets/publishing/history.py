"""The published runs that are kept, and which of them is in service.

A run is a record that names artifact versions, which the store holds for it; nothing is copied. Records
never change. `history/index.json` lists them: replacing it is the step that publishes, amends or rolls back.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from conv_assets.engine import Threads
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.project import Project
from conv_assets.publishing.contents import PER_CAMPAIGN, SHARED, campaign_names
from conv_assets.store import Artifact, Store

_HOME, _INDEX = "history", "index.json"


@dataclass(frozen=True)
class Run:
    number: int
    facts: Mapping[str, Any]
    """published_at, as_of, backfill, overridden, inputs, feed, settings and versions."""
    artifacts: Mapping[str, Artifact]
    checksums: Mapping[str, Mapping[str, str]]
    """For each artifact with files to publish, their SHA-256 by path below `output/`."""
    screened: str | None = None
    """Stands for the opt-outs and contacts that the audiences were last checked against."""
    rolled_back: bool = False
    file: str | None = None
    """None until it is saved."""

    @property
    def as_of(self) -> int:
        return self.facts["as_of"]

    @property
    def ids(self) -> dict[str, str]:
        return {name: artifact.id for name, artifact in self.artifacts.items()}

    @property
    def audiences(self) -> list[Artifact]:
        return [artifact for name, artifact in self.artifacts.items() if name.startswith("audience/")]

    def seen_from(self, project: Project) -> Project:
        """The project with this run's artifacts for a store, to read only."""
        return replace(project, store=_RunStore(project.store.root, self))


@dataclass(frozen=True)
class _RunStore(Store):
    run: Run

    def find(self, name: str) -> Artifact | None:
        return self.run.artifacts.get(name)

    def get(self, name: str) -> Artifact:
        if name not in self.run.artifacts:
            raise InputError(f"The run in service, {self.run.number}, has no {name}. Do `conv-assets run`.")
        return self.run.artifacts[name]


@lru_cache(maxsize=16)
def _load(root: Folder, file: str) -> Run:
    if (record := (root / _HOME).read_record(file)) is None:
        raise InputError(f"{(root / _HOME).url(file)} is missing. Restore it, or remove the whole folder.")
    artifacts = {
        name: Artifact(name, each["id"], root / name / each["folder"], each["built_from"], each["meta"])
        for name, each in record["artifacts"].items()
    }
    return Run(
        record["number"], record["facts"], artifacts, record["checksums"], record["screened"], file=file
    )


def _save(home: Folder, run: Run) -> str:
    file = f"{run.number}-{uuid.uuid4().hex[:12]}.json"
    artifacts = {
        name: {"id": each.id, "folder": each.folder.name, "built_from": each.built_from, "meta": each.meta}
        for name, each in run.artifacts.items()
    }
    record = {name: getattr(run, name) for name in ("number", "facts", "checksums", "screened")}
    home.replace_record(file, record | {"artifacts": artifacts})
    return file


@dataclass(frozen=True)
class History:
    runs: tuple[Run, ...] = ()
    """Oldest first."""
    serving: int | None = None

    @staticmethod
    def read(project: Project) -> "History":
        root = project.store.root
        if (index := (root / _HOME).read_record(_INDEX)) is None:
            return History()
        runs = (replace(_load(root, each["file"]), rolled_back=each["rolled_back"]) for each in index["runs"])
        return History(tuple(runs), index["in_service"])

    @property
    def in_service(self) -> Run | None:
        return next((run for run in self.runs if run.number == self.serving), None)

    def before(self, day: int) -> Run | None:
        """The run published for the latest earlier as-of day."""
        earlier = [run for run in self.runs if run.as_of < day and not run.rolled_back]
        return max(earlier, key=lambda run: (run.as_of, run.number), default=None)

    def serve(self, run: Run) -> "History":
        """With this run, new or kept, in service. Any later ones are rolled back."""
        earlier = (each for each in self.runs if each.number < run.number)
        later = (replace(each, rolled_back=True) for each in self.runs if each.number > run.number)
        return History((*earlier, replace(run, rolled_back=False), *later), run.number)

    def pruned(self, keep: int, as_of: int) -> "History":
        """The last runs, the one in service, and the week before it, to compare its audiences with."""
        kept = {self.serving, *(run.number for run in (*self.runs[-keep:], self.before(as_of)) if run)}
        return replace(self, runs=tuple(run for run in self.runs if run.number in kept))

    def write(self, project: Project) -> None:
        home = project.store.root / _HOME
        held = {each.folder.path for run in History.read(project).runs for each in run.artifacts.values()}
        new = [each for run in self.runs for each in run.artifacts.values() if each.folder.path not in held]
        for artifact in new:
            project.store.hold(artifact)
        runs = [{"file": run.file or _save(home, run), "rolled_back": run.rolled_back} for run in self.runs]
        home.replace_record(_INDEX, {"in_service": self.serving, "runs": runs})


def sweep(project: Project, active_keys: list[str] | None = None) -> None:
    """Remove what no kept run needs and, given the active campaigns, the artifacts of all others."""
    store, runs = project.store, History.read(project).runs
    for file in set((store.root / _HOME).children()) - {_INDEX, *(run.file for run in runs)}:
        (store.root / _HOME / str(file)).remove()
    if active_keys is not None:
        for prefix in (*PER_CAMPAIGN, "seed_set", "evidence", "reasons"):
            store.keep_only(prefix, campaign_names([prefix], active_keys))
    names = [
        *SHARED,
        *(f"{prefix}/{key}" for prefix in PER_CAMPAIGN for key in (store.root / prefix).children()),
    ]
    held = [{run.artifacts[name].folder.name for run in runs if name in run.artifacts} for name in names]
    list(Threads().map(store.hold_only, names, held))
