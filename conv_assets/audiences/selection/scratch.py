"""Temporary files that partition a table of users, so that it can be read one shard at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.project.store import Folder
from conv_assets.project.store.folder import BATCH_ROWS


def _coalesce(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate small tables into batches of at least `BATCH_ROWS` rows, so that few files are written."""
    pending: list[pa.Table] = []
    for table in filter(len, tables):
        pending.append(table)
        if sum(map(len, pending)) >= BATCH_ROWS:
            yield pa.concat_tables(pending, promote_options="permissive")
            pending = []
    if pending:
        yield pa.concat_tables(pending, promote_options="permissive")


@dataclass(frozen=True)
class ShardedTables:
    """Named tables with a column `user_id`, partitioned by the same hash as the profiles."""

    folder: Folder
    shards: int

    def write(self, name: str, tables: Iterable[pa.Table]) -> None:
        """Partition the rows of `tables`, and store them under this name."""
        for batch_index, batch in enumerate(_coalesce(tables)):
            shards = shard_of(user_hashes(batch["user_id"]), self.shards)
            by_shard = batch.take(np.argsort(shards, kind="stable"))
            counts = np.bincount(shards)
            for shard, end in enumerate(counts.cumsum()):
                if counts[shard]:
                    self.folder.write_table(
                        f"{shard}/{name}/{batch_index}", by_shard[end - counts[shard] : end]
                    )

    def read(self, name: str, shard: int) -> pa.Table | None:
        """Return one shard's rows of the named table, or None if it has none."""
        folder = self.folder / f"{shard}/{name}"
        batches = [folder.read_table(file) for file in folder.children()]
        return pa.concat_tables(batches, promote_options="permissive") if batches else None
