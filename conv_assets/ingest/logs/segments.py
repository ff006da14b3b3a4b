"""Writes the clean rows of one input as Parquet segments, with the digests that show when a week has changed."""

import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.coding import decoded, equals
from conv_assets.ingest.orders.order_sql import ORDER_NOTES
from conv_assets.ingest.parquet import parquet_writer
from conv_assets.project.store import Folder
from conv_assets.project.tables import LOGS
from conv_assets.project.tables.facts import Segment, WeekOfFile

SEGMENT_ROWS = 10_000
"""A week with this many rows in one batch gets a segment of its own."""
_SMALL_GROUP_ROWS = 25_000
_MOST_OPEN = 50
# A busy week's segment is keyed by the day number of its Monday. These are the keys of the others.
_QUIET = "quiet"
_RARE = "rare"
_ORDERS = "orders"
DAY_US = 86_400_000_000


Days = TypeVar("Days", int, np.ndarray)


def monday_of(day: Days) -> Days:
    """Return the day number of the Monday on or before a day. Day 0, 1 January 1970, was a Thursday."""
    return (day + 3) // 7 * 7 - 3


class _SegmentFile:
    """Writes one segment. Its rows' hashes are spilled to disk, to tell at the end whether any row is repeated."""

    def __init__(self, folder: Folder, name: str, first: pa.Table, stack: ExitStack, is_log: bool) -> None:
        self.name = name
        self.is_log = is_log
        self.times: list[int] = []
        self.parquet = stack.enter_context(parquet_writer(folder, name, first.drop_columns("_hash")))
        self.hashes = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def write(self, rows: pa.Table, group_rows: int | None) -> None:
        """Append rows in row groups of at most `group_rows`, or of the default size."""
        self.parquet.write_table(rows.drop_columns("_hash").cast(self.parquet.schema), group_rows)
        self.hashes.write(rows["_hash"].to_numpy().data)
        if self.is_log:
            times = _times(rows)
            self.times += [int(times.min()), int(times.max())]

    def segment(self, content: int | str) -> Segment:
        """Describe the finished segment of a log. Rows with `unique_by` may be duplicates without being equal."""
        self.hashes.seek(0)
        hashes = np.fromfile(self.hashes, np.uint64)
        hashes.sort()
        may_repeat = "_key" in self.parquet.schema.names or (hashes[1:] == hashes[:-1]).any()
        return Segment(
            rows=len(hashes),
            first_us=min(self.times),
            last_us=max(self.times),
            may_repeat=may_repeat,
            is_bulk=content not in (_RARE, _ORDERS),
            has_orders=content == _ORDERS,
        )


