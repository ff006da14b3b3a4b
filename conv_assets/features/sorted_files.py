"""Writes and reads Parquet files that are sorted by `user`, a stable hash of the user's id.

Shards and spans are ranges of that hash, so reading one touches only a few row groups of each file.
"""

import tempfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.features.arrays import hashes, texts_of
from conv_assets.project.store import Folder

_GROUP_ROWS, _SPILL_ROWS = 1 << 15, 1 << 12
_DELTAS = {
    **dict.fromkeys([pa.large_binary(), pa.large_string()], "DELTA_LENGTH_BYTE_ARRAY"),
    pa.int64(): "DELTA_BINARY_PACKED",
}
SPAN_BYTES = 100_000_000
"""About how much memory the rows of one span take in `by_user`."""


def user_hashes(user_ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the stable hash of each id, an int64 in [0, 2**63)."""
    return hashes(texts_of(user_ids))


def span(shard: int, shards: int, users: np.ndarray | None = None) -> tuple[int, int]:
    """Return the first and last hash of one of `shards` equal ranges.

    Given `users`, which are hashes within that shard in ascending order, return their range instead.
    """
    if users is not None:
        return (int(users[0]), int(users[-1])) if len(users) else (0, -1)
    width = -(-(2**63) // shards)
    return shard * width, min((shard + 1) * width, 2**63) - 1


def shard_of(users: np.ndarray, shards: int) -> np.ndarray:
    """Return the number of the shard that each of these hashes falls in."""
    return np.searchsorted([span(shard, shards)[1] for shard in range(shards)], users)


def write_sorted(folder: Folder, name: str, table: pa.Table) -> None:
    """Write a table that is sorted by its first column, so that `read_span` can read parts of it."""
    with folder.open(name, "wb") as file:
        pq.write_table(
            table,
            file,
            _GROUP_ROWS,
            use_dictionary=[field.name for field in table.schema if field.type in (pa.int8(), pa.int32())],
            column_encoding={
                field.name: _DELTAS[field.type] for field in table.schema if field.type in _DELTAS
            },
            compression="zstd",
            compression_level=3,
            write_statistics=table.column_names[:1],
        )


def read_span(folder: Folder, name: str, first: int, last: int, columns: list[str] | None = None) -> pa.Table:
    """Read the rows whose first column is from `first` to `last`, inclusive, from a file of `write_sorted`."""
    with folder.open(name) as handle:
        file = pq.ParquetFile(handle)
        ranges = (file.metadata.row_group(group).column(0).statistics for group in range(file.num_row_groups))
        groups = [
            group
            for group, bounds in enumerate(ranges)
            if bounds and bounds.min <= last and bounds.max >= first
        ]
        return within(file.read_row_groups(groups, columns, use_threads=False), first, last)


def within(table: pa.Table, first: int, last: int) -> pa.Table:
    """Return the rows whose first column, by which the table is sorted, is from `first` to `last`, inclusive."""
    keys = table[0].to_numpy()
    return table[np.searchsorted(keys, first) : np.searchsorted(keys, last, "right")]


class _Spilled:
    """A batch sorted by `user`, in a temporary file. It is not memory-mapped, which would count it all as resident."""

    def __init__(self, path: Path, batch: pa.Table) -> None:
        self.path, self.firsts = str(path), batch["user"].to_numpy()[::_SPILL_ROWS].tolist()
        with pa.ipc.new_file(self.path, batch.schema) as writer:
            writer.write_table(batch.combine_chunks(), _SPILL_ROWS)

    def read(self, first: int, last: int) -> pa.Table:
        blocks = range(max(bisect_left(self.firsts, first) - 1, 0), bisect_right(self.firsts, last))
        with pa.OSFile(self.path) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            return within(pa.Table.from_batches(map(reader.get_batch, blocks), reader.schema), first, last)


def by_user(batches: Iterable[pa.Table]) -> Iterator[tuple[tuple[int, int], pa.Table]]:
    """Partition rows by the hash of their `user_id`, spilling to temporary files so that each part fits in memory.

    Yields:
        The first and last hash of each span that has rows, and all its rows. Their new first column `user` is the
            hash.
    """
    with tempfile.TemporaryDirectory(prefix="conv-assets-") as spill:
        files: list[_Spilled] = []
        size = 0
        for batch in filter(len, batches):
            users = user_hashes(batch["user_id"])
            batch = batch.add_column(0, "user", [users]).take(np.argsort(users))
            # Unlike `nbytes`, this does not depend on how the rows fell into batches.
            size += 48 * len(batch) + sum(_text_bytes(column) for column in batch.columns)
            files.append(_Spilled(Path(spill, str(len(files))), batch))
        spans = -(-size // SPAN_BYTES)
        for hash_range in (span(number, spans) for number in range(spans)):
            rows = pa.concat_tables((file.read(*hash_range) for file in files), promote_options="permissive")
            if len(rows):
                yield hash_range, rows


def _text_bytes(column: pa.ChunkedArray) -> int:
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return (pc.sum(pc.binary_length(column)).as_py() or 0) if is_text else 0
