"""Artifacts, and the store that holds them by name.

An artifact is an immutable folder, `NAME/VERSION/`. The pointer `NAME/current.json` says which version is current and
what it was built from. It is replaced last, in one step and once the files are on the disk, so a build that fails or
is killed leaves the artifact as it was.

Other versions are removed, unless an empty marker file protects them: `NAME/VERSION.held` for one that a published run
uses, and `NAME/VERSION.building` for one that is being written. Builds of one name may therefore overlap.
"""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.engine import SERIAL, Engine
from conv_assets.project.store.facts import Facts
from conv_assets.project.store.folder import Folder
from conv_assets.project.store.upgrades.folders import with_upgraded_files
from conv_assets.project.store.upgrades.records import upgrade_pointer

_POINTER = "current.json"
HELD = ".held"
_BUILDING = ".building"
OUTPUT = "output"
"""The folder of an artifact whose files are published."""
Writer = Callable[[Folder], Facts]
"""Fills an empty folder, and returns the facts to keep with it."""


@dataclass(frozen=True)
class Artifact:
    """One built version of an asset. Equal ids mean equal inputs, settings and code."""

    name: str
    id: str
    folder: Folder
    built_from: dict[str, str] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    """Its facts as they are stored. Read them with the `of` of their `Facts` class."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The bytes of each file, as it was built."""
    digests: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file to publish, as it was built, by path below `OUTPUT`."""

    @staticmethod
    def of_record(name: str, home: Folder, record: Mapping[str, Any]) -> "Artifact":
        """Return the artifact that a stored `record` describes. `home` is the folder of its versions."""
        return Artifact(
            name=name,
            id=record["id"],
            folder=home / record["folder"],
            built_from=record["built_from"],
            meta=record["meta"],
            sizes=record["sizes"],
            digests=record["digests"],
        )

    @property
    def slices(self) -> Sequence[str]:
        """The names of the artifacts that hold its rows, if its facts list any. It is of no use without them."""
        return self.meta.get("slices", ())

    @property
    def record(self) -> dict[str, Any]:
        """What a pointer or a run's record stores of it. `of_record` reads that back."""
        kept = ("id", "built_from", "meta", "sizes", "digests")
        return {"folder": self.folder.name} | {name: getattr(self, name) for name in kept}

    def sealed(self) -> "Artifact":
        """Flush the filled folder to the disk, and return the artifact with the sizes and digests of its files."""
        self.folder.sync()
        sizes = self.folder.sizes()
        published = (name for name in sizes if name.startswith(f"{OUTPUT}/"))
        digests = {name.removeprefix(f"{OUTPUT}/"): str(self.folder.digest(name)) for name in published}
        return replace(self, sizes=sizes, digests=digests)

    def damaged_files(self) -> list[str]:
        """Return the files that are gone, or whose size or digest differs from when they were built."""
        sizes_now = self.folder.sizes()
        damaged = {name for name, size in self.sizes.items() if sizes_now.get(name) != size}
        digests = {f"{OUTPUT}/{name}": digest for name, digest in self.digests.items()}
        return sorted(damaged.union(name for name in digests if self.folder.digest(name) != digests[name]))


def _identity(name: str, code: str, inputs: Iterable[Artifact], params: object) -> str:
    return fingerprint([name, code, {source.name: source.id for source in inputs}, params])


def _new_version_name() -> str:
    return uuid.uuid4().hex[:12]


def _module_of(write: Writer) -> str:
    return _module_of(write.func) if isinstance(write, partial) else write.__module__


