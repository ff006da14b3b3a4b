"""The published runs that are kept, and which of them is in service.

A run is an immutable record that names versions of artifacts. The store retains those versions, so nothing is copied.
`history/index.json` lists the records, and replacing it is the atomic step that publishes, amends or rolls back.
Each record has a spare copy, and a lost index is recovered from the records and the output folder.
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
from conv_assets.project.settings.operations import PublishingSettings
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
"""The folder of the artifact versions that publishing writes. It is separate, since a run may be building meanwhile."""
TABLE = "audience_table"
"""The name of the artifact with the one table of all audiences, which publishing writes and no stage builds."""
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Run:
    """One published set of results."""

    number: int
    facts: Mapping[str, Any]
    """Its details: published_at, as_of, backfill, overridden, leaks, ended, inputs, feed, settings, versions, targets.

    A refresh, and a backfill that follows one, also have: refresh, trained_as_of, waiting, standard.
    """
    artifacts: Mapping[str, Artifact]
    screened: str | None = None
    """A fingerprint of the opt-outs and contacts that the audiences were last checked against."""
    rolled_back: bool = False
    file: str | None = None
    """The name of its record in `history/`, or None if it has to be saved."""

    @property
    def as_of(self) -> int:
        """The number of the as-of day. Events count if they are before it."""
        return self.facts["as_of"]

    @property
    def is_refresh(self) -> bool:
        """Whether it drew new lists with the models of an earlier run."""
        return self.facts.get("refresh", False)

    @property
    def trained_as_of(self) -> int:
        """The as-of day of the full run that made its pooled fit."""
        return self.facts.get("trained_as_of", self.as_of)

    def has_weekly_list(self, key: str | None = None) -> bool:
        """Return whether its lists, or this campaign's, are of the day on which their models were trained."""
        return self.as_of == self.trained_as_of or key in (self.facts.get("backfill") or ())

    @property
    def standard(self) -> dict[str, Any]:
        """The `number`, `as_of` and `feed` of the run whose input later ones must measure up to.

        Refreshes pass on that of their training. Otherwise a feed could dwindle day by day and never be noticed.
        """
        own = {"number": self.number, "as_of": self.as_of, "feed": self.facts["feed"]}
        return self.facts.get("standard", own)

    @property
    def waiting(self) -> dict[str, str]:
        """By campaign key, why a refresh could not draw the campaign's list."""
        return self.facts.get("waiting", {})

    @property
    def ids(self) -> dict[str, str]:
        """The id of each artifact that a stage built, by name."""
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
        """The campaigns' `audience` artifacts."""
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
        """The keys of the campaigns that are withheld or waiting, and whose list in this run is an earlier run's."""
        keys = sorted({*self.withheld_keys, *self.waiting})
        return [key for key in keys if f"audience/{key}" in self.artifacts]

    def first_run_of(self, key: str) -> int:
        """Return the number of the run that a campaign's list was carried over from, or else this run's."""
        notice = self.leaks.get(key)
        if notice and notice.carried_from_run:
            return notice.carried_from_run
        return self.number

    @property
    def ended(self) -> list[str]:
        """The ids of the campaigns that a rollback to this run left out."""
        return self.facts.get("ended", [])

    def seen_from(self, project: Project) -> Project:
        """Return the project with a read-only store that holds just this run's artifacts."""
        return replace(project, store=_RunStore(project.store.root, self))


@dataclass(frozen=True)
class _RunStore(Store):
    """A read-only store of the artifacts of one run."""

    run: Run

    def find(self, name: str) -> Artifact | None:
        return self.run.artifacts.get(name)

    def get(self, name: str) -> Artifact:
        if name not in self.run.artifacts:
            raise InputError(f"The run in service, {self.run.number}, has no {name}. Do `conv-assets run`.")
        return self.run.artifacts[name]


def listed(output: Folder) -> dict:
    """Return the output folder's manifest, with `as_of` and `files`. An unreadable one has only empty `files`."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        manifest = json.loads(output.read_bytes(MANIFEST))
        return {"as_of": manifest["as_of"], "files": dict(manifest["files"])}
    return {"files": {}}


def amended(project: Project, artifact: Artifact, write: Writer) -> Artifact:
    """Return a new version of a published artifact, with the files and the facts that `write` produces."""
    folder = project.store.new_version(AMENDED)
    return replace(artifact, folder=folder, meta=to_jsonable_python(write(folder))).sealed()


def _is_amended(root: Folder, artifact: Artifact) -> bool:
    return artifact.folder.path == (root / AMENDED / artifact.folder.name).path


@lru_cache(maxsize=16)
def _parse(root: Folder, file: str, size: int) -> Run | None:
    """Read one copy of a record. `size` is only part of the cache key, since only damage changes a record."""
    if (record := (root / _HOME).read_record(file)) is None:
        return None
    artifacts = {
        name: with_upgraded_files(Artifact.of_record(name, root / stored.get("home", name), stored))
        for name, stored in upgrade_run(root, record)["artifacts"].items()
    }
    return Run(record["number"], record["facts"], artifacts, record["screened"])


def _load(root: Folder, file: str) -> Run | None:
    """Read a run from its first intact copy. If a copy is damaged, the run counts as unsaved and is written again."""
    home = root / _HOME
    copies = (file, file + _SPARE)
    sizes = [home.fs.size((home / copy).path) if home.exists(copy) else 0 for copy in copies]
    for copy, size in zip(copies, sizes, strict=True):
        if run := _parse(root, copy, size):
            has_both_copies = copy == file and sizes[0] == sizes[1]
            return replace(run, file=file if has_both_copies else None)
    return None


def _save(root: Folder, run: Run) -> str:
    """Write both copies of a new record of the run, and return the record's name."""
    file = f"{run.number}-{uuid.uuid4().hex[:12]}.json"
    artifacts = {
        name: artifact.record | ({"home": AMENDED} if _is_amended(root, artifact) else {})
        for name, artifact in run.artifacts.items()
    }
    record = {"number": run.number, "facts": run.facts, "screened": run.screened, "artifacts": artifacts}
    for copy in (file, file + _SPARE):
        (root / _HOME).replace_record(copy, record)
    return file


