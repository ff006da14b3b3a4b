"""Each input file, cleaned, is an artifact of its own, so that later runs need not read it again.

Once a log's slices hold a large file's rows, the cleaned file keeps only its facts. They are enough to tell that a
slice is unchanged. If the slice must be written anew, as for a late row, the file is read again.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.basics.code import code_version
from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import fingerprint
from conv_assets.basics.progress import tracked
from conv_assets.ingest.batches import Batch, Input, read_batches
from conv_assets.ingest.cells import OrderFiller, flat_cells
from conv_assets.ingest.clean import clean
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.consent import plainly_states_consent
from conv_assets.ingest.drops import BAD, SAMPLES_PER_REASON, Drops, explain, masked
from conv_assets.project import Scope
from conv_assets.store import Artifact, Folder
from conv_assets.tables.facts import DroppedRow, FileFacts, WeekOfFile

T = TypeVar("T")
R = TypeVar("R")

PIECE_BYTES, WORTH_FREEING_BYTES = 8_000_000, 100_000
_PARQUET = {"write_statistics": ["timestamp"], "dictionary_pagesize_limit": 1 << 15, "compression": "zstd"}
_GROUP_ROWS = 10_000
_NOTES = ["_hash", "_row", "_reason", "_value", "_blanked"]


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


class Sized(Protocol):
    @property
    def size(self) -> int:
        """Roughly, in bytes."""


S = TypeVar("S", bound=Sized)


def map_with_sql(
    scope: Scope,
    work: Callable[[Scope, duckdb.DuckDBPyConnection, S], R],
    items: Sequence[S],
    what: str,
) -> list[R]:
    """Small neighbours share a connection, since opening one costs more than they do."""
    pieces: list[list[S]] = []
    room = 0
    for item in items:
        room -= (size := max(item.size, PIECE_BYTES // 16))
        if room < 0:
            pieces.append([])
            room = PIECE_BYTES - size
        pieces[-1].append(item)
    done = scope.engine.map(partial(_run_piece, scope, work), pieces)
    return list(chain.from_iterable(tracked(done, len(pieces), what)))


def _run_piece(scope: Scope, work: Callable[..., R], items: Sequence[T]) -> list[R]:
    with scope.sql() as sql:
        return [work(scope, sql, item) for item in items]


def _clean_file(scope: Scope, sql: duckdb.DuckDBPyConnection, file: Input) -> Artifact:
    def write(folder: Folder) -> FileFacts:
        reading, writers = FileReading(file), dict[tuple[str, ...], pq.ParquetWriter]()
        with ExitStack() as stack:
            for rows in reading.rows(sql):
                shape = tuple(rows.column_names)
                if shape not in writers:
                    sink = stack.enter_context(folder.open(f"rows-{len(writers)}.parquet", "wb"))
                    writers[shape] = stack.enter_context(pq.ParquetWriter(sink, rows.schema, **_PARQUET))
                writers[shape].write_table(rows)
        return reading.facts()

    return scope.store.build(cleaned_name(file), write)


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class FileReading:
    """The rows kept from one file and, once they are all read, the facts about it."""

    def __init__(self, file: Input) -> None:
        self.file, self.drops = file, Drops()
        self.totals: Counter[str] = Counter()
        self.weeks: dict[int, Counter[str]] = {}
        self.campaigns: set[str] = set()
        self.found: dict[str, bool] = {}
        """Whether each of the user's nested paths has led to any value."""
        self.unread_consent: set[str] = set()
        self._orders = OrderFiller()

    def rows(self, sql: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
        """A log's tables are cut between weeks, so that a week can be read without most of the others."""
        for rows in _ahead(self.kept(sql)):
            if self.file.feed.is_log:
                yield from self._by_week(rows)
            else:
                self.totals["digest"] += _digest(rows)
                yield rows.drop_columns(_NOTES)
        faults = [reason for reason in BAD if reason in self.drops.counts]
        if faults and self.file.feed.table in ("opt_outs", "campaigns"):
            raise InputError(
                f"{explain(self.facts(), faults[0])} No row of {self.file.feed.table} may be lost."
            )

    def facts(self) -> FileFacts:
        return FileFacts(
            file=self.file.name,
            url=self.file.url,
            weeks={monday: WeekOfFile(**counts) for monday, counts in self.weeks.items()},
            campaigns=sorted(self.campaigns),
            paths_found=self.found,
            unread_consent=sorted(self.unread_consent),
        ).but(**self.totals, **self.drops.fields())

    def kept(self, sql: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
        for batch in _ahead(read_batches(self.file)):
            for reason, numbers in batch.skipped.items():
                self._drop(reason, len(numbers), [{"_row": n} for n in numbers[:SAMPLES_PER_REASON]])
            self.totals["read"] += sum(map(len, batch.skipped.values()))
            if not len(batch.rows):
                continue
            rows = self._clean(batch, sql)
            self.totals["read"] += len(rows)
            if rows["_reason"].null_count < len(rows):
                notes = rows.select(_NOTES)
                for reason in sorted(notes["_reason"].drop_null().unique().to_pylist()):
                    dropped = notes.filter(pc.field("_reason") == reason).sort_by("_row")
                    self._drop(reason, len(dropped), dropped[:SAMPLES_PER_REASON].to_pylist())
                rows = rows.filter(rows["_reason"].is_null())
            self.totals["rows"] += len(rows)
            if "campaign_id" in self.file.feed.schema.names:
                self.campaigns.update(rows["campaign_id"].drop_null().unique().to_pylist())
            if self.file.feed.table == "ad_events":
                self.totals["conversions"] += pc.sum(pc.equal(rows["event"], "conversion")).as_py() or 0
            self.totals["blanked_values"] += pc.sum(rows["_blanked"]).as_py() or 0
            if len(rows):
                yield rows

    def _clean(self, batch: Batch, sql: duckdb.DuckDBPyConnection) -> pa.Table:
        feed = self.file.feed
        layout = Layout(batch.cells.column_names, feed)
        self._orders.fill(batch, layout)
        cells = flat_cells(batch, layout, self.file)
        for spec, places in () if feed.preset else layout.by_spec.items():
            has_value = any(
                not path or cells.columns[i, path].null_count < len(cells.rows) for i, path in places
            )
            self.found[spec] = self.found.get(spec, False) or has_value
        if feed.table == "activity" or feed.preset or feed.only_mapped:
            used = {layout.header[i] for i in layout.used}
            self.unread_consent.update(filter(plainly_states_consent, set(batch.header) - used))
        return clean(cells, layout, self.file, sql)

    def _drop(self, reason: str, count: int, rows: list[dict[str, Any]]) -> None:
        samples = [
            DroppedRow(
                reason=reason, file=self.file.name, row=row["_row"], value=masked(row.get("_value") or "")
            )
            for row in rows
        ]
        self.drops.add(reason, count, samples)

    def _by_week(self, rows: pa.Table) -> Iterator[pa.Table]:
        days = rows["timestamp"].to_numpy().astype("datetime64[D]").astype(np.int32)
        mondays = (days + 3) // 7 * 7 - 3
        rows = rows.drop_columns(_NOTES[1:])
        if (np.diff(mondays) < 0).any():
            order = np.argsort(mondays, kind="stable")
            rows, mondays = rows.take(order), mondays[order]
        done = 0
        for monday, start, count in zip(
            *np.unique(mondays, return_index=True, return_counts=True), strict=True
        ):
            week = rows.slice(start, count)
            pending = week["campaign_id"].null_count if self.file.feed.table == "ad_events" else 0
            facts = {"rows": len(week), "digest": _digest(week), "pending": pending}
            self.weeks.setdefault(int(monday), Counter()).update(facts)
            if (end := start + count) - done >= _GROUP_ROWS or end == len(rows):
                yield rows[done:end].drop_columns("_hash")
                done = end


def _digest(rows: pa.Table) -> int:
    """Digests add up modulo 2**64, so the sum is the same for any order and any split into files."""
    return int(rows["_hash"].to_numpy().sum(dtype=np.uint64))
