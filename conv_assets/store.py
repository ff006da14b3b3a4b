"""Where everything is kept between steps: Parquet for tables, plain arrays and JSON for models.

An artifact is an immutable folder, `NAME/VERSION/`. `NAME/current.json` says which version is in force and
what it was built from. It is replaced last and in one step, so a build that fails or is killed leaves the
artifact as it was.
"""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import IO, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from conv_assets import __version__
from conv_assets.errors import InputError
from conv_assets.keys import fingerprint

FORMAT_VERSION = 1
_POINTER = "current.json"


@dataclass(frozen=True)
class Folder:
    """A folder on any fsspec file system. File names may hold `/`."""

    fs: fsspec.AbstractFileSystem
    path: str

    @staticmethod
    def at(location: str) -> "Folder":
        return Folder(*fsspec.url_to_fs(location))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.fs, f"{self.path}/{name}")

    def url(self, name: str = "") -> str:
        """The address that DuckDB and people use: a plain path when local."""
        path = f"{self.path}/{name}" if name else self.path
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def exists(self, name: str = "") -> bool:
        return self.fs.exists(f"{self.path}/{name}")

    def files(self) -> list[str]:
        """The names of all files below the folder, sorted."""
        return sorted(path.removeprefix(f"{self.path}/") for path in self.fs.find(self.path))

    def children(self) -> list[str]:
        """The names of the files and folders directly inside, sorted."""
        paths = self.fs.ls(self.path, detail=False) if self.exists() else []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def create(self) -> None:
        if self.is_local:
            self.fs.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        if self.fs.exists(self.path):
            self.fs.rm(self.path, recursive=True)

    def open(self, name: str, mode: str = "rb") -> IO[bytes]:
        if "w" in mode:
            (self / name.rpartition("/")[0]).create()
        return self.fs.open(f"{self.path}/{name}", mode)

    def write_bytes(self, name: str, content: bytes) -> None:
        with self.open(name, "wb") as file:
            file.write(content)

    def read_bytes(self, name: str) -> bytes:
        return self.fs.cat_file(f"{self.path}/{name}")

    def replace_bytes(self, name: str, content: bytes) -> None:
        """Write so that a reader sees the old content or the new, never a part."""
        if self.is_local:
            self.write_bytes(f"{name}.new", content)
            self.fs.mv(f"{self.path}/{name}.new", f"{self.path}/{name}")
        else:
            self.write_bytes(name, content)

    def write_table(self, name: str, table: pa.Table | pd.DataFrame) -> None:
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        with self.open(name, "wb") as file:
            pq.write_table(table, file)

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self.open(name) as file:
            return pq.ParquetFile(file).read(columns)

    def read_frame(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        return self.read_table(name, columns).to_pandas()

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with self.open(name, "wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    def read_arrays(self, name: str, only: list[str] | None = None) -> dict[str, np.ndarray]:
        with self.open(name) as file, np.load(file, allow_pickle=False) as arrays:
            return {key: arrays[key] for key in only or arrays.files}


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
        try:
            pointer = json.loads(home.read_bytes(_POINTER))
        except FileNotFoundError:
            return None
        if pointer["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{home.url()} has format version {pointer['format_version']}, written by conv-assets "
                f"{pointer['written_by']}. This release reads up to version {FORMAT_VERSION}: upgrade it."
            )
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
        home, version = self.root / name, uuid.uuid4().hex[:12]
        artifact = Artifact(name, wanted, home / version, built_from)
        try:
            artifact.folder.create()
            meta = write(artifact.folder)
        except BaseException:
            artifact.folder.remove()
            raise
        pointer = json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "written_by": __version__,
                "id": wanted,
                "folder": version,
                "built_from": built_from,
                "meta": meta,
            }
        )
        home.replace_bytes(_POINTER, pointer.encode())
        for leftover in set(home.children()) - {version, _POINTER}:
            (home / leftover).remove()
        return replace(artifact, meta=json.loads(pointer)["meta"])

    def keep_only(self, prefix: str, names: Iterable[str]) -> None:
        """Remove every artifact directly under `prefix/` whose full name is not among `names`."""
        kept = set(names)
        for child in (self.root / prefix).children():
            if f"{prefix}/{child}" not in kept:
                (self.root / prefix / child).remove()
