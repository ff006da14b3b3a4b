"""Files on a disk or an object store: Parquet for tables, plain arrays and JSON for models."""

import glob
import hashlib
import json
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from conv_assets import __version__
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import encoding

FORMAT_VERSION = 3
BATCH_ROWS = 400_000


def sync(path: str | Path) -> None:
    """Wait until a local file's content, or a folder's list of names, would survive a power cut."""
    is_folder = Path(path).is_dir()
    # Windows cannot open a folder, and some file systems cannot sync one.
    with suppress(*[OSError] if is_folder else []):
        handle = os.open(path, os.O_RDONLY if is_folder or os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """A local path to write to. The file takes the place of `out` only if the block ends well."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as scratch:
        yield (draft := Path(scratch, out.name))
        sync(draft)
        draft.replace(out)


@dataclass(frozen=True)
class Folder:
    """A folder on any fsspec file system. File names may hold `/`."""

    fs: fsspec.AbstractFileSystem
    path: str

    @staticmethod
    def at(location: str, **options: Any) -> "Folder":
        if "://" not in location:  # fsspec would read `::` in a plain path as a chain of addresses
            return Folder(LocalFileSystem(), Path(location).expanduser().absolute().as_posix().rstrip("/"))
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

    def sizes(self) -> dict[str, int]:
        """The bytes of each file below the folder, by name."""
        found = self.fs.find(self.path, detail=True)
        return {path.removeprefix(f"{self.path}/"): found[path]["size"] for path in sorted(found)}

    def digest(self, name: str) -> str | None:
        """The file's SHA-256, or None if there is no such file."""
        with suppress(FileNotFoundError, IsADirectoryError), self.open(name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return None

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
        if not self.is_local and glob.has_magic(self.path):  # `rm` would take the path for a pattern
            for path in self.fs.find(self.path):
                self.fs.rm_file(path)
        elif self.fs.exists(self.path):
            self.fs.rm(self.path, recursive=True)

    def sync(self) -> None:
        """Put everything below the folder on the disk. An object store has done so when a write returns."""
        if self.is_local:
            for folder, _, files in os.walk(self.path):
                for path in (Path(folder, name) for name in [*files, ""]):
                    if not path.is_symlink():
                        sync(path)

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
        """Write so that a reader sees the old content or the new, never a part, even after a power cut."""
        if self.is_local:
            self.write_bytes(f"{name}.new", content)
            sync(draft := Path(self.url(f"{name}.new")))
            sync(draft.replace(self.url(name)).parent)
        else:
            self.write_bytes(name, content)

    def replace_record(self, name: str, record: Mapping[str, Any]) -> None:
        """JSON that says which release wrote it, and in which format."""
        stamp = {"format_version": FORMAT_VERSION, "written_by": __version__}
        self.replace_bytes(name, json.dumps({**stamp, **record}).encode())

    def read_record(self, name: str) -> dict[str, Any] | None:
        """None if the record is missing or damaged."""
        try:
            record = json.loads(self.read_bytes(name))
            is_newer = record["format_version"] > FORMAT_VERSION
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None
        if is_newer:
            raise InputError(
                f"{self.url()} has format version {record['format_version']}, written by conv-assets "
                f"{record['written_by']}. This release reads up to version {FORMAT_VERSION}: upgrade it."
            )
        return record

    def write_table(self, name: str, table: pa.Table | pd.DataFrame) -> None:
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False)
        with self.open(name, "wb") as file:
            pq.write_table(table, file, **encoding.compact(table.schema))

    def write_batches(self, name: str, schema: pa.Schema, rows: Iterable[pa.Table]) -> None:
        """One Parquet file, of rows that come some at a time."""
        with (
            self.open(name, "wb") as file,
            pq.ParquetWriter(file, schema, **encoding.compact(schema)) as writer,
        ):
            for batch in rows:
                writer.write_table(batch.cast(schema))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self.open(name) as file:
            return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)

    def read_batches(self, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """The rows of a Parquet file, some at a time."""
        with self.open(name) as file:
            yield from map(pa.table, pq.ParquetFile(file).iter_batches(BATCH_ROWS, columns=columns))

    def read_frame(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        return self.read_table(name, columns).to_pandas()

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with self.open(name, "wb") as file:
            encoding.write_arrays(file, arrays)

    def read_arrays(self, name: str, only: Collection[str] | None = None) -> dict[str, np.ndarray]:
        with self.open(name) as file:
            return encoding.read_arrays(file, only)
