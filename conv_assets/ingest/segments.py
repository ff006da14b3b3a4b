"""Writing the clean rows of one input file as Parquet, and the facts that tell when they have changed."""

import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from conv_assets.ingest.coding import coded, is_coded
from conv_assets.store import Folder
from conv_assets.tables.facts import Segment, WeekOfFile

SEGMENT_ROWS = 10_000
"""A week with this many rows in one batch gets a segment of its own."""
_QUIET_GROUP_ROWS, _MOST_OPEN = 40_000, 50
DAY_US = 86_400_000_000


class _Writer:
    """One segment. Its first rows decide which columns are stored as dictionaries."""

    def __init__(self, folder: Folder, name: str, first: pa.Table, stack: ExitStack) -> None:
        self.name, self.times = name, list[int]()
        self.schema = first.drop_columns("_hash").schema
        few = [
            each.name
            for each in self.schema
            if is_coded(coded(first[each.name])) and each.name != "timestamp"
        ]
        deltas = {pa.string(): "DELTA_LENGTH_BYTE_ARRAY", pa.timestamp("us"): "DELTA_BINARY_PACKED"}
        self.parquet = stack.enter_context(
            pq.ParquetWriter(
                stack.enter_context(folder.open(name, "wb")),
                self.schema,
                compression="zstd",
                use_dictionary=few,
                column_encoding={
                    c.name: deltas[c.type] for c in self.schema if c.name not in few and c.type in deltas
                },
                write_statistics=["timestamp"],
                store_schema=False,
            )
        )
        self.hashes = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def write(self, rows: pa.Table, group_rows: int | None = None) -> None:
        self.parquet.write_table(rows.drop_columns("_hash").cast(self.schema), group_rows)
        self.hashes.write(rows["_hash"].to_numpy().data)

    def segment(self) -> Segment:
        """Rows with `unique_by` may be repeats without being equal."""
        self.hashes.seek(0)
        hashes = np.fromfile(self.hashes, np.uint64)
        hashes.sort()
        may_repeat = "_key" in self.schema.names or (hashes[1:] == hashes[:-1]).any()
        return Segment(
            rows=len(hashes), first_us=min(self.times), last_us=max(self.times), may_repeat=may_repeat
        )


class Segments:
    """Fills a cleaned file's folder. Batches that differ in their columns go to different segments."""

    def __init__(self, folder: Folder, stack: ExitStack, is_log: bool) -> None:
        self.folder, self.stack, self.is_log = folder, stack, is_log
        self.writers: dict[tuple[int | None, tuple[str, ...]], _Writer] = {}
        self.weeks: dict[int, Counter[str]] = defaultdict(Counter)
        self.digest = 0

    def _writer(self, monday: int | None, rows: pa.Table) -> _Writer:
        """Of a week, or with None that of all the weeks that have none."""
        if (key := (monday, tuple(rows.column_names))) not in self.writers:
            self.writers[key] = _Writer(self.folder, f"rows-{len(self.writers)}.parquet", rows, self.stack)
        return self.writers[key]

    def write(self, rows: pa.Table) -> None:
        """Quiet weeks share a segment. Its rows are in order of week within each batch, in small row groups."""
        if not self.is_log:
            self.digest += _digest(rows)
            self._writer(None, rows).write(rows)
            return
        times = rows["timestamp"].cast(pa.int64()).to_numpy()
        mondays = (times // DAY_US + 3) // 7 * 7 - 3
        if (mondays[1:] < mondays[:-1]).any():
            order = np.argsort(mondays, kind="stable")
            rows, times, mondays = rows.take(order), times[order], mondays[order]
        cuts = [0, *np.flatnonzero(mondays[1:] > mondays[:-1]) + 1, len(rows)]
        quiet = np.zeros(len(rows), bool)
        for start, end in pairwise(cuts):
            monday, week = int(mondays[start]), rows[start:end]
            pending = week["campaign_id"].null_count if "campaign_id" in week.column_names else 0
            self.weeks[monday].update(rows=len(week), digest=_digest(week), pending=pending)
            # The batch may have ended just after a busy week began.
            is_busy = len(week) >= SEGMENT_ROWS or (start >= SEGMENT_ROWS * len(cuts) and end == len(rows))
            if (monday, tuple(rows.column_names)) in self.writers or (
                is_busy and len(self.writers) < _MOST_OPEN
            ):
                self._write(monday, week, times[start:end])
            else:
                quiet[start:end] = True
        if quiet.any():
            self._write(None, rows.filter(quiet), times[quiet])

    def _write(self, monday: int | None, rows: pa.Table, times: np.ndarray) -> None:
        writer = self._writer(monday, rows)
        writer.write(rows, _QUIET_GROUP_ROWS if monday is None else None)
        writer.times += [int(times.min()), int(times.max())]

    def facts(self) -> dict[str, Any]:
        """As `FileFacts` names them."""
        return {
            "digest": self.digest,
            "weeks": {monday: WeekOfFile(**counts) for monday, counts in self.weeks.items()},
            "segments": {each.name: each.segment() for each in self.writers.values() if self.is_log},
        }


def _digest(rows: pa.Table) -> int:
    """Digests add up modulo 2**64, so the sum is the same for any order and any split into files."""
    return int(rows["_hash"].to_numpy().sum(dtype=np.uint64))
