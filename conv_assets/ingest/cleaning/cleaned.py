"""Caches each cleaned input as an artifact of its own, so that later runs need not read the input again.

Its rows are in one or more Parquet files, called segments. A busy week of a log has a segment to itself, which
the week's slice can often copy unchanged.

Once a log's slices hold a large file's rows, those are evicted, and the artifact keeps only its facts and
linkable ids. They are enough to tell that a slice is unchanged. If the slice must be rewritten, as for a late
row, the file is read again.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import duckdb

from conv_assets.ingest.cleaning.reading import FileReading
from conv_assets.ingest.cleaning.screening import ErasureFilter, ScreenedFileFacts, linkable_ids
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.logs.segments import SegmentWriter
from conv_assets.ingest.sql_pieces import map_with_sql
from conv_assets.people.erasures import Erasures
from conv_assets.people.links import LINKABLE_SCHEMA
from conv_assets.project import Scope, tables
from conv_assets.project.basics.code import code_version
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.tables.facts import FileFacts

WORTH_FREEING_BYTES = 100_000


def cleaned_name(file: Input) -> str:
    """Return the name of an input's artifact. Changed input gets a new name, so a failed run overwrites nothing."""
    key = fingerprint([code_version(__name__), file.name, file.stamp, file.feed.model_dump()])
    return f"{file.feed.table}_files/{key}"


def clean_files(scope: Scope, files: Sequence[Input]) -> list[Artifact]:
    """Return the artifact of each input, cleaning those that are not cached. Their rows may have been evicted."""
    cached = [scope.store.find(cleaned_name(file)) for file in files]
    new = [file for file, stored in zip(files, cached, strict=True) if stored is None]
    built = iter(map_with_sql(scope, _clean_file, new, "Reading input files"))
    return [stored or next(built) for stored in cached]


def _is_evicted(cleaned: Artifact) -> bool:
    return FileFacts.of(cleaned).rows > 0 and cleaned.sizes.keys() <= {tables.LINKABLE_IDS}


def with_rows(scope: Scope, files: Sequence[Input]) -> list[Artifact]:
    """Return the artifacts of inputs that are cached, first reading again those whose rows were evicted."""
    stored = [scope.store.get(cleaned_name(file)) for file in files]
    evicted = [file for file, cleaned in zip(files, stored, strict=True) if _is_evicted(cleaned)]
    map_with_sql(scope, _clean_file, evicted, "Reading input files again")
    return [scope.store.get(artifact.name) for artifact in stored]


def evict_cached_rows(scope: Scope, files: Sequence[Input], before: int) -> None:
    """Delete the cached rows of large files whose last week begins before the day number `before`.

    Database extracts are kept, because a query may not return the same rows again. So are files with orders,
    because every new export is compared with them.
    """
    for cleaned in (scope.store.get(cleaned_name(file)) for file in files if not file.feed.database):
        facts = FileFacts.of(cleaned)
        if facts.order_rows:  # every new export is compared with these
            continue
        if sum(cleaned.sizes.values()) > WORTH_FREEING_BYTES and facts.weeks and max(facts.weeks) < before:
            scope.store.build(cleaned.name, partial(_without_rows, cleaned), params="only facts")


def _without_rows(cleaned: Artifact, folder: Folder) -> ScreenedFileFacts:
    if tables.LINKABLE_IDS in cleaned.sizes:
        folder.write_bytes(tables.LINKABLE_IDS, cleaned.folder.read_bytes(tables.LINKABLE_IDS))
    return ScreenedFileFacts.of(cleaned)


def _clean_file(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> Artifact:
    def write(folder: Folder) -> ScreenedFileFacts:
        reading = FileReading(file)
        erased = ErasureFilter(Erasures.read(scope))
        linkable = []
        with ExitStack() as stack:
            segments = SegmentWriter(folder, stack, str(file.feed.table))
            for rows in filter(len, map(erased.apply, reading.rows(sql))):
                segments.write(rows)
                if file.feed.is_log:
                    linkable.append(linkable_ids(rows))
            facts = reading.facts().but(**segments.facts())
        if any(map(len, linkable)):
            folder.write_batches(tables.LINKABLE_IDS, LINKABLE_SCHEMA, linkable)
        return erased.amend(facts).but(size=file.size, reading=fingerprint(file.feed.model_dump()))

    return scope.store.build(cleaned_name(file), write)
