"""Making the output folder show a run: all its files are written aside first, then shown in one step."""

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
_AT_FDCWD, _SWAP = -100, 2


@dataclass(frozen=True)
class _Files:
    """What a run publishes."""

    run: Run
    threads: Threads

    @cached_property
    def manifest(self) -> dict:
        return {"as_of": str(day_date(self.run.as_of)), "files": self.run.files}

    def are_in(self, folder: Folder) -> bool:
        """Whether the folder has the manifest, and every file in it with the right content."""
        files = self.manifest["files"]
        if listed(folder) != self.manifest:
            return False
        return list(self.threads.map(folder.digest, files)) == list(files.values())

    def copy_to(self, target: Folder) -> None:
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
    """Swap two folders in one step. False where the system or the file system cannot."""
    library: Any = ctypes.CDLL(None) if os.name == "posix" else None
    if hasattr(library, "renameat2"):
        return library.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _SWAP) == 0
    return hasattr(library, "renamex_np") and library.renamex_np(bytes(one), bytes(other), _SWAP) == 0


def _carry_over(output: Path, draft: Path) -> None:
    """Files that the user put in the output folder stay. Old audiences go, even without a manifest."""
    published = listed(Folder.at(str(output)))["files"]
    for path in (path for path in output.rglob("*") if path.is_symlink() or not path.is_dir()):
        name = path.relative_to(output).as_posix()
        if name in published or _AUDIENCE_FILE.fullmatch(name) or (draft / name).exists():
            continue
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, draft / name, follow_symlinks=False)
        except (OSError, NotImplementedError):
            shutil.copy2(path, draft / name, follow_symlinks=False)


def _beside(output: Path) -> tuple[Path, Path]:
    return output.with_name(f".{output.name}.next"), output.with_name(f".{output.name}.last")


def _recover(output: Path) -> None:
    draft, last = _beside(output)
    if last.exists() and not output.exists():
        last.rename(output)
    for leftover in (draft, last):
        if leftover.exists():
            shutil.rmtree(leftover)


@contextmanager
def _by_exchange(output: Path, files: _Files) -> Iterator[None]:
    if os.path.ismount(output) or output.is_file():
        raise InputError(
            f"{output} is a file or a mount point, so it cannot be replaced in one step. "
            "Set storage.output to a folder inside the mount."
        )
    draft, last = _beside(output)
    try:
        draft.mkdir(parents=True)
        if output.exists():
            shutil.copymode(output, draft)
        files.copy_to(Folder.at(str(draft)))
        Folder.at(str(draft)).sync()
        _carry_over(output, draft)
        yield
        if not _exchange(draft, output):
            if output.exists():
                output.rename(last)
            draft.rename(output)
        sync(output.parent)
    finally:
        _recover(output)


def _pointer(manifest: dict) -> bytes:
    return json.dumps({"folder": f"{_VERSIONS}/{fingerprint(manifest)}"}).encode()


def _points_to(output: Folder, files: _Files) -> bool:
    """Whether the pointer names a whole copy of these files, and no other copy is left."""
    versions, version = output / _VERSIONS, fingerprint(files.manifest)
    is_named = output.exists(_POINTER) and output.read_bytes(_POINTER) == _pointer(files.manifest)
    return is_named and versions.children() == [version] and files.are_in(versions / version)


@contextmanager
def _by_pointer(output: Folder, files: _Files) -> Iterator[None]:
    """Object stores cannot rename a folder. `current.json` names a whole copy; the usual paths follow it."""
    versions, version = output / _VERSIONS, fingerprint(files.manifest)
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
    """Write the run's files aside, and show them once the block has passed. Mends damage, too."""
    files = _Files(run, threads)
    if output.is_local:
        _recover(path := Path(output.path).resolve())
        output = Folder.at(str(path))
    if files.are_in(output) and (output.is_local or _points_to(output, files)):
        return nullcontext()
    return _by_exchange(path, files) if output.is_local else _by_pointer(output, files)
