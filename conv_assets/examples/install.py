"""Putting an example into a data folder, without ever replacing anything of the user's.

`example.json` lists what examples wrote: the label, each file's digest and the lines added to the settings.
While one example replaces another it lists both, so whatever a kill leaves behind is still known.
"""

import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from conv_assets.project.basics.errors import InputError
from conv_assets.project.example import MARKER, RECORDS, InstalledExample, file_digest, read_marker

_STAGING = ".example-staging"
_REMEDY = "Nothing was changed. Give the example a folder of its own with `--data`."


def install(data: Path, label: str, write: Callable[[Path], None], settings: str = "") -> None:
    """Make an example the input of a data folder, in place of any earlier example.

    Args:
        data: The data folder, which need not exist.
        label: The example's description and credit.
        write: Writes the input files into the empty folder that it is given.
        settings: Lines that the example needs in `settings.toml`.

    Raises:
        InputError: The folder holds input or conflicting settings of the user's, or cannot be written.
    """
    if settings:
        settings = f"\n# Added by `conv-assets demo` for this example.\n{settings}"
    try:
        _check(data, settings)
        data.mkdir(parents=True, exist_ok=True)
        with FileLock(data / ".example.lock"):
            staging = data / _STAGING
            shutil.rmtree(staging, ignore_errors=True)
            (staging / "input").mkdir(parents=True)
            try:
                write(staging / "input")
                _swap(
                    data, InstalledExample(label=label, settings=settings, files=_digests(staging / "input"))
                )
            finally:
                shutil.rmtree(staging)
    except OSError as error:
        raise InputError(f"The example cannot be written to {data}: {error}") from None


def _swap(data: Path, record: InstalledExample) -> None:
    """Move the staged input and the settings into place. The marker lists the old and the new files meanwhile."""
    # Writing took time, in which the user may have added something.
    settings = _check(data, record.settings)
    _replace(data, MARKER, RECORDS.dump_json([record, *read_marker(data)], indent=1))
    if (data / "input").exists():
        (data / "input").rename(data / _STAGING / "previous")
    if settings == b"":
        (data / "settings.toml").unlink()
    elif settings is not None:
        _replace(data, "settings.toml", settings)
    (data / _STAGING / "input").rename(data / "input")
    _replace(data, MARKER, RECORDS.dump_json([record], indent=1))


def _check(data: Path, settings: str) -> bytes | None:
    """Refuse a folder with the user's own input, and return the result of `_new_settings` for it."""
    records = read_marker(data)
    folder = data / "input"
    if folder.is_symlink() or folder.is_file():
        raise InputError(f"{folder} is a link or file that no example wrote. {_REMEDY}")
    for path in _files(folder):
        known = {record.files.get(path.relative_to(folder).as_posix()) for record in records} - {None}
        if not known or path.is_symlink():
            raise InputError(f"{path} was not written by an example. {_REMEDY}")
        if file_digest(path) not in known:
            raise InputError(f"{path} has been edited since the example wrote it. {_REMEDY}")
    return _new_settings(data / "settings.toml", settings, {record.settings for record in records} - {""})


def _new_settings(path: Path, wanted_lines: str, added_lines: set[str]) -> bytes | None:
    """Return the new content of `settings.toml`: empty to delete the file, or None to leave it as it is.

    An example's lines go into, and come out of, a file that sets nothing else. Its comments stay. `added_lines` are
    those that earlier examples put there.
    """
    if not wanted_lines and not added_lines:
        return None
    current = users_text = path.read_bytes() if path.exists() else b""
    for lines in added_lines:
        users_text = users_text.replace(lines.encode(), b"")
    values = _values(path, current)
    needed = _values(path, wanted_lines.encode())
    if not path.is_symlink() and _sets_nothing(users_text, wanted_lines):
        new = users_text + wanted_lines.encode()
        return None if new == current else new
    if missing := [f"{key} = {value}" for key, value in needed.items() if values.get(key) != value]:
        raise InputError(
            f"{path} holds your own settings, and this example needs {', '.join(missing)}. {_REMEDY}"
        )
    stale = {
        key
        for lines in added_lines
        for key, value in _values(path, lines.encode()).items()
        if values.get(key) == value
    }
    if stale := stale - set(needed):
        raise InputError(
            f"{path} has been edited, and still sets {', '.join(sorted(stale))} for the previous "
            f"example. {_REMEDY}"
        )
    return None


def _sets_nothing(toml: bytes, wanted: str) -> bool:
    """Tell whether the text has only comments, and empty tables other than those that `wanted` opens."""
    lines = (line.partition("#")[0].strip() for line in toml.decode("utf-8-sig").splitlines())
    return all(not line or (line.startswith("[") and line not in wanted) for line in lines)


def _values(path: Path, toml: bytes) -> dict[str, object]:
    """Parse TOML into its values by `table.key`. `path` is for the error message."""
    try:
        tables = tomllib.loads(toml.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    sections = {name: table for name, table in tables.items() if isinstance(table, dict)}
    return {f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()}


def _replace(data: Path, name: str, content: bytes) -> None:
    """Write a file of the data folder atomically."""
    draft = data / _STAGING / name
    draft.write_bytes(content)
    draft.replace(data / name)


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _digests(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in _files(folder)}
