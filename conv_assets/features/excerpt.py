"""Some users' rows, gathered once into working files, for look-ups that would each read every piece."""

from dataclasses import dataclass

import numpy as np

from conv_assets.features.shards import Reader, Shard
from conv_assets.features.windows import Ads, Days
from conv_assets.people.graph import ALWAYS
from conv_assets.project.store import Folder


@dataclass(frozen=True)
class Excerpt:
    """A `Reader` of the users who were written to it."""

    folder: Folder

    def write(self, source: Reader, shard: int, users: np.ndarray) -> None:
        """`users` are hashes within the shard, in ascending order."""
        days, ads = source.read(shard, users)
        self.folder.write_arrays(f"days/{shard}", days._asdict())
        theirs = np.isin(ads.user, users)
        self.folder.write_arrays(f"ads/{shard}", {name: each[theirs] for name, each in ads._asdict().items()})

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        days, ads = (self.folder.read_arrays(f"{name}/{shard}") for name in ("days", "ads"))
        return Days(**days), Ads(**ads)