class SegmentWriter:
    """Routes the batches of one cleaned input to the segments in its artifact's folder.

    A log has a segment for each busy week, and one for all quiet weeks. Ad events other than views have their
    own, since conversions may yet be moved or attributed, and since many queries need no view. So do the lines
    of orders, which a later file may replace. Batches that differ in their columns go to different segments.
    """

    def __init__(self, folder: Folder, stack: ExitStack, table: str) -> None:
        self.folder = folder
        self.stack = stack
        self.table = table
        self.is_log = table in LOGS
        self.writers: dict[tuple[int | str, tuple[str, ...]], _SegmentFile] = {}
        self.weeks: dict[int, Counter[str]] = defaultdict(Counter)
        self.digest = 0
        self._order_lines = 0
        self._order_runs = 0
        self._last_order = ""

    def write(self, rows: pa.Table) -> None:
        """Append a batch of clean rows, which has the column `_hash`."""
        if not self.is_log:
            self.digest += _digest(rows)
            self._add(_QUIET, rows)
            return
        if ORDER_NOTES[0] in rows.column_names:
            self._write_orders(rows.filter(rows["order_id"].is_valid()))
            rows = rows.filter(rows["order_id"].is_null()).drop_columns(list(ORDER_NOTES))
            if not len(rows):
                return
        mondays = _mondays(rows)
        rare = ~equals(rows["event"], "view") if self.table == "ad_events" else np.zeros(len(rows), bool)
        if (mondays[1:] < mondays[:-1]).any():
            order = np.argsort(mondays, kind="stable")
            rows, mondays, rare = rows.take(order), mondays[order], rare[order]
        cuts = [0, *np.flatnonzero(mondays[1:] > mondays[:-1]) + 1, len(rows)]
        quiet = ~rare
        for start, end in pairwise(cuts):
            monday = int(mondays[start])
            week = rows[start:end]
            pending = week["campaign_id"].null_count if rare.any() else 0
            self.weeks[monday].update(rows=len(week), digest=_digest(week), pending=pending)
            # The batch may have ended just after a busy week began.
            is_busy = len(week) >= SEGMENT_ROWS or (end == len(rows) and start >= SEGMENT_ROWS * len(cuts))
            if (monday, tuple(rows.column_names)) in self.writers or (
                is_busy and len(self.writers) < _MOST_OPEN
            ):
                self._add(monday, week, quiet[start:end])
                quiet[start:end] = False
        self._add(_QUIET, rows, quiet)
        self._add(_RARE, rows, rare)

    def _write_orders(self, lines: pa.Table) -> None:
        """Add `_position`, which numbers the file's order lines, and `_run`, which rises where the order id changes."""
        if not len(lines):
            return
        ids = decoded(lines["order_id"])
        previous = pa.chunked_array([[self._last_order], *ids[:-1].chunks], pa.string())
        runs = self._order_runs + np.cumsum(pc.not_equal(ids, previous).to_numpy())
        positions = self._order_lines + np.arange(len(lines))
        self._order_lines = positions[-1] + 1
        self._order_runs = runs[-1]
        self._last_order = ids[-1].as_py()
        # The order of the lines bears on the result, so it counts in the digest.
        digests = lines["_hash"].to_numpy() * (2 * positions + 1).astype(np.uint64)
        mondays = _mondays(lines)
        for monday in np.unique(mondays):
            of_week = digests[mondays == monday]
            self.weeks[int(monday)].update(order_rows=len(of_week), order_digest=int(of_week.sum()))
        self._add(_ORDERS, lines.append_column("_position", [positions]).append_column("_run", [runs]))

    def _add(self, segment: int | str, rows: pa.Table, chosen: np.ndarray | None = None) -> None:
        """Append the `chosen` rows. A segment of several weeks gets small row groups, so one week is cheap to read."""
        if chosen is not None and not chosen.all():
            rows = rows.take(np.flatnonzero(chosen))
        if not len(rows):
            return
        key = (segment, tuple(rows.column_names))
        if key not in self.writers:
            name = f"rows-{len(self.writers)}.parquet"
            self.writers[key] = _SegmentFile(self.folder, name, rows, self.stack, self.is_log)
        self.writers[key].write(rows, _SMALL_GROUP_ROWS if self.is_log and isinstance(segment, str) else None)

    def facts(self) -> dict[str, Any]:
        """Return the digests and the segments as fields of `FileFacts`."""
        return {
            "digest": self.digest,
            "weeks": {monday: WeekOfFile(**counts) for monday, counts in self.weeks.items()},
            "segments": {
                writer.name: writer.segment(segment)
                for (segment, _), writer in self.writers.items()
                if self.is_log
            },
        }


def _times(rows: pa.Table) -> np.ndarray:
    return rows["timestamp"].cast(pa.int64()).to_numpy()


def _mondays(rows: pa.Table) -> np.ndarray:
    return monday_of(_times(rows) // DAY_US)


def _digest(rows: pa.Table) -> int:
    """Digests add up modulo 2**64, so the sum is the same for any order and any split into files."""
    return int(rows["_hash"].to_numpy().sum(dtype=np.uint64))
