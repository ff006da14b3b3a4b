"""Each input file, cleaned, is an artifact of its own, so that later runs need not read it again.

Its rows are in one or more Parquet files, its segments. A busy week of a log has a segment to itself, which the
week's slice can often take over as it is.

Once a log's slices hold a large file's rows, the cleaned file keeps only its facts. They are enough to tell that a
slice is unchanged. If the slice must be written anew, as for a late row, the file is read again.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import duckdb

from conv_assets.basics.code import code_version
from conv_assets.basics.keys import fingerprint
from conv_assets.ingest.batches import Input
from conv_assets.ingest.reading import FileReading
from conv_assets.ingest.segments import Segments
from conv_assets.ingest.sql_pieces import map_with_sql
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder
from conv_assets.tables.facts import FileFacts

WORTH_FREEING_BYTES = 100_000


def cleaned_name(file: Input) -> str:
    """Changed input gets a new name, so that a run that fails overwrites nothing."""
    key = fingerprint([code_version(__name__), file.name, file.stamp, file.feed.model_dump()])
    return f"{file.feed.table}_files/{key}"


def clean_files(scope: Scope, files: Sequence[Input]) -> list[Artifact]:
    found = [scope.store.find(cleaned_name(file)) for file in files]
    new = [file for file, stored in zip(files, found, strict=True) if stored is None]
    built = iter(map_with_sql(scope, _clean_file, new, "Reading input files"))
    return [stored or next(built) for stored in found]


def with_rows(scope: Scope, files: Sequence[Input]) -> list[Artifact]:
    """The cleaned files, of which those that have let go of their rows are read again."""
    stored = [scope.store.get(cleaned_name(file)) for file in files]
    bare = [
        file for file, each in zip(files, stored, strict=True) if not each.sizes and FileFacts.of(each).rows
    ]
    map_with_sql(scope, _clean_file, bare, "Reading input files again")
    return [scope.store.get(each.name) for each in stored]


def let_go_of_rows(scope: Scope, files: Sequence[Input], before: int) -> None:
    """Of the files whose last week begins before this day. A database may not give the same rows twice, so its stay."""
    for cleaned in (scope.store.get(cleaned_name(file)) for file in files if not file.feed.database):
        if sum(cleaned.sizes.values()) > WORTH_FREEING_BYTES and max(FileFacts.of(cleaned).weeks) < before:
            scope.store.build(cleaned.name, partial(_only_facts, FileFacts.of(cleaned)), params="only facts")


def _only_facts(facts: FileFacts, _: Folder) -> FileFacts:
    return facts


def _clean_file(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> Artifact:
    def write(folder: Folder) -> FileFacts:
        reading = FileReading(file)
        with ExitStack() as stack:
            segments = Segments(folder, stack, str(file.feed.table))
            for rows in reading.rows(sql):
                segments.write(rows)
            return reading.facts().but(**segments.facts())

    return scope.store.build(cleaned_name(file), write)
