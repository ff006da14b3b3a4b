"""Decides which inputs fill each table, and why every other file under `input/` is not read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from conv_assets.ingest import files
from conv_assets.ingest.cleaning.cleaned import cleaned_name
from conv_assets.ingest.connectors import CONNECTORS, Offer
from conv_assets.ingest.feeds import default_feed, feeds_of
from conv_assets.ingest.files import Reason
from conv_assets.ingest.formats.batches import Input
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.tables import SCHEMAS


@dataclass(frozen=True)
class TableInputs:
    """The inputs of one table, sorted by name, and the reason for each of its files that is skipped."""

    files: list[Input]
    passed_over: dict[str, Reason]


def list_table(scope: Scope, table: str, databases: bool = True) -> TableInputs:
    """List the inputs of a table without opening any file.

    A database source is queried for what it holds. With `databases=False` such sources are left out.
    """
    offers = [offer for offer in _offers(scope, table) if databases or not offer.feed.database]
    for offer in offers:
        offer.is_cached = lambda source: scope.store.find(cleaned_name(source)) is not None
        for take in CONNECTORS:
            take(offer)
    inputs = sorted((file for offer in offers for file in offer.inputs), key=lambda file: file.name)
    return TableInputs(inputs, _strongest([offer.passed_over for offer in offers]))


def _offers(scope: Scope, table: str) -> Iterator[Offer]:
    """Yield each feed of the table with its files: first the settings' sources, then the files named for the table."""
    settings = scope.settings.ingest
    claimed: set[str] = set()
    for source in settings.sources:
        all_feeds = feeds_of(settings, source)
        feeds = [feed for feed in all_feeds if feed.table == table]
        stamps, nearby = files.matching(scope.input, source.files) if source.files else ({}, {})
        if feeds and source.files and all(map(files.why_not_data, stamps)):
            raise InputError(f"ingest.sources: no file in {scope.input.url()} matches {source.files!r}.")
        # A source for another table never takes a file away from the opt-outs.
        if feeds or table != "opt_outs":
            is_folder = not source.files.startswith("*")
            claimed |= {
                file_name
                for file_name in stamps
                if is_folder or any(re.search(feed.names, file_name) for feed in all_feeds)
            }
        yield from (Offer(scope.input, feed, dict(stamps), nearby) for feed in feeds)
    named = files.walk(scope.input, lambda entry: files.names_table(entry, table))
    # A source that takes some files of a Delta or Iceberg table takes the table.
    roots = {root for name in named if (root := files.table_root(name))}
    taken = tuple(f"{root}/" for root in roots if any(name.startswith(f"{root}/") for name in claimed))
    unclaimed = {
        name: stamp
        for name, stamp in named.items()
        if name not in claimed and not name.startswith(taken) and not files.is_page_file(name)
    }
    yield Offer(scope.input, default_feed(settings, table), unclaimed, named)


def _strongest(reasons: list[dict[str, Reason]]) -> dict[str, Reason]:
    """Merge the reasons that several feeds give for skipping files. A reason that may lose rows wins."""
    pairs = [pair for of_feed in reasons for pair in of_feed.items()]
    return dict(sorted(pairs, key=lambda pair: (pair[1].may_lose_rows, pair[1] == files.SUPERSEDED)))


def passed_over(scope: Scope) -> dict[str, Reason]:
    """Return every file under `input/` that no table reads, with the reason.

    Saved pages and the taxonomy are left out, because they are read elsewhere.
    """
    listings = [list_table(scope, table, databases=False) for table in SCHEMAS]
    reasons = _strongest([listing.passed_over for listing in listings])
    read = {file.name for listing in listings for file in listing.files} | {scope.settings.features.taxonomy}
    read |= {name for name, reason in reasons.items() if reason == files.PART_OF_TABLE}
    return {
        name: reasons.get(name) or files.why_not_data(name) or files.NO_TABLE
        for name in files.walk(scope.input)
        if name not in read and (name in reasons or not files.is_read_elsewhere(name))
    }


def input_signature(scope: Scope) -> str:
    """Return a digest that changes when a table's files or the ingest settings do. No file is opened."""
    settings = scope.settings.ingest
    named = files.walk(scope.input, lambda entry: any(files.names_table(entry, table) for table in SCHEMAS))
    sources = [files.matching(scope.input, source.files)[1] for source in settings.sources if source.files]
    return fingerprint([settings.model_dump(), named, sources])