@dataclass(frozen=True)
class History:
    """The kept runs. It is immutable: `serve` and `pruned` return a new history, which `write` commits."""

    runs: tuple[Run, ...] = ()
    """The runs, oldest first."""
    serving: int | None = None
    """The number of the run in service, or None if nothing has been published."""
    is_recovered: bool = False
    """Whether the index is damaged, so that this history was recovered from the records."""

    @staticmethod
    def read(project: Project) -> "History":
        """Read the history. This needs no lock."""
        root = project.store.root
        while (index := (root / _HOME).read_record(_INDEX)) is not None:
            loaded = [(_load(root, entry["file"]), entry["rolled_back"]) for entry in index["runs"]]
            runs = tuple(replace(run, rolled_back=rolled_back) for run, rolled_back in loaded if run)
            if len(runs) == len(loaded):
                return History(runs, index["in_service"])
            if index == (root / _HOME).read_record(_INDEX):  # else it was replaced while we read
                break
        return _recover(project)

    @property
    def in_service(self) -> Run | None:
        """The run in service, or None if nothing has been published."""
        return next((run for run in self.runs if run.number == self.serving), None)

    def before(self, day: int) -> Run | None:
        """Return the latest run with an as-of day before `day` that has not been rolled back."""
        earlier = [run for run in self.runs if run.as_of < day and not run.rolled_back]
        return max(earlier, key=lambda run: (run.as_of, run.number), default=None)

    def week_before(self, day: int, key: str | None = None) -> Run | None:
        """Return what `before` does, but among the runs that have weekly lists, or such a list of this campaign."""
        return History(tuple(run for run in self.runs if run.has_weekly_list(key))).before(day)

    def as_first_published(self, run: Run, key: str) -> Artifact | None:
        """Return the campaign's list in this run, with the converters that it has lost if it was carried over."""
        name = f"audience/{key}"
        if name not in run.artifacts:
            return None
        first = next((kept for kept in self.runs if kept.number == run.first_run_of(key)), run)
        return first.artifacts.get(name, run.artifacts[name])

    def serve(self, run: Run) -> "History":
        """Return the history with this run, new or kept, in service. Any later runs are marked as rolled back."""
        earlier = (kept for kept in self.runs if kept.number < run.number)
        later = (replace(kept, rolled_back=True) for kept in self.runs if kept.number > run.number)
        return History((*earlier, replace(run, rolled_back=False), *later), run.number)

    def pruned(self, settings: PublishingSettings, as_of: int) -> "History":
        """Return the history without the runs that need not be kept.

        Kept are the last `keep_runs` runs that trained, the last `keep_refreshes` refreshes, and the run in service.
        So are the runs that lists are compared with: the last one and the last weekly one before `as_of`, the same
        for the day after the newest run, and the weekly one before the training in service. A run also stays while
        one of those carries over a list of it, since the next list is compared with that one.
        """
        trainings = [run for run in self.runs if not run.is_refresh][-settings.keep_runs :]
        refreshes = [run for run in self.runs if run.is_refresh][-settings.keep_refreshes :]
        days = as_of, max(run.as_of for run in self.runs) + 1
        weeks = [*map(self.before, days), *map(self.week_before, days)]
        if self.in_service:
            weeks.append(self.week_before(self.in_service.trained_as_of))
        kept = {self.serving, *(run.number for run in (*trainings, *refreshes, *weeks) if run)}
        for run in filter(None, (self.in_service, *weeks)):
            kept.update(map(run.first_run_of, run.carried_keys))
        return replace(self, runs=tuple(run for run in self.runs if run.number in kept))

    def write(self, project: Project) -> None:
        """Retain the artifacts, save the unsaved runs and then replace the index. The caller holds the service lock."""
        home = project.store.root / _HOME
        stored = History.read(project)
        runs_held = () if stored.is_recovered else stored.runs
        held = {artifact.folder.path for run in runs_held for artifact in run.artifacts.values()}
        for run in self.runs:
            for artifact in run.artifacts.values():
                if artifact.folder.path not in held and not _is_amended(project.store.root, artifact):
                    project.store.hold(artifact)
        runs = [
            {"file": run.file or _save(project.store.root, run), "rolled_back": run.rolled_back}
            for run in self.runs
        ]
        home.replace_record(_INDEX, {"in_service": self.serving, "runs": runs})


def _recover(project: Project) -> History:
    """Rebuild the history from the records. In service is the run that the output folder lists, else the latest."""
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
    store = project.store
    runs = History.read(project).runs
    records = {f"{run.file}{ending}" for run in runs for ending in ("", _SPARE)}
    versions = {artifact.folder.name for run in runs for artifact in run.artifacts.values()}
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
    list(store.for_small_reads(project.engine.local).map(store.hold_only, names, held))
