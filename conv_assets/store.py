"""Where everything is kept between steps.

An artifact is an immutable folder, `NAME/VERSION/`. `NAME/current.json` says which version is in force and
what it was built from. It is replaced last and in one step, so a build that fails or is killed leaves the
artifact as it was. Other versions are removed, except those that a published run holds: `NAME/VERSION.held`.
"""

import json
import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from conv_assets import __version__
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.keys import fingerprint

_POINTER, _HELD = "current.json", ".held"


@dataclass(frozen=True)
class Artifact:
    """One built version of an asset. Equal ids mean equal inputs, settings and release."""

    name: str
    id: str
    folder: Folder
    built_from: dict[str, str] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


def _identity(name: str, built_from: dict[str, str], params: object) -> str:
    return fingerprint([name, __version__, built_from, params])


@dataclass(frozen=True)
class Store:
    """Artifacts by name, such as `user_profiles` or `seed_set/KEY`. No name is a folder of another."""

    root: Folder

    def find(self, name: str) -> Artifact | None:
        home = self.root / name
        if (pointer := home.read_record(_POINTER)) is None:
            return None
        return Artifact(name, pointer["id"], home / pointer["folder"], pointer["built_from"], pointer["meta"])

    def get(self, name: str) -> Artifact:
        artifact = self.find(name)
        if artifact is None:
            raise InputError(
                f"{name} has not been built in {self.root.url()}. "
                "Materialize it first, or do everything with `conv-assets run`."
            )
        return artifact

    def matching(
        self, name: str, *, inputs: Iterable[Artifact] = (), params: object = None
    ) -> Artifact | None:
        """The stored artifact, if `build` would keep it."""
        current = self.find(name)
        wanted = _identity(name, {source.name: source.id for source in inputs}, params)
        return current if current is not None and current.id == wanted else None

    def build(
        self,
        name: str,
        write: Callable[[Folder], dict[str, Any]],
        *,
        inputs: Iterable[Artifact] = (),
        params: object = None,
    ) -> Artifact:
        """The artifact for these inputs and parameters: the stored one if it matches, else a new one.

        `write` fills an empty folder and returns the facts to keep in `meta`. Whatever it depends on
        must be in `inputs` or `params`; settings models may be passed as they are.
        """
        built_from = {source.name: source.id for source in inputs}
        wanted = _identity(name, built_from, params)
        current = self.find(name)
        if current is not None and current.id == wanted:
            return current
        self._tidy(name)
        folder = self.new_version(name)
        try:
            meta = json.loads(json.dumps(write(folder)))
            pointer = {"id": wanted, "folder": folder.name, "built_from": built_from, "meta": meta}
            (self.root / name).replace_record(_POINTER, pointer)
        finally:
            self._tidy(name)
        return Artifact(name, wanted, folder, built_from, meta)

    def new_version(self, name: str) -> Folder:
        folder = self.root / name / uuid.uuid4().hex[:12]
        folder.create()
        return folder

    def hold(self, artifact: Artifact) -> None:
        """Keep this version when another takes its place."""
        (self.root / artifact.name).write_bytes(artifact.folder.name + _HELD, b"")

    def hold_only(self, name: str, versions: Collection[str]) -> None:
        """Let go of the artifact's other versions."""
        for child in (self.root / name).children():
            if child.endswith(_HELD) and child.removesuffix(_HELD) not in versions:
                (self.root / name / child).remove()
        self._tidy(name)

    def keep_only(self, prefix: str, names: Iterable[str]) -> None:
        """Remove every artifact directly under `prefix/` whose full name is not among `names`."""
        for name in {f"{prefix}/{child}" for child in (self.root / prefix).children()}.difference(names):
            (self.root / name / _POINTER).remove()
            self._tidy(name)

    def _tidy(self, name: str) -> None:
        """Remove all but the version in force and those held: older ones, and what failed builds left."""
        home = self.root / name
        children = set(home.children())
        kept = {child for child in children if child.endswith(_HELD)}
        kept |= {marker.removesuffix(_HELD) for marker in kept}
        if _POINTER in children and (pointer := home.read_record(_POINTER)):
            kept |= {_POINTER, pointer["folder"]}
        for leftover in [home / child for child in children - kept] if kept else [home]:
            leftover.remove()
