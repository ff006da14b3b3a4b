"""Profiles of format version 1, which stored each shard's rows, and with them terms that are no feature."""

from dataclasses import dataclass

import numpy as np

from conv_assets.features.arrays import Lists
from conv_assets.features.packed import Packed, numbers_in
from conv_assets.features.shards import Shard, renumbered
from conv_assets.features.sorted_files import read_span, span
from conv_assets.features.windows import Ads, Days
from conv_assets.people.graph import ALWAYS
from conv_assets.people.history import NEVER
from conv_assets.project.store import Folder


@dataclass(frozen=True)
class StoredShards:
    """A `shards.Reader`. No spend was recorded."""

    folder: Folder
    shards: int

    def read(self, shard: int, users: np.ndarray | None = None, since: int = ALWAYS) -> Shard:
        hashes = span(shard, self.shards, users)
        days, ads = (read_span(self.folder, f"{name}/{shard}.parquet", *hashes) for name in ("days", "ads"))
        user, day, events = (np.array(days[name]) for name in ("user", "day", "events"))
        held = Packed.of(Lists(*numbers_in(days["terms"], np.int32)))
        spend, counts_from = np.zeros(len(day), np.float32), np.full(len(day), ALWAYS, np.int32)
        counts_until = np.full(len(day), NEVER, np.int32)
        own = Days(user, day, events, spend, held.offsets, held.units, counts_from, counts_until)
        shown = Ads._make([*map(np.array, ads.columns), np.full(len(ads), ALWAYS, np.int32)])
        columns = np.append(self.folder.read_arrays("columns.arrow")["columns"], np.int32(-1))
        return renumbered(columns, (own, shown))
