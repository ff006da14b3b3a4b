"""The published runs that are kept, and which of them is in service.

A run is a record that names artifact versions, which the store holds for it; nothing is copied. Records
never change. `history/index.json` lists them: replacing it is the step that publishes, amends or rolls back.
Each record has a spare copy, and a lost index is made again from the records and the output folder.
"""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pydantic_core import to_jsonable_python

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Artifact, Folder, Store
from conv_assets.project.store.artifacts import Writer
from conv_assets.project.store.upgrades.folders import with_upgraded_files
from conv_assets.project.store.upgrades.records import upgrade_run
from conv_assets.publishing.contents import PER_CAMPAIGN, SHARED, SLICES, campaign_names
from conv_assets.report.notices import LeakNotice
from conv_assets.stages.graph import STAGES

_HOME, _INDEX = "history", "index.json"
_SPARE = ".spare"
AMENDED = "amended"
"""Where the versions are that publishing itself writes. They lie apart, since a run may be building meanwhile."""
TABLE = "audience_table"
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Run:
    number: int
    facts: Mapping[str, Any]
    """published_at, as_of, backfill, overridden, leaks, ended, inputs, feed, settings and versions."""
    artifacts: Mapping[str, Artifact]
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
        """Of what the stages built."""
        return {name: artifact.id for name, artifact in self.artifacts.items() if name != TABLE}

    @property
    def checksums(self) -> dict[str, dict[str, str]]:
        """For each artifact with files to publish, their SHA-256 by path below `output/`."""
        return {name: artifact.digests for name, artifact in self.artifacts.items() if artifact.digests}

    @property
    def files(self) -> dict[str, str]:
        """The SHA-256 of every file to publish, in order of path."""
        return dict(sorted(item for digests in self.checksums.values() for item in digests.items()))

    @property
    def audiences(self) -> list[Artifact]:
        return [artifact for name, artifact in self.artifacts.items() if name.startswith("audience/")]

    @property
    def leaks(self) -> dict[str, LeakNotice]:
        """What was done with the new list of each campaign that failed `no_likely_leak`, by campaign key."""
        stored = self.facts.get("leaks", {})
        return {
            key: LeakNotice(**notice) for key, notice in stored.items() if f"evidence/{key}" in self.artifacts
        }

    @property
    def withheld_keys(self) -> list[str]:
        """The keys of the campaigns whose new lists were withheld."""
        return sorted(key for key, notice in self.leaks.items() if notice.is_withheld)

    @property
    def carried_keys(self) -> list[str]:
        """The keys of the campaigns whose list in this run is an earlier run's, because the new one was withheld."""
        return [key for key in self.withheld_keys if f"audience/{key}" in self.artifacts]

    def first_run_of(self, key: str) -> int:
        """Return the number of the run that a campaign's list was carried over from, or else this run's."""
        notice = self.leaks.get(key)
        return (notice and notice.carried_from_run) or self.number

    @property
    def ended(self) -> list[str]:
        """The ids of the campaigns that a rollback to this run left out."""
        return self.facts.get("ended", [])

    def for_scoring(self) -> "Run":
        """Return the run without its carried lists, whose as-of day would be taken for that of its newer models."""
        carried = set(campaign_names(["audience"], self.carried_keys))
        return replace(
            self, artifacts={name: kept for name, kept in self.artifacts.items() if name not in carried}
        )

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


