"""Opens a data folder whose `settings.toml` is faulty, so that a typo does not hold up a withdrawal."""

import re
import tomllib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.data_folder import data_folder
from conv_assets.project.settings import Settings
from conv_assets.publishing.history import History

_HEADER = re.compile(r"\s*\[+\s*(\w+)")


def _sections(text: str) -> dict[str, Any]:
    """Parse each top-level table by itself. One that is not valid has the value None."""
    lines_by_section, name = defaultdict(list), ""
    for line in text.splitlines():
        if header := _HEADER.match(line):
            name = header[1]
        lines_by_section[name].append(line)
    sections: dict[str, Any] = dict.fromkeys(lines_by_section.keys() & Settings.model_fields.keys())
    for name in sections:
        with suppress(tomllib.TOMLDecodeError, ValidationError):
            table = tomllib.loads("\n".join(lines_by_section[name]))
            Settings.model_validate(table)
            sections[name] = table[name]
    return sections


def _salvage(data: Path) -> Project | None:
    """Open the folder with the sound tables of its settings, and for the others those of the run in service."""
    sections = _sections((data / "settings.toml").read_text(encoding="utf-8-sig", errors="replace"))
    if sections.get("storage", {}) is None:
        return None
    sound = {name: table for name, table in sections.items() if table is not None}
    served = History.read(Project.open(data, Settings.model_validate(sound))).in_service
    if served is None:
        return None
    recorded = Settings.model_validate(served.facts["settings"]).model_dump(
        exclude_defaults=True, exclude={"storage"}
    )
    return Project.open(data, Settings.model_validate(recorded | sound))


def open_despite_settings(data: str | Path | None) -> tuple[Project, InputError | None]:
    """Open a data folder, and return it with the fault of its settings if they have one.

    The caller withdraws whom it can, and then raises that fault. It is raised here if the run in service cannot be
    found without mending it.
    """
    try:
        return Project.open(data), None
    except InputError as fault:
        with suppress(InputError, OSError, ValidationError):
            if project := _salvage(data_folder(data)):
                return project, fault
        raise
