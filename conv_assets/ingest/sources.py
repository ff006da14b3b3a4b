"""Which files under `input/` fill which table, and how each is to be read."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import unquote

from conv_assets.errors import InputError
from conv_assets.ingest.columns import Feed, plain_name, squashed
from conv_assets.ingest.formats import InputFile, suffix
from conv_assets.keys import fingerprint
from conv_assets.project import Project
from conv_assets.settings.ingest import Reading, Source
from conv_assets.tables import SCHEMAS

_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX|_SUCCESS|readme[^/]*$|thumbs\.db$|desktop\.ini$)", re.I)
_NOT_DATA = re.compile(r"(^|/)_|(\.(md|html?|crc|bak|tmp|part|partial|crdownload|done)|~)$|_files/", re.I)
_STAMP = ("size", "mtime", "created", "ETag", "etag", "LastModified", "last_modified")


Stamp = tuple[str, int]
"""A digest of what the file system says of a file, and its size."""


@dataclass(frozen=True)
class Listing:
    files: list[InputFile]
    superseded: list[str]
    """Files that a later delivery replaces."""


def own_feed(project: Project, table: str) -> Feed:
    """How files in our schema are read."""
    reading = project.settings.ingest.model_dump(include=set(Reading.model_fields))
    return Feed.model_validate(reading | {"files": table, "table": table})


def list_table(project: Project, table: str) -> Listing:
    found: list[InputFile] = []
    superseded: set[str] = set()
    claimed: set[str] = set()
    for source in project.settings.ingest.sources:
        every = _feeds(project, source)
        feeds = [feed for feed in every if feed.table == table]
        stamps = source_files(project, source)
        if feeds and not stamps:
            raise InputError(f"ingest.sources: no file in {project.input.url()} matches {source.files!r}.")
        # A source for another table never takes a file away from the opt-outs.
        if feeds or table != "opt_outs":
            is_folder = not source.files.startswith("*")
            claimed |= {n for n in stamps if is_folder or any(re.search(feed.names, n) for feed in every)}
        for feed in feeds:
            names = [name for name in stamps if re.search(feed.names, name)]
            old = _superseded(names, feed.versions)
            superseded |= old
            found += [_file(project, name, stamps[name], feed) for name in names if name not in old]
    feed = own_feed(project, table)
    for name, stamp in _walk(project, [top for top in _entries(project) if _names_table(top, table)]):
        # The creatives' folder may also hold saved pages and their images.
        if (
            name not in claimed
            and _is_data(name, table)
            and (suffix(name) or not name.startswith("creatives/"))
        ):
            found.append(_file(project, name, stamp, feed))
    return Listing(sorted(found, key=lambda file: file.name), sorted(superseded))


def source_files(project: Project, source: Source) -> dict[str, Stamp]:
    """The stamp of each file that the source's pattern, file name or folder name matches."""
    pattern = source.files.removeprefix("./").rstrip("/").replace("**/", "*")
    first = pattern.partition("/")[0]
    tops = [top for top in _entries(project) if top == first or fnmatchcase(top, re.sub(r"\*.*", "*", first))]
    return {
        name: stamp
        for name, stamp in _walk(project, tops)
        if (name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*"))
        and _is_data(name, source.table)
    }


def input_signature(project: Project) -> str:
    """A digest that changes when a table's files or the ingest settings do. No file is opened."""
    settings = project.settings.ingest
    tops = [top for top in _entries(project) if any(_names_table(top, table) for table in SCHEMAS)]
    sources = [source_files(project, source) for source in settings.sources]
    return fingerprint([settings.model_dump(), dict(_walk(project, tops)), sources])


def unread_files(project: Project) -> list[str]:
    """Files that look like tables and belong to none, such as `activity_2025.csv`."""
    tops = [top for top in _entries(project) if not any(_names_table(top, table) for table in SCHEMAS)]
    claimed = {name for source in project.settings.ingest.sources for name in source_files(project, source)}
    names = [name for name, _ in _walk(project, tops) if suffix(name) and _is_data(name, None)]
    claimed.add(project.settings.features.taxonomy or "")
    return sorted(name for name in names if name not in claimed and "taxonomy" not in name.lower())


def _entries(project: Project) -> list[str]:
    project.input.fs.invalidate_cache()
    return project.input.children()


def _names_table(entry: str, table: str) -> bool:
    stem = squashed(entry.partition(".")[0])
    return (
        "optout" in stem and not entry.endswith(".html") if table == "opt_outs" else stem == squashed(table)
    )


def _is_data(name: str, table: str | None) -> bool:
    return not _HIDDEN.search(name) and (
        not _NOT_DATA.search(name) or (table == "opt_outs" and bool(suffix(name)))
    )


def _walk(project: Project, entries: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
    """The name and stamp of every file at or below these entries of `input/`, through links."""
    fs, root = project.input.fs, project.input.path
    for entry in entries:
        try:
            info = fs.info(f"{root}/{entry}")
            if info["type"] == "directory":
                below = [
                    f"{entry}/{child}" for child in (project.input / entry).children() if child[0] != "."
                ]
                yield from _walk(project, below)
            else:
                yield entry, (fingerprint([info.get(key) for key in _STAMP]), info["size"])
        except OSError as error:
            raise InputError(
                f"{project.input.url(entry)} cannot be read: {error.strerror or error}."
            ) from None


def _file(project: Project, name: str, stamp: Stamp, feed: Feed) -> InputFile:
    """A folder such as `campaign_id=7` gives its files that column."""
    folders = [folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder]
    cells = {
        plain_name(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in folders
    }
    if cells := {key: value for key, value in cells.items() if key in feed.schema.names}:
        feed = feed.model_copy(update={"constants": cells | feed.constants})
    return InputFile(project.input, name, feed, *stamp)


def _superseded(names: list[str], pattern: str | None) -> set[str]:
    matches = {name: match for name in names if pattern and (match := re.search(pattern, name))}
    latest = dict(sorted((match["slot"], match["version"] or "") for match in matches.values()))
    return {name for name, match in matches.items() if (match["version"] or "") < latest[match["slot"]]}


@cache
def _presets() -> dict[str, Any]:
    return tomllib.loads(files("conv_assets.ingest").joinpath("presets.toml").read_text(encoding="utf-8"))


def _feeds(project: Project, source: Source) -> list[Feed]:
    given = source.model_dump(exclude_defaults=True) | source.model_dump(exclude_unset=True)
    if not source.preset:
        return [_layered(own_feed(project, str(source.table)).model_dump(), given)]
    preset = dict(_presets()[source.preset])
    layers, ids = (
        preset.pop("feeds"),
        project.settings.ingest.model_dump(include={"placeholder_ids", "real_ids"}),
    )
    wanted = source.tables or ([source.table] if source.table else preset["tables"])
    feeds = []
    for layer in (layer for layer in layers if layer["table"] in wanted):
        if column := layer.get("conversions_in"):
            if not source.conversions:
                raise InputError(
                    f"ingest.sources, {source.files!r}: say which values of {layer['columns'][column]} "
                    'are conversions, as in conversions = ["..."].'
                )
            layer = layer | {"only": {column: source.conversions}}
        feeds.append(_layered(ids, preset, layer, given))
    return feeds


def _layered(*layers: dict[str, Any]) -> Feed:
    """Later layers win; mappings are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = merged.get(key, {}) | value if isinstance(value, dict) else value
    return Feed.model_validate(merged)
