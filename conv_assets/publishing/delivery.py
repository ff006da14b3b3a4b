"""Replaces the contents of the output folder with a run's files, atomically.

All files are staged first. On a local disk, the staged folder is then swapped with the output folder. On an object
store, a pointer file is switched to it.
"""

import ctypes
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.engine import Threads
from conv_assets.project.store import OUTPUT
from conv_assets.project.store.folder import Folder, sync
from conv_assets.publishing.history import MANIFEST, Run, listed

_POINTER, _VERSIONS = "current.json", "versions"
_AUDIENCE_FILE = re.compile(
    r"(audiences/[^/]+|holdout)/(exclude_)?((audience|changes|control|holdout|google|meta)\.csv|xandr(-\d+)?\.txt)"
)
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
"""The flag of Linux's `renameat2`. `RENAME_SWAP` of macOS's `renamex_np` has the same value."""


@dataclass(frozen=True)
class _RunFiles:
    """The files that a run publishes, and the threads that copy and check them."""

    run: Run
    threads: Threads

    @cached_property
    def manifest(self) -> dict:
        return {"as_of": str(day_date(self.run.as_of)), "files": self.run.files}

    def are_in(self, folder: Folder) -> bool:
        """Return whether the folder has the manifest, and every file in it with the right content."""
        files = self.manifest["files"]
        if listed(folder) != self.manifest:
            return False
        return list(self.threads.map(folder.digest, files)) == list(files.values())

    def copy_to(self, target: Folder) -> None:
        """Copy the files into the folder, and write the manifest last."""

        def copy(source: str, name: str) -> None:
            with (
                (self.run.artifacts[source].folder / OUTPUT).open(name) as file,
                target.open(name, "wb") as copied,
            ):
                shutil.copyfileobj(file, copied, 1 << 22)

        files = [(source, name) for source, names in self.run.checksums.items() for name in names]
        list(self.threads.map(copy, *zip(*files, strict=True)))
        target.write_bytes(MANIFEST, json.dumps(self.manifest, indent=1).encode())


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders atomically. Return False where the operating system or the file system cannot."""
    library: Any = ctypes.CDLL(None) if os.name == "posix" else None
    if hasattr(library, "renameat2"):
        return library.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0
    return (
        hasattr(library, "renamex_np") and library.renamex_np(bytes(one), bytes(other), _RENAME_EXCHANGE) == 0
    )


def _keep_user_files(output: Path, staging: Path) -> None:
    """Link or copy the files that the user put in the output folder. Old audiences go, even without a manifest."""
    published = listed(Folder.at(str(output)))["files"]
    for path in output.rglob("*"):
        if path.is_dir() and not path.is_symlink():
            continue
        name = path.relative_to(output).as_posix()
        if name in published or _AUDIENCE_FILE.fullmatch(name) or (staging / name).exists():
            continue
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, staging / name, follow_symlinks=False)
        except (OSError, NotImplementedError):
            shutil.copy2(path, staging / name, follow_symlinks=False)


def _staging_paths(output: Path) -> tuple[Path, Path]:
    """Return where the new files are staged, and where the old ones go if the folders cannot be swapped."""
    return output.with_name(f".{output.name}.next"), output.with_name(f".{output.name}.last")


def _finish_interrupted_swap(output: Path) -> None:
    """Put the old output back if a swap stopped between its two renames, and delete what is left beside it."""
    staging, backup = _staging_paths(output)
    if backup.exists() and not output.exists():
        backup.rename(output)
    for leftover in (staging, backup):
        if leftover.exists():
            shutil.rmtree(leftover)


@contextmanager
def _by_exchange(output: Path, files: _RunFiles) -> Iterator[None]:
    """Stage the files beside a local output folder, and swap the two folders after the block."""
    if os.path.ismount(output) or output.is_file():
        raise InputError(
            f"{output} is a file or a mount point, so it cannot be replaced in one step. "
            "Set storage.output to a folder inside the mount."
        )
    staging, backup = _staging_paths(output)
    try:
        staging.mkdir(parents=True)
        if output.exists():
            shutil.copymode(output, staging)
        files.copy_to(Folder.at(str(staging)))
        Folder.at(str(staging)).sync()
        _keep_user_files(output, staging)
        yield
        if not _exchange(staging, output):
            if output.exists():
                output.rename(backup)
            staging.rename(output)
        sync(output.parent)
    finally:
        _finish_interrupted_swap(output)


def _pointer(manifest: dict) -> bytes:
    return json.dumps({"folder": f"{_VERSIONS}/{fingerprint(manifest)}"}).encode()


def _points_to(output: Folder, files: _RunFiles) -> bool:
    """Return whether the pointer names a whole copy of these files, and no other copy is left."""
    versions = output / _VERSIONS
    version = fingerprint(files.manifest)
    is_named = output.exists(_POINTER) and output.read_bytes(_POINTER) == _pointer(files.manifest)
    return is_named and versions.children() == [version] and files.are_in(versions / version)


@contextmanager
def _by_pointer(output: Folder, files: _RunFiles) -> Iterator[None]:
    """Stage the files in a folder of their own, and point `current.json` at it after the block.

    Object stores cannot rename a folder. The files at the usual paths are replaced afterwards, one by one.
    """
    versions = output / _VERSIONS
    version = fingerprint(files.manifest)
    if not files.are_in(versions / version):
        files.copy_to(versions / version)
    yield
    output.write_bytes(_POINTER, _pointer(files.manifest))
    older = [versions / name for name in versions.children() if name != version]
    for name in {name for folder in older for name in listed(folder)["files"]}.difference(files.run.files):
        (output / name).remove()
    files.copy_to(output)
    for folder in older:
        (folder / MANIFEST).remove()
        folder.remove()


def delivering(output: Folder, run: Run, threads: Threads) -> AbstractContextManager[None]:
    """Return a context that stages the run's files on entry, and makes them the output if its block succeeds.

    It does nothing if the output already holds exactly these files, so it also repairs a damaged output folder.
    """
    files = _RunFiles(run, threads)
    if not output.is_local:
        return (
            nullcontext()
            if files.are_in(output) and _points_to(output, files)
            else _by_pointer(output, files)
        )
    path = Path(output.path).resolve()
    _finish_interrupted_swap(path)
    return nullcontext() if files.are_in(Folder.at(str(path))) else _by_exchange(path, files)
