"""Reads and cleans one input batch by batch, counting the rows that are dropped."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.cells import OrderFiller, flatten_batch
from conv_assets.ingest.cleaning.clean import NOTES, clean
from conv_assets.ingest.cleaning.coding import all_decoded, equals
from conv_assets.ingest.cleaning.drops import BAD, SAMPLES_PER_REASON, Drops, explain, masked
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.formats.batches import Batch, Input, read_batches
from conv_assets.ingest.users.consent_search import (
    TABLES_WITHOUT_CONSENT,
    SearchedInput,
    consent_in_log,
    with_consent_mapped,
)
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.facts import DroppedRow, FileFacts

T = TypeVar("T")


def _prefetch(items: Iterator[T]) -> Iterator[T]:
    """Yield the items, computing the next one in a thread while the caller uses the current one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


class FileReading:
    """One pass over an input. Iterate over `rows` to its end, and then `facts` describes the input."""

    def __init__(self, file: Input) -> None:
        self.file = file
        self.drops = Drops()
        self.totals: Counter[str] = Counter()
        self.campaigns: set[str] = set()
        self.paths_found: dict[str, bool] = {}
        """Whether each of the user's nested paths has led to any value."""
        self.unread_consent: set[str] = set()
        self._orders = OrderFiller()

    def rows(self, sql: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
        """Yield batches of the clean rows, each row with its `_hash`. Only a log's columns stay dictionary-encoded.

        Raises `InputError` at the end if `opt_outs` or `campaigns` had a bad row, as none of theirs may be lost.
        """
        for rows in _prefetch(self._kept(sql)):
            yield (rows if self.file.feed.is_log else all_decoded(rows)).drop_columns(NOTES[1:])
        faults = [reason for reason in BAD if reason in self.drops.counts]
        if faults and self.file.feed.table in ("opt_outs", "campaigns"):
            raise InputError(
                f"{explain(self.facts(), faults[0])} No row of {self.file.feed.table} may be lost."
            )

    def facts(self) -> FileFacts:
        """Return the counts and samples of what has been read so far."""
        return FileFacts(
            file=self.file.name,
            url=self.file.url,
            campaigns=sorted(self.campaigns),
            paths_found=self.paths_found,
            unread_consent=sorted(self.unread_consent),
        ).but(**self.totals, **self.drops.fields())

    def _kept(self, sql: duckdb.DuckDBPyConnection) -> Iterator[pa.Table]:
        is_searched = self.file.feed.table in ("users", *TABLES_WITHOUT_CONSENT)
        for batch in _prefetch(read_batches(SearchedInput.of(self.file) if is_searched else self.file)):
            for reason, numbers in batch.skipped.items():
                self._drop(
                    reason, len(numbers), [{"_row": number} for number in numbers[:SAMPLES_PER_REASON]]
                )
            self.totals["read"] += sum(map(len, batch.skipped.values()))
            if not len(batch.rows):
                continue
            rows = self._clean(batch, sql)
            self.totals["read"] += len(rows)
            if rows["_reason"].null_count < len(rows):
                notes = rows.select(NOTES)
                for reason in sorted(notes["_reason"].drop_null().unique().to_pylist()):
                    dropped = notes.filter(pc.field("_reason") == reason)
                    self._drop(reason, len(dropped), dropped[:SAMPLES_PER_REASON].to_pylist())
                rows = rows.filter(rows["_reason"].is_null())
            self.totals["rows"] += len(rows)
            if "campaign_id" in self.file.feed.schema.names:
                self.campaigns.update(rows["campaign_id"].drop_null().unique().to_pylist())
            if self.file.feed.table == "ad_events":
                self.totals["conversions"] += int(equals(rows["event"], "conversion").sum())
            self.totals["blanked_values"] += pc.sum(rows["_blanked"]).as_py() or 0
            if len(rows):
                yield rows

    def _clean(self, batch: Batch, sql: duckdb.DuckDBPyConnection) -> pa.Table:
        feed = self.file.feed
        layout = Layout(batch.cells.column_names, feed)
        self._orders.fill(batch, layout)
        mapped_by_user = {} if feed.preset else layout.by_spec
        if feed.table == "users":
            layout = Layout(layout.header, with_consent_mapped(batch, layout))
        elif feed.table in TABLES_WITHOUT_CONSENT:
            self.unread_consent.update(consent_in_log(batch, layout))
        cells = flatten_batch(batch, layout, self.file)
        for spec, places in mapped_by_user.items():
            has_value = any(
                not path or cells.columns[i, path].null_count < len(cells.rows) for i, path in places
            )
            self.paths_found[spec] = self.paths_found.get(spec, False) or has_value
        return clean(cells, layout, self.file, sql)

    def _drop(self, reason: str, count: int, rows: list[dict[str, Any]]) -> None:
        samples = [
            DroppedRow(
                reason=reason, file=self.file.name, row=row["_row"], value=masked(row.get("_value") or "")
            )
            for row in rows
        ]
        self.drops.add(reason, count, samples)
