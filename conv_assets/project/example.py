"""Whether a data folder's input is an example, by the record that `conv-assets demo` keeps in `example.json`."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from conv_assets.basics.errors import InputError

MARKER = "example.json"


class Written(BaseModel):
    """What one example put in the folder: the lines added to the settings, and each input file's digest."""

    label: str
    settings: str
    files: dict[str, str]


RECORDS = TypeAdapter(list[Written])


def example_label(data: Path) -> str | None:
    """The description and credit of the example whose events are in `data`, or None for the user's own."""
    for record in read_marker(data):
        for name, digest in record.files.items():
            path = data / "input" / name
            if name.startswith(("activity", "ad_events")) and path.is_file() and file_digest(path) == digest:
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
