"""Some users' rows, gathered once into working files, for look-ups that would each read every piece."""

from dataclasses import dataclass

import numpy as np

from conv_assets.features.shards import Reader, Shard, Span
from conv_assets.features.sorted_files import shard_of, span
from conv_assets.features.windows import ALWAYS, Ads, Days
from conv_assets.store import Folder


@dataclass(frozen=True)
class Excerpt:
    """A `Reader` of the users who were written to it."""

    folder: Folder
    shards: int

    def write(self, source: Reader, shard: int, users: np.ndarray) -> None:
        """`users` are hashes within the shard, in ascending order."""
        days, ads = source.read(span(shard, self.shards), users)
        self.folder.write_arrays(f"days/{shard}", days._asdict())
        self.folder.write_arrays(f"ads/{shard}", ads._asdict())

    def read(self, span: Span, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        shard = int(shard_of(np.array(span[0]), self.shards))
        return Days(**self.folder.read_arrays(f"days/{shard}")), Ads(
            **self.folder.read_arrays(f"ads/{shard}")
        )
