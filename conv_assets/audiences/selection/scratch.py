"""Working files of one build, by which a table with a row for each user is read a shard at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.project.store import Folder
from conv_assets.project.store.folder import BATCH_ROWS


def _joined(small: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in filter(len, small):
        waiting.append(table)
        if sum(map(len, waiting)) >= BATCH_ROWS:
            yield pa.concat_tables(waiting, promote_options="permissive")
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting, promote_options="permissive")


@dataclass(frozen=True)
class Sharded:
    """Tables with a column `user_id`, each cut up as the profiles are."""

    folder: Folder
    shards: int

    def write(self, name: str, rows: Iterable[pa.Table]) -> None:
        for number, table in enumerate(_joined(rows)):
            shards = shard_of(user_hashes(table["user_id"]), self.shards)
            table, counts = table.take(np.argsort(shards, kind="stable")), np.bincount(shards)
            for shard, end in enumerate(counts.cumsum()):
                if counts[shard]:
                    self.folder.write_table(f"{shard}/{name}/{number}", table[end - counts[shard] : end])

    def read(self, name: str, shard: int) -> pa.Table | None:
        """None if the shard has no rows."""
        home = self.folder / f"{shard}/{name}"
        found = [home.read_table(file) for file in home.children()]
        return pa.concat_tables(found, promote_options="permissive") if found else None
