"""A temporary copy of some users' rows, for a series of look-ups that would otherwise each read every piece."""

from dataclasses import dataclass

import numpy as np

from conv_assets.features.shards import Shard, ShardReader
from conv_assets.features.windows import Ads, Days
from conv_assets.people.graph import ALWAYS
from conv_assets.project.store import Folder


@dataclass(frozen=True)
class Excerpt:
    """A `ShardReader` that knows only the users who were written to it."""

    folder: Folder

    def write(self, source: ShardReader, shard: int, users: np.ndarray) -> None:
        """Copy these users' rows from one shard of `source`. `users` are its hashes, in ascending order."""
        days, ads = source.read(shard, users)
        self.folder.write_arrays(f"days/{shard}", days._asdict())
        is_wanted = np.isin(ads.user, users)
        self.folder.write_arrays(
            f"ads/{shard}", {name: column[is_wanted] for name, column in ads._asdict().items()}
        )

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        """Return all the rows that were written for this shard."""
        days, ads = (self.folder.read_arrays(f"{name}/{shard}") for name in ("days", "ads"))
        return Days(**days), Ads(**ads)