@dataclass(frozen=True)
class Store:
    """Artifacts by name, such as `user_profiles` or `seed_set/KEY`. No name is a folder of another."""

    root: Folder
    borrowed_ledgers: Folder | None = field(default=None, kw_only=True)

    @property
    def ledger_root(self) -> Folder:
        """The folder of the ledgers, which record what no build can reproduce."""
        return self.borrowed_ledgers or self.root / "ledgers"

    def beside(self, root: Folder) -> "Store":
        """Return a separate store in another folder that reads this one's ledgers."""
        return Store(root, borrowed_ledgers=self.ledger_root)

    def find(self, name: str) -> Artifact | None:
        """Return the current version of an artifact, or None if there is none."""
        home = self.root / name
        pointer = upgrade_pointer(self.root, name, home.read_record(_POINTER))
        if pointer is None:
            return None
        return with_upgraded_files(Artifact.of_record(name, home, pointer))

    def get(self, name: str) -> Artifact:
        """Return the current version of an artifact. Raises `InputError` if there is none."""
        artifact = self.find(name)
        if artifact is None:
            raise InputError(
                f"{name} has not been built in {self.root.url()}. "
                "Materialize it first, or do everything with `conv-assets run`."
            )
        return artifact

    def matching(
        self, name: str, *, code: str, inputs: Iterable[Artifact], params: object
    ) -> Artifact | None:
        """Return the stored artifact if `build` would reuse it, and otherwise None."""
        current = self.find(name)
        return current if current and current.id == _identity(name, code, inputs, params) else None

    def build(
        self,
        name: str,
        write: Writer,
        *,
        inputs: Iterable[Artifact] = (),
        params: object = None,
        code: str | None = None,
    ) -> Artifact:
        """Return the artifact for these inputs and parameters: the stored one if it matches, else a new one.

        Whatever `write` depends on must be in `inputs` or `params`; settings models may be passed as they are. `code`
        is by default the version of the module that defines `write`.
        """
        code, inputs = code or code_version(_module_of(write)), list(inputs)
        wanted = _identity(name, code, inputs, params)
        if (current := self.find(name)) and current.id == wanted:
            return current
        self._require_writable(name)
        home, version = self.root / name, _new_version_name()
        try:
            home.write_bytes(version + _BUILDING, b"")
            folder = home / version
            folder.create()
            meta = to_jsonable_python(write(folder))
            built_from = {source.name: source.id for source in inputs}
            return self._commit(Artifact(name, wanted, folder, built_from, meta).sealed())
        finally:
            (home / (version + _BUILDING)).remove()
            self._remove_unused(name)

    def _require_writable(self, name: str) -> None:
        """Raise if this view of the store may not build the artifact."""

    def _commit(self, built: Artifact) -> Artifact:
        """Make a finished version the current one, and return it, or an equal one that was committed meanwhile.

        Whoever removes an unfinished version removes its marker first, and then spares what the pointer names. So a
        version is whole if its marker is still there once the pointer is written.
        """
        if (current := self.find(built.name)) and current.id == built.id:
            return current  # whoever built it may be reading it
        home, marker = self.root / built.name, built.folder.name + _BUILDING
        if home.exists(marker):
            home.replace_record(_POINTER, built.record)
            if home.exists(marker):
                return built
            (home / _POINTER).remove()
        raise InputError(
            f"{built.name} was not stored, because another run started in {self.root.url()} while it was being "
            "built. Try again once that run has ended."
        )

    def new_version(self, name: str) -> Folder:
        """Create and return an empty folder for a version that the caller fills and keeps track of itself."""
        self._require_writable(name)
        folder = self.root / name / _new_version_name()
        folder.create()
        return folder

    def hold(self, artifact: Artifact) -> None:
        """Keep this version when another takes its place."""
        (self.root / artifact.name).write_bytes(artifact.folder.name + HELD, b"")

    def hold_only(self, name: str, versions: Collection[str]) -> None:
        """Hold exactly these versions of the artifact, and remove any other that is not current."""
        children = (self.root / name).children()
        for child in children:
            if child in versions and child + HELD not in children:
                (self.root / name).write_bytes(child + HELD, b"")
            if child.endswith(HELD) and child.removesuffix(HELD) not in versions:
                (self.root / name / child).remove()
        self._remove_unused(name)

    def keep_only(self, prefix: str, names: Iterable[str]) -> None:
        """Remove every artifact directly under `prefix/` whose full name is not among `names`."""
        for name in {f"{prefix}/{child}" for child in (self.root / prefix).children()}.difference(names):
            (self.root / name / _POINTER).remove()
            self._remove_unused(name)

    def for_small_reads(self, threads: Engine) -> Engine:
        """Return the engine for many small reads. Threads hide an object store's latency, and only slow a disk's."""
        return SERIAL if self.root.is_local else threads

    def drop_damaged(self, threads: Engine) -> list[str]:
        """Remove what killed builds left, and forget damaged artifacts so that they are built again.

        An artifact is also damaged if one of its `slices` is. The caller holds the run lock: a build that goes on
        without it is taken for a killed one, and fails. Returns the names of the damaged artifacts.
        """
        files = self.root.files()
        for marker in (file for file in files if file.endswith(_BUILDING)):
            (self.root / marker).remove()
            self._remove_unused(marker.rpartition("/")[0])
        names = [file.rpartition("/")[0] for file in files if file.endswith(f"/{_POINTER}")]

        def if_intact(name: str) -> Artifact | None:
            artifact = self.find(name)
            return artifact if artifact and not artifact.damaged_files() else None

        intact = {
            artifact.name: artifact
            for artifact in self.for_small_reads(threads).map(if_intact, names)
            if artifact
        }
        whole = {name for name, artifact in intact.items() if intact.keys() >= set(artifact.slices)}
        damaged = [name for name in names if name not in whole]
        for name in damaged:
            (self.root / name / _POINTER).remove()
        return damaged

    def _remove_unused(self, name: str) -> None:
        """Remove the versions that are neither current nor marked, and the artifact's folder if that empties it."""
        home = self.root / name
        children = set(home.children())
        markers = {child for child in children if child.endswith((HELD, _BUILDING))}
        kept = markers | {marker.rpartition(".")[0] for marker in markers}
        if any(marker.endswith(_BUILDING) for marker in markers):
            kept |= {child for child in children if child.startswith(_POINTER)}  # it may be committing
        # A build writes the pointer before it drops its marker, so the pointer is read after the listing.
        if pointer := home.read_record(_POINTER):
            kept |= {_POINTER, pointer["folder"]}
        for child in children - kept:
            with suppress(FileNotFoundError):  # an overlapping build has removed it
                (home / child).remove()
        if not kept and home.is_local:
            with suppress(OSError):  # a build has begun in it
                Path(home.path).rmdir()


@dataclass(frozen=True)
class Overlay(Store):
    """Reuses the artifacts of `base` that are up to date, and builds the others under its own root."""

    base: Store

    @property
    def ledger_root(self) -> Folder:
        return self.base.ledger_root

    def find(self, name: str) -> Artifact | None:
        return super().find(name) or self.base.find(name)


@dataclass(frozen=True)
class Substitute(Store):
    """Reads `base`, with one artifact from elsewhere in place of that of its name."""

    base: Store
    artifact: Artifact

    def find(self, name: str) -> Artifact | None:
        return self.artifact if name == self.artifact.name else self.base.find(name)

    def get(self, name: str) -> Artifact:
        return self.find(name) or self.base.get(name)
