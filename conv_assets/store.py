"""Where everything is kept between steps: Parquet for tables, plain arrays and JSON for models.

An artifact is an immutable folder, `NAME/VERSION/`. `NAME/current.json` says which version is in force and
what it was built from. It is replaced last and in one step, so a build that fails or is killed leaves the
artifact as it was. Other versions are removed, except those that a published run holds: `NAME/VERSION.held`.
"""

import json
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from conv_assets import __version__
from conv_assets.errors import InputError
from conv_assets.keys import fingerprint

FORMAT_VERSION = 1
_POINTER, _HELD = "current.json", ".held"


@dataclass(frozen=True)
class Folder:
    """A folder on any fsspec file system. File names may hold `/`."""

    fs: fsspec.AbstractFileSystem
    path: str

    @staticmethod
    def at(location: str, **options: Any) -> "Folder":
        fs, path = fsspec.url_to_fs(location, **options)
        return Folder(fs, path.rstrip("/"))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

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
        try:
            paths = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
        except FileNotFoundError:
            return []
        return sorted(path.rpartition("/")[2] for path in paths - {self.path})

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
            Path(self.url(f"{name}.new")).replace(self.url(name))
        else:
            self.write_bytes(name, content)

    def replace_record(self, name: str, record: Mapping[str, Any]) -> None:
        """JSON that says which release wrote it, and in which format."""
        stamp = {"format_version": FORMAT_VERSION, "written_by": __version__}
        self.replace_bytes(name, json.dumps({**stamp, **record}).encode())

    def read_record(self, name: str) -> dict[str, Any] | None:
        try:
            record = json.loads(self.read_bytes(name))
        except FileNotFoundError:
            return None
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{self.url()} has format version {record['format_version']}, written by conv-assets "
                f"{record['written_by']}. This release reads up to version {FORMAT_VERSION}: upgrade it."
            )
        return record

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
        """An Arrow file with a batch of bytes for each array, and their dtypes and shapes in its metadata.

        NumPy's own files will not do. It reads their headers with `ast`, which in early releases of
        Python 3.11 fails now and then when two threads use it.
        """
        layout = {key: [dtype_to_descr(array.dtype), array.shape] for key, array in arrays.items()}
        schema = pa.schema({"bytes": pa.uint8()}, metadata={"layout": json.dumps(layout)})
        with self.open(name, "wb") as file, pa.ipc.new_file(file, schema) as writer:
            for array in arrays.values():
                writer.write(pa.record_batch([array.ravel().view(np.uint8)], schema))

    def read_arrays(self, name: str, only: list[str] | None = None) -> dict[str, np.ndarray]:
        with self.open(name) as file, pa.ipc.open_file(file) as reader:
            layout = json.loads(reader.schema.metadata[b"layout"])
            return {
                key: np.array(reader.get_batch(k)[0]).view(descr_to_dtype(dtype)).reshape(shape)
                for k, (key, (dtype, shape)) in enumerate(layout.items())
                if only is None or key in only
            }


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
