"""The table of `user_profiles`: every person's profile on the as-of day, as plain Parquet.

The table is split into the parts `rows/SHARD.parquet`. Each is sorted by `user_id`, and has a row for every
user and feature that the user has:

- `user_id`: the person.
- `feature`: the feature's name, such as `word:search:boots`. `features.parquet` gives its label and source.
- `count`: how many of the user's events in the profile's window have the feature. It is 1 for a demographic.
- `days_since_seen`: the days since the last such event, with 1 for the day before the as-of day. It is null for a
  demographic.

Opt-outs have no rows. Nor does the table list imputed demographics, which are other people's values.

The table is for people and outside tools. The models also need profiles as of earlier days, and so read the packed
pieces through `Profiles`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.features import windows
from conv_assets.features.arrays import flags, texts_of
from conv_assets.features.profiles import users_file
from conv_assets.features.shards import Shard
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import user_hashes
from conv_assets.project.store import Folder

TABLE_FOLDER = "rows/"
SCHEMA = pa.schema(
    {
        "user_id": pa.large_string(),
        "feature": pa.large_string(),
        "count": pa.int32(),
        "days_since_seen": pa.int32(),
    }
)
_ROW_GROUP_ROWS = 1 << 20
_DICTIONARY_BYTES = 1 << 24
"""Room for the names of all features. Once a column's dictionary is full, Parquet spells out every further value."""


def table_file(shard: int) -> str:
    """Return the name of the part of the table that holds this shard's users."""
    return f"{TABLE_FOLDER}{shard}.parquet"


def write_part(folder: Folder, file: str, row_groups: Iterable[pa.Table]) -> None:
    """Write one part of the table from batches that have its `SCHEMA`.

    `Folder.write_batches` will not do: it uses no dictionaries, and every column here repeats its values.
    """
    options = {"compression": "zstd", "dictionary_pagesize_limit": _DICTIONARY_BYTES}
    with (
        folder.open(file, "wb") as handle,
        pq.ParquetWriter(handle, SCHEMA, write_statistics=["user_id"], **options) as writer,
    ):
        for rows in row_groups:
            writer.write_table(rows, _ROW_GROUP_ROWS)


@dataclass(frozen=True)
class ProfileTableWriter:
    """Writes the table one shard at a time, so that memory use does not grow with the number of users."""

    folder: Folder
    """The artifact that is being built. It must already hold each shard's list of users."""
    features: pa.Table
    """The `feature` and `source` of each column of a profile."""
    opt_outs: np.ndarray
    """The hashes of the users to leave out."""
    as_of: int
    profile_days: int
    history_days: int

    def write(self, number: int, shard: Shard) -> int:
        """Write the part for the shard with this number, and return how many rows it has.

        The terms of `shard` must be numbered as the `features` are.
        """
        user_ids = texts_of(self.folder.read_table(users_file(number), ["user_id"])["user_id"])
        user_ids = user_ids.filter(~np.isin(user_hashes(user_ids), self.opt_outs))
        snapshot = windows.snapshot(
            *shard,
            width=len(self.features),
            users=user_hashes(user_ids),
            until=np.full(len(user_ids), self.as_of, np.int64),
            profile_days=self.profile_days,
            history_days=self.history_days,
        )
        write_part(self.folder, table_file(number), self._row_groups(user_ids, snapshot))
        return snapshot.counts.nnz

    def _row_groups(self, user_ids: pa.Array, snapshot: Snapshot) -> Iterator[pa.Table]:
        """Yield the snapshot's stored cells as rows. The names are spelled out for only one row group at a time."""
        counts, names = snapshot.counts, texts_of(self.features["feature"])
        is_demographic = flags(pc.equal(texts_of(self.features["source"]), "demographic"))
        user_of_cell = np.repeat(np.arange(len(user_ids), dtype=np.int32), np.diff(counts.indptr))
        for start in range(0, counts.nnz, _ROW_GROUP_ROWS):
            cells = slice(start, start + _ROW_GROUP_ROWS)
            features = counts.indices[cells]
            columns = [
                user_ids.take(user_of_cell[cells]),
                names.take(features),
                counts.data[cells].astype(np.int32),
                pa.array(snapshot.ages[cells].astype(np.int32), mask=is_demographic[features]),
            ]
            yield pa.table(columns, schema=SCHEMA)
