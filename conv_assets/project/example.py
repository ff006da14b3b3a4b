"""Tells whether a folder's input is an example, from the record that `conv-assets demo` keeps in `example.json`."""

import hashlib
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from conv_assets.project.basics.errors import InputError

MARKER = "example.json"


class InstalledExample(BaseModel):
    """What one example put in the folder: the lines added to the settings, and each input file's digest."""

    label: str
    settings: str
    files: dict[str, str]


RECORDS = TypeAdapter(list[InstalledExample])


@lru_cache(maxsize=1024)
def _has_digest(path: Path, digest: str, stamp: tuple[int, ...]) -> bool:
    """Return whether the file has this digest. `stamp` is only part of the cache key."""
    return file_digest(path) == digest


def _is_as_written(path: Path, digest: str) -> bool:
    """Return whether the file is unchanged. Every use of a ledger asks, so the answer is cached by file status."""
    if not path.is_file():
        return False
    stat = path.stat()
    return _has_digest(path, digest, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


def example_label(data: Path) -> str | None:
    """Return the description and credit of the example whose events are in `data`, or None for the user's own."""
    for record in read_marker(data):
        for name, digest in record.files.items():
            path = data / "input" / name
            if name.startswith(("activity", "ad_events")) and _is_as_written(path, digest):
                return record.label
    return None


def read_marker(data: Path) -> list[InstalledExample]:
    """Return the records of the examples that were installed in the data folder."""
    path = data / MARKER
    try:
        return RECORDS.validate_json(path.read_bytes()) if path.exists() else []
    except ValidationError:
        raise InputError(
            f"{path} is not the record that `conv-assets demo` keeps there. Move it away."
        ) from None


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a local file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
