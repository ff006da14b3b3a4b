"""Reads and writes files on a disk or an object store: Parquet tables, Arrow files of arrays, and JSON records."""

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
"""The version of the storage format. Raise it when a stored form changes, and add a conversion to `upgrades`."""
BATCH_ROWS = 400_000
"""The number of rows that are held at a time when a table is streamed."""


def sync(path: str | Path) -> None:
    """Wait until a local file's content, or a folder's list of names, would survive a power cut."""
    if Path(path).is_dir():
        with suppress(OSError):  # Windows cannot open a folder, and some file systems cannot sync one
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)


def _fsync(path: str | Path, flags: int) -> None:
    handle = os.open(path, flags)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """Yield a temporary local path. Its file atomically replaces `out` if the block ends without an error."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as scratch:
        draft = Path(scratch, out.name)
        yield draft
        sync(draft)
        draft.replace(out)


@dataclass(frozen=True)
class Folder:
    """A folder on any fsspec file system. File names may hold `/`."""

    fs: fsspec.AbstractFileSystem
    path: str

    @staticmethod
    def at(location: str, **options: Any) -> "Folder":
        """Return the folder at a local path or an fsspec URL. `options` go to the file system, such as credentials."""
        if "://" not in location:  # fsspec would read `::` in a plain path as a chain of addresses
            return Folder(LocalFileSystem(), Path(location).expanduser().absolute().as_posix().rstrip("/"))
        fs, path = fsspec.url_to_fs(location, **options)
        return Folder(fs, path.rstrip("/"))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        """Whether the folder is on a local file system."""
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.fs, f"{self.path}/{name}")

    def url(self, name: str = "") -> str:
        """Return the address of a file, or of the folder, for DuckDB and for messages. A local one is a plain path."""
        path = f"{self.path}/{name}" if name else self.path
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def exists(self, name: str = "") -> bool:
        """Return whether the named file or subfolder exists or, without a name, the folder itself."""
        return self.fs.exists(f"{self.path}/{name}")

    def files(self) -> list[str]:
        """Return the relative paths of all files below the folder, sorted."""
        return sorted(path.removeprefix(f"{self.path}/") for path in self.fs.find(self.path))

    def sizes(self) -> dict[str, int]:
        """Return the size in bytes of every file below the folder, by relative path."""
        details = self.fs.find(self.path, detail=True)
        return {path.removeprefix(f"{self.path}/"): details[path]["size"] for path in sorted(details)}

    def digest(self, name: str) -> str | None:
        """Return the file's SHA-256, or None if there is no such file."""
        with suppress(FileNotFoundError, IsADirectoryError), self.open(name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        return None

    def children(self) -> list[str]:
        """Return the names of the files and folders directly inside, sorted. A missing folder has none."""
        try:
            paths = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
        except FileNotFoundError:
            return []
        return sorted(path.rpartition("/")[2] for path in paths - {self.path})

    def create(self) -> None:
        """Create the folder and its parents. An object store has no folders, so there this does nothing."""
        if self.is_local:
            self.fs.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        """Delete the folder with its contents, or the file at this path. It need not exist."""
        if not self.is_local and glob.has_magic(self.path):  # `rm` would take the path for a pattern
            for path in self.fs.find(self.path):
                self.fs.rm_file(path)
        elif self.fs.exists(self.path):
            self.fs.rm(self.path, recursive=True)

    def sync(self) -> None:
        """Flush everything below the folder to the disk. An object store has done so when a write returns."""
        if self.is_local:
            for folder, _, files in os.walk(self.path):
                for path in (Path(folder, name) for name in [*files, ""]):
                    if not path.is_symlink():
                        sync(path)

    def open(self, name: str, mode: str = "rb") -> IO[bytes]:
        """Open a file in a binary mode. For writing, its folder is created first."""
        if not self.is_local:
            return self.fs.open(f"{self.path}/{name}", mode)
        # A run opens some hundred files for each campaign, and Python's own are much quicker than fsspec's.
        path = Path(f"{self.path}/{name}")
        if "w" in mode and not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        return path.open(mode)

    def write_bytes(self, name: str, content: bytes) -> None:
        """Write a file. This is not atomic: see `replace_bytes`."""
        with self.open(name, "wb") as file:
            file.write(content)

    def read_bytes(self, name: str) -> bytes:
        """Return a file's content."""
        path = f"{self.path}/{name}"
        return Path(path).read_bytes() if self.is_local else self.fs.cat_file(path)

    def replace_bytes(self, name: str, content: bytes) -> None:
        """Write a file atomically: a reader sees the old content or the new, even after a power cut."""
        if self.is_local:
            self.write_bytes(f"{name}.new", content)
            draft = Path(self.url(f"{name}.new"))
            sync(draft)
            draft.replace(self.url(name))
            sync(draft.parent)
        else:
            self.write_bytes(name, content)

    def replace_record(self, name: str, record: Mapping[str, Any]) -> None:
        """Write a JSON record atomically, adding the format version and the release that wrote it."""
        stamp = {"format_version": FORMAT_VERSION, "written_by": __version__}
        self.replace_bytes(name, json.dumps({**stamp, **record}).encode())

    def read_record(self, name: str) -> dict[str, Any] | None:
        """Return a JSON record, or None if it is missing or damaged. One of a newer format raises `InputError`."""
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
        """Write a Parquet file with the encodings of `encoding.compact`. A frame loses its index."""
        if isinstance(table, pd.DataFrame):
            table = pa.Table.from_pandas(table, preserve_index=False, nthreads=1)
        with self.open(name, "wb") as file:
            pq.write_table(
                table,
                file,
                write_statistics=encoding.with_ranges(table.schema),
                **encoding.compact(table.schema),
            )

    def write_batches(self, name: str, schema: pa.Schema, rows: Iterable[pa.Table]) -> None:
        """Write one Parquet file from a stream of tables, which are cast to the schema."""
        with (
            self.open(name, "wb") as file,
            pq.ParquetWriter(file, schema, **encoding.compact(schema)) as writer,
        ):
            for batch in rows:
                writer.write_table(batch.cast(schema))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read a Parquet file, or some of its columns, as an Arrow table."""
        with self.open(name) as file:
            return pq.ParquetFile(file, pre_buffer=False).read(columns, use_threads=False)

    def read_batches(self, name: str, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Yield the rows of a Parquet file in batches of up to `BATCH_ROWS`."""
        with self.open(name) as file:
            yield from map(pa.table, pq.ParquetFile(file).iter_batches(BATCH_ROWS, columns=columns))

    def read_frame(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        """Read a Parquet file, or some of its columns, as a pandas frame."""
        return self.read_table(name, columns).to_pandas(use_threads=False)

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Write named NumPy arrays to one file. See `encoding.write_arrays`."""
        with self.open(name, "wb") as file:
            encoding.write_arrays(file, arrays)

    def read_arrays(self, name: str, only: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """Read the arrays of a file: all of them, or those that are named in `only`."""
        with self.open(name) as file:
            return encoding.read_arrays(file, only)
