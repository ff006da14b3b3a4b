"""Lists the files under `input/`, matches them to names and patterns, and recognises those that hold no data."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from conv_assets.ingest.columns import squashed
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Folder

_STAMP = ("size", "mtime", "created", "ETag", "etag", "LastModified", "last_modified", "generation")


_FORMATS = {
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "json"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **{"txt": "csv", "avro": "avro", "xlsx": "xlsx"},
}


@dataclass(frozen=True)
class Stamp:
    """Identifies one version of a file without reading it."""

    digest: str
    """A digest of the file's metadata, such as its size and modification time."""
    size: int
    """In bytes."""


@dataclass(frozen=True)
class Reason:
    """Why a file is not read. With `may_lose_rows`, the file may hold data, so `check` warns of it."""

    text: str
    may_lose_rows: bool = False


NO_TABLE = Reason("belongs to no table", may_lose_rows=True)
SUPERSEDED = Reason("superseded by a later delivery")
PART_OF_TABLE = Reason("read through its Delta or Iceberg table")
_UNFINISHED = Reason("unfinished, or a backup", may_lose_rows=True)
_SYSTEM = Reason("a system file, or a note of the exporting program")
_PASSED_OVER = {
    r"(^|/)(\._|~\$|\.~lock|__MACOSX/|_spark_metadata/|(thumbs\.db|desktop\.ini|_SUCCESS[^/]*)$)": _SYSTEM,
    r"(^|/)_[^./=]*$|(\.(crc|done|metadata)|\$folder\$|manifest(\.json)?|[\da-f]{12}-manifest\.csv)$": _SYSTEM,
    r"_feed-\d+-\d{10}-\d{14}\.json(-\w+)?$": _SYSTEM,
    r"(^|/)\.[^/]*(/|\.(csv|tsv|jsonl?|parquet|avro|xlsx|gz)$)": Reason("hidden", may_lose_rows=True),
    r"(^|/)\.": _SYSTEM,
    r"(^|/)readme(\.\w+|[^/]*\.txt)?$|\.(md|html?)$": Reason("a document or a saved page"),
    r"(^|/)_temporary/|(\.(bak|tmp|part|partial|crdownload|_COPYING_)|~)$": _UNFINISHED,
}


def suffix(name: str) -> str | None:
    """Return the format that a file's name states, ignoring compression ("csv" for `a.tsv.gz`), or None."""
    return _FORMATS.get(re.sub(r"\.(gz|gzip|bz2|xz|zstd?|zip)$", "", name.lower()).rpartition(".")[2])


def why_not_data(name: str) -> Reason | None:
    """Return why a file's name shows that it is no data, or None. Any other file is read, or stops the run."""
    return next((reason for rule, reason in _PASSED_OVER.items() if re.search(rule, name, re.I)), None)


def names_table(entry: str, table: str) -> bool:
    """Tell whether a file or folder directly in `input/` is named for this table."""
    stem = squashed(entry.partition(".")[0])
    if table == "opt_outs":
        return "optout" in stem and not entry.endswith(".html")
    return stem == squashed(table)


def table_root(name: str) -> str | None:
    """Return the folder of the Delta or Iceberg table whose log or metadata this file is, or None."""
    match = re.fullmatch(r"(.+?)/(_delta_log/.*|metadata/[^/]*\.metadata\.json)", name)
    return match[1] if match else None


def is_page_file(name: str) -> bool:
    """Tell whether a file in the creatives' folder is a saved page, or one of its images or scripts."""
    return (
        "/" in name
        and names_table(name.partition("/")[0], "creatives")
        and (not suffix(name) or "_files/" in name)
    )


def is_read_elsewhere(name: str) -> bool:
    """Tell whether a file is a saved page, one of its assets, or the taxonomy. Other stages read those."""
    page = r"(?i)\.html?(\.gz)?$|\.(png|jpe?g|gif|webp|svg|ico|css|js|woff2?)$|^[^/]*taxonomy[^/]*$"
    return is_page_file(name) or bool(re.search(page, name))


def may_be_table(name: str) -> bool:
    """Tell whether a file may hold the rows of a table, judging by its name."""
    return not why_not_data(name) and not is_read_elsewhere(name)


def matching(folder: Folder, pattern: str) -> tuple[dict[str, Stamp], dict[str, Stamp]]:
    """Find the files that a source's `files` pattern names.

    Only `*` is special in the pattern, so that `exports [EU]` is a plain name.

    Returns:
        The matching files, and all files under the same top-level entries of the folder. Both are by relative
        name.
    """
    pattern = pattern.removeprefix("./").rstrip("/").replace("**/", "*")
    top = _wildcards(re.sub(r"\*.*", "*", pattern.partition("/")[0]))
    nearby = walk(folder, lambda entry: bool(re.fullmatch(top, entry)))
    whole = re.compile(f"{_wildcards(pattern)}(/.*)?")
    return {name: stamp for name, stamp in nearby.items() if whole.fullmatch(name)}, nearby


def _wildcards(pattern: str) -> str:
    return ".*".join(map(re.escape, pattern.split("*")))


def walk(folder: Folder, wanted: Callable[[str], bool] = lambda entry: True) -> dict[str, Stamp]:
    """Return every file at or below the `wanted` top-level entries of a folder, by relative name.

    Links are followed. A hidden folder is not entered, and is listed once with a trailing slash.
    """
    folder.fs.invalidate_cache()
    return dict(_walk(folder, filter(wanted, folder.children())))


def _walk(folder: Folder, entries: Iterable[str]) -> Iterator[tuple[str, Stamp]]:
    for entry in entries:
        hidden = entry.rpartition("/")[2].startswith(".")
        try:
            info = folder.fs.info(f"{folder.path}/{entry}")
            if info["type"] != "directory":
                yield entry, Stamp(fingerprint([info.get(key) for key in _STAMP]), info["size"])
            elif hidden:
                yield f"{entry}/", Stamp("", 0)
            else:
                yield from _walk(folder, [f"{entry}/{child}" for child in (folder / entry).children()])
        except OSError as error:
            if not hidden:  # such as an editor's lock, which is a link to nothing
                raise InputError(f"{folder.url(entry)} cannot be read: {error.strerror or error}.") from None
