"""What fills each table, and what becomes of every other file under `input/`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import unquote

from conv_assets.errors import InputError
from conv_assets.ingest import files
from conv_assets.ingest.columns import Feed, plain_name
from conv_assets.ingest.feeds import feeds_of, own_feed
from conv_assets.ingest.files import Reason, Stamp
from conv_assets.ingest.formats import InputFile
from conv_assets.keys import fingerprint
from conv_assets.project import Project
from conv_assets.tables import SCHEMAS


@dataclass
class Listing:
    files: list[InputFile] = field(default_factory=list)
    passed_over: dict[str, Reason] = field(default_factory=dict)


def list_table(project: Project, table: str) -> Listing:
    listing = Listing()
    for feed, stamps in _offers(project, table):
        _take_files(project, feed, stamps, listing)
    listing.files.sort(key=lambda file: file.name)
    return listing


def _offers(project: Project, table: str) -> Iterator[tuple[Feed, dict[str, Stamp]]]:
    """Each feed of the table with its files: the sources', and then those that are named for the table."""
    settings, claimed = project.settings.ingest, set[str]()
    for source in settings.sources:
        every = feeds_of(settings, source)
        feeds = [feed for feed in every if feed.table == table]
        stamps, _ = files.matching(project.input, source.files)
        if feeds and all(map(files.why_not_data, stamps)):
            raise InputError(f"ingest.sources: no file in {project.input.url()} matches {source.files!r}.")
        # A source for another table never takes a file away from the opt-outs.
        if feeds or table != "opt_outs":
            is_folder = not source.files.startswith("*")
            claimed |= {n for n in stamps if is_folder or any(re.search(feed.names, n) for feed in every)}
        yield from ((feed, stamps) for feed in feeds)
    named = files.walk(project.input, lambda entry: files.names_table(entry, table))
    own = {
        name: stamp for name, stamp in named.items() if name not in claimed and not files.is_page_part(name)
    }
    yield own_feed(settings, table), own


def _take_files(project: Project, feed: Feed, stamps: dict[str, Stamp], listing: Listing) -> None:
    names = []
    for name in stamps:
        if reason := files.why_not_data(name):
            listing.passed_over[name] = reason
        elif feed.unused and re.search(feed.unused, name) and not re.search(feed.names, name):
            listing.passed_over.setdefault(name, Reason(f"not needed from the {feed.preset} feed"))
        elif re.search(feed.names, name):
            names.append(name)
    old = _superseded(names, feed.versions)
    listing.passed_over |= dict.fromkeys(old, files.SUPERSEDED)
    listing.files += [_file(project, name, stamps[name], feed) for name in names if name not in old]


def passed_over(project: Project) -> dict[str, Reason]:
    """Every file under `input/` that no table reads, and why. Saved pages and the taxonomy are read elsewhere."""
    listings = [list_table(project, table) for table in SCHEMAS]
    read = {file.name for listing in listings for file in listing.files} | {
        project.settings.features.taxonomy
    }
    # Where one table has no use for a file and another has a reason of its own, the latter says more.
    given = [pair for listing in listings for pair in listing.passed_over.items()]
    reasons = dict(sorted(given, key=lambda pair: (pair[1].may_lose_rows, pair[1] == files.SUPERSEDED)))
    return {
        name: reasons.get(name) or files.why_not_data(name) or files.NO_TABLE
        for name in files.walk(project.input, lambda _: True)
        if name not in read and (name in reasons or not _is_read_elsewhere(name))
    }


def _is_read_elsewhere(name: str) -> bool:
    page = r"(?i)\.html?(\.gz)?$|\.(png|jpe?g|gif|webp|svg|ico|css|js|woff2?)$|^[^/]*taxonomy[^/]*$"
    return files.is_page_part(name) or bool(re.search(page, name))


def input_signature(project: Project) -> str:
    """A digest that changes when a table's files or the ingest settings do. No file is opened."""
    settings = project.settings.ingest
    named = files.walk(project.input, lambda entry: any(files.names_table(entry, table) for table in SCHEMAS))
    sources = [files.matching(project.input, source.files)[0] for source in settings.sources]
    return fingerprint([settings.model_dump(), named, sources])


def _file(project: Project, name: str, stamp: Stamp, feed: Feed) -> InputFile:
    """A folder such as `campaign_id=7` gives its files that column."""
    folders = [folder.partition("=") for folder in name.split("/")[:-1] if "=" in folder]
    cells = {
        plain_name(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, _, value in folders
    }
    if cells := {key: value for key, value in cells.items() if key in feed.schema.names}:
        feed = feed.model_copy(update={"constants": cells | feed.constants})
    return InputFile(project.input, name, feed, stamp.digest, stamp.size)


def _superseded(names: list[str], pattern: str | None) -> set[str]:
    matches = {name: match for name in names if pattern and (match := re.search(pattern, name))}
    latest = dict(sorted((match["slot"], match["version"] or "") for match in matches.values()))
    return {name for name, match in matches.items() if (match["version"] or "") < latest[match["slot"]]}
