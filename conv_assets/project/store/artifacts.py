"""Artifacts, and the store that holds them by name.

An artifact is an immutable folder, `NAME/VERSION/`. `NAME/current.json` says which version is in force and
what it was built from. It is replaced last, in one step and once the files are on the disk, so a build that
fails or is killed leaves the artifact as it was.
Other versions are removed, except those that a published run holds: `NAME/VERSION.held`.
"""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.engine import Engine
from conv_assets.project.store.facts import Facts
from conv_assets.project.store.folder import Folder

_POINTER, HELD = "current.json", ".held"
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
        """Format version 1 has no sizes or digests."""
        files = record.get("sizes", {}), record.get("digests", {})
        return Artifact(
            name, record["id"], home / record["folder"], record["built_from"], record["meta"], *files
        )

    @property
    def slices(self) -> Sequence[str]:
        """The names of the artifacts that hold its rows, if its facts list any. It is of no use without them."""
        return self.meta.get("slices", ())

    @property
    def record(self) -> dict[str, Any]:
        kept = ("id", "built_from", "meta", "sizes", "digests")
        return {"folder": self.folder.name} | {name: getattr(self, name) for name in kept}

    def sealed(self) -> "Artifact":
        """Once the folder is filled: put its files on the disk, and note what they are."""
        self.folder.sync()
        sizes = self.folder.sizes()
        published = (name for name in sizes if name.startswith(f"{OUTPUT}/"))
        digests = {name.removeprefix(f"{OUTPUT}/"): str(self.folder.digest(name)) for name in published}
        return replace(self, sizes=sizes, digests=digests)

    def damaged_files(self) -> list[str]:
        """Those that are gone or have another size than they were built with, or another digest."""
        found = self.folder.sizes()
        damaged = {name for name, size in self.sizes.items() if found.get(name) != size}
        digests = {f"{OUTPUT}/{name}": digest for name, digest in self.digests.items()}
        return sorted(damaged.union(name for name in digests if self.folder.digest(name) != digests[name]))


def _identity(name: str, code: str, inputs: Iterable[Artifact], params: object) -> str:
    return fingerprint([name, code, {source.name: source.id for source in inputs}, params])


def _module_of(write: Writer) -> str:
    return _module_of(write.func) if isinstance(write, partial) else write.__module__


@dataclass(frozen=True)
class Store:
    """Artifacts by name, such as `user_profiles` or `seed_set/KEY`. No name is a folder of another."""

    root: Folder
    borrowed_ledgers: Folder | None = field(default=None, kw_only=True)

    @property
    def ledger_root(self) -> Folder:
        """Where the facts are kept that no build can give again."""
        return self.borrowed_ledgers or self.root / "ledgers"

    def beside(self, root: Folder) -> "Store":
        """Return a separate store in another folder that reads this one's ledgers."""
        return Store(root, borrowed_ledgers=self.ledger_root)

    def find(self, name: str) -> Artifact | None:
        home = self.root / name
        if (pointer := home.read_record(_POINTER)) is None:
            return None
        return Artifact.of_record(name, home, pointer)

    def get(self, name: str) -> Artifact:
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
        """The stored artifact, if `build` would keep it."""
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
        """The artifact for these inputs and parameters: the stored one if it matches, else a new one.

        Whatever `write` depends on must be in `inputs` or `params`; settings models may be passed as they are. `code`
        is by default the version of the module that defines `write`.
        """
        code, inputs = code or code_version(_module_of(write)), list(inputs)
        wanted = _identity(name, code, inputs, params)
        if (current := self.find(name)) and current.id == wanted:
            return current
        folder = self.new_version(name)
        self._tidy(name, spared=folder.name)
        try:
            built_from, meta = (
                {source.name: source.id for source in inputs},
                to_jsonable_python(write(folder)),
            )
            built = Artifact(name, wanted, folder, built_from, meta).sealed()
            (self.root / name).replace_record(_POINTER, built.record)
        finally:
            self._tidy(name)
        return built

    def new_version(self, name: str) -> Folder:
        folder = self.root / name / uuid.uuid4().hex[:12]
        folder.create()
        return folder

    def hold(self, artifact: Artifact) -> None:
        """Keep this version when another takes its place."""
        (self.root / artifact.name).write_bytes(artifact.folder.name + HELD, b"")

    def hold_only(self, name: str, versions: Collection[str]) -> None:
        """Hold those of these versions that the artifact has, and let go of its others."""
        children = (self.root / name).children()
        for child in children:
            if child in versions and child + HELD not in children:
                (self.root / name).write_bytes(child + HELD, b"")
            if child.endswith(HELD) and child.removesuffix(HELD) not in versions:
                (self.root / name / child).remove()
        self._tidy(name)

    def keep_only(self, prefix: str, names: Iterable[str]) -> None:
        """Remove every artifact directly under `prefix/` whose full name is not among `names`."""
        for name in {f"{prefix}/{child}" for child in (self.root / prefix).children()}.difference(names):
            (self.root / name / _POINTER).remove()
            self._tidy(name)

    def drop_damaged(self, threads: Engine) -> list[str]:
        """Forget each artifact that is not as it was built, so that the next run builds it again.

        One goes with any of its `slices`. Returns the names.
        """
        names = [file.rpartition("/")[0] for file in self.root.files() if file.endswith(f"/{_POINTER}")]

        def sound(name: str) -> Artifact | None:
            found = self.find(name)
            return found if found and not found.damaged_files() else None

        kept = {each.name: each for each in threads.map(sound, names) if each}
        whole = {name for name, each in kept.items() if kept.keys() >= set(each.slices)}
        damaged = [name for name in names if name not in whole]
        for name in damaged:
            (self.root / name / _POINTER).remove()
        return damaged

    def _tidy(self, name: str, spared: str | None = None) -> None:
        """Remove all but the version in force and those held: older ones, and what failed builds left."""
        home = self.root / name
        children = set(home.children())
        kept = {child for child in children if child.endswith(HELD)}
        kept |= {marker.removesuffix(HELD) for marker in kept} | ({spared} if spared else set())
        if _POINTER in children and (pointer := home.read_record(_POINTER)):
            kept |= {_POINTER, pointer["folder"]}
        for leftover in [home / child for child in children - kept] if kept else [home]:
            leftover.remove()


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