def listed(output: Folder) -> dict:
    """The folder's manifest; an empty one if it has none that can be read."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        manifest = json.loads(output.read_bytes(MANIFEST))
        return {"as_of": manifest["as_of"], "files": dict(manifest["files"])}
    return {"files": {}}


def amended(project: Project, artifact: Artifact, write: Writer) -> Artifact:
    """A version of the artifact for a published run, with the files and the facts that `write` gives."""
    folder = project.store.new_version(AMENDED)
    return replace(artifact, folder=folder, meta=to_jsonable_python(write(folder))).sealed()


def _is_amended(root: Folder, artifact: Artifact) -> bool:
    return artifact.folder.path == (root / AMENDED / artifact.folder.name).path


@lru_cache(maxsize=16)
def _parse(root: Folder, file: str, size: int) -> Run | None:
    """`size` only keys the cache: a record never changes, unless it is damaged."""
    if (record := (root / _HOME).read_record(file)) is None:
        return None
    artifacts = {
        name: with_upgraded_files(Artifact.of_record(name, root / stored.get("home", name), stored))
        for name, stored in upgrade_run(root, record)["artifacts"].items()
    }
    return Run(record["number"], record["facts"], artifacts, record["screened"])


def _load(root: Folder, file: str) -> Run | None:
    """A run that lacks a sound copy counts as unsaved, so that the next change writes both again."""
    home, copies = root / _HOME, (file, file + _SPARE)
    sizes = [home.fs.size((home / copy).path) if home.exists(copy) else 0 for copy in copies]
    for copy, size in zip(copies, sizes, strict=True):
        if run := _parse(root, copy, size):
            return replace(run, file=file if copy == file and sizes[0] == sizes[1] else None)
    return None


def _save(root: Folder, run: Run) -> str:
    file = f"{run.number}-{uuid.uuid4().hex[:12]}.json"
    artifacts = {
        name: each.record | ({"home": AMENDED} if _is_amended(root, each) else {})
        for name, each in run.artifacts.items()
    }
    record = {"number": run.number, "facts": run.facts, "screened": run.screened, "artifacts": artifacts}
    for copy in (file, file + _SPARE):
        (root / _HOME).replace_record(copy, record)
    return file


@dataclass(frozen=True)
class History:
    runs: tuple[Run, ...] = ()
    """Oldest first."""
    serving: int | None = None
    is_recovered: bool = False
    """Whether the index is damaged, so that this was worked out from the records."""

    @staticmethod
    def read(project: Project) -> "History":
        root = project.store.root
        while (index := (root / _HOME).read_record(_INDEX)) is not None:
            found = [(_load(root, each["file"]), each["rolled_back"]) for each in index["runs"]]
            runs = tuple(replace(run, rolled_back=rolled_back) for run, rolled_back in found if run)
            if len(runs) == len(found):
                return History(runs, index["in_service"])
            if index == (root / _HOME).read_record(_INDEX):  # else it was replaced while we read
                break
        return _recover(project)

    @property
    def in_service(self) -> Run | None:
        return next((run for run in self.runs if run.number == self.serving), None)

    def before(self, day: int) -> Run | None:
        """The run published for the latest earlier as-of day."""
        earlier = [run for run in self.runs if run.as_of < day and not run.rolled_back]
        return max(earlier, key=lambda run: (run.as_of, run.number), default=None)

    def as_first_published(self, run: Run, key: str) -> Artifact | None:
        """Return the campaign's list in this run, with the converters that it has lost if it was carried over."""
        name = f"audience/{key}"
        if name not in run.artifacts:
            return None
        first = next((kept for kept in self.runs if kept.number == run.first_run_of(key)), run)
        return first.artifacts.get(name, run.artifacts[name])

    def serve(self, run: Run) -> "History":
        """With this run, new or kept, in service. Any later ones are rolled back."""
        earlier = (each for each in self.runs if each.number < run.number)
        later = (replace(each, rolled_back=True) for each in self.runs if each.number > run.number)
        return History((*earlier, replace(run, rolled_back=False), *later), run.number)

    def pruned(self, keep: int, as_of: int) -> "History":
        """The last runs, the one in service, the week before it to compare with, and the newest week.

        A run also stays while one of the last three carries a list of it, since the next list is compared with that.
        """
        weeks = [self.before(as_of), self.before(max(run.as_of for run in self.runs) + 1)]
        kept = {self.serving, *(run.number for run in (*self.runs[-keep:], *weeks) if run)}
        for run in filter(None, (self.in_service, *weeks)):
            kept.update(map(run.first_run_of, run.carried_keys))
        return replace(self, runs=tuple(run for run in self.runs if run.number in kept))

    def write(self, project: Project) -> None:
        home = project.store.root / _HOME
        stored = History.read(project)
        runs_held = () if stored.is_recovered else stored.runs
        held = {each.folder.path for run in runs_held for each in run.artifacts.values()}
        new = [each for run in self.runs for each in run.artifacts.values() if each.folder.path not in held]
        for artifact in (each for each in new if not _is_amended(project.store.root, each)):
            project.store.hold(artifact)
        runs = [
            {"file": run.file or _save(project.store.root, run), "rolled_back": run.rolled_back}
            for run in self.runs
        ]
        home.replace_record(_INDEX, {"in_service": self.serving, "runs": runs})


def _recover(project: Project) -> History:
    """The readable records. In service is the run whose files the output folder lists, else the latest."""
    root, home = project.store.root, project.store.root / _HOME
    files = {
        file.removesuffix(_SPARE) for file in home.children() if file[0].isdigit() and ".new" not in file
    }
    shown = listed(project.output)["files"]
    records = sorted(filter(None, (_load(root, file) for file in sorted(files))), key=lambda run: run.number)
    matching = [run for run in records if run.files == shown]
    if not records or not (shown or home.exists(_INDEX)):  # no first publish was ever finished
        return History()
    served = (matching or records)[-1]
    history = History(tuple({run.number: run for run in records}.values())).serve(served)
    return replace(history, is_recovered=True)


def sweep(project: Project, active_keys: list[str] | None = None) -> None:
    """Remove what no kept run needs and, given the active campaigns, the artifacts of all others.

    The caller holds both locks.
    """
    store, runs = project.store, History.read(project).runs
    records = {f"{run.file}{ending}" for run in runs for ending in ("", _SPARE)}
    versions = {each.folder.name for run in runs for each in run.artifacts.values()}
    for home, kept in ((_HOME, {_INDEX, *records}), (AMENDED, versions)):
        for child in sorted(set((store.root / home).children()) - kept):
            (store.root / home / child).remove()
    if active_keys is not None:
        for prefix in (name for name, stage in STAGES.items() if stage.per_campaign):
            store.keep_only(prefix, campaign_names([prefix], active_keys))
    names = [
        *SHARED,
        *(
            f"{prefix}/{key}"
            for prefix in (*PER_CAMPAIGN, *SLICES)
            for key in (store.root / prefix).children()
        ),
    ]
    held = [{run.artifacts[name].folder.name for run in runs if name in run.artifacts} for name in names]
    list(project.engine.local.map(store.hold_only, names, held))
