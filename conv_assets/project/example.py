"""Whether a data folder's input is an example, by the record that `conv-assets demo` keeps in `example.json`."""

import hashlib
from functools import lru_cache
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from conv_assets.project.basics.errors import InputError

MARKER = "example.json"


class Written(BaseModel):
    """What one example put in the folder: the lines added to the settings, and each input file's digest."""

    label: str
    settings: str
    files: dict[str, str]


RECORDS = TypeAdapter(list[Written])


@lru_cache(maxsize=1024)
def _has_digest(path: Path, digest: str, stamp: tuple[int, ...]) -> bool:
    """`stamp` only keys the cache."""
    return file_digest(path) == digest


def _is_as_written(path: Path, digest: str) -> bool:
    """Each use of a ledger asks, so a file is read again only once it has been touched."""
    if not path.is_file():
        return False
    found = path.stat()
    return _has_digest(path, digest, (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def example_label(data: Path) -> str | None:
    """The description and credit of the example whose events are in `data`, or None for the user's own."""
    for record in read_marker(data):
        for name, digest in record.files.items():
            path = data / "input" / name
            if name.startswith(("activity", "ad_events")) and _is_as_written(path, digest):
                return record.label
    return None


def read_marker(data: Path) -> list[Written]:
    path = data / MARKER
    try:
        return RECORDS.validate_json(path.read_bytes()) if path.exists() else []
    except ValidationError:
        raise InputError(
            f"{path} is not the record that `conv-assets demo` keeps there. Move it away."
        ) from None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
