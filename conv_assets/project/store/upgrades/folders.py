"""Views of old artifacts' folders, which convert tables and arrays to today's format as they are read.

Sizes, digests and raw bytes remain those of the stored files, so checks for damage and copies work as usual.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.project.digests import DigestKey
from conv_assets.project.store.folder import Folder
from conv_assets.project.store.upgrades import format_1

if TYPE_CHECKING:
    from conv_assets.project.store.artifacts import Artifact

_ROWS, _CONTACTS, _DIGESTS = "rows.parquet", "contacts.parquet", "digests.parquet"


def with_upgraded_files(artifact: "Artifact") -> "Artifact":
    """Return the artifact with a folder that reads as today's format. One of today's format is returned as it is."""
    view = _view_for(artifact)
    if view is None:
        return artifact
    return replace(artifact, folder=view(artifact.folder.fs, artifact.folder.path))


def _view_for(artifact: "Artifact") -> type[Folder] | None:
    match artifact.name.partition("/")[0]:
        case "user_profiles" if format_1.is_format_1(artifact):
            return _Format1Profiles
        case "pooled_fit" if format_1.is_format_1(artifact):
            return _Format1PooledFit
        case "evaluation" if not artifact.sizes:  # format 1 recorded no sizes
            return _Format1Evaluation
        case "response_evaluation" if not artifact.sizes:
            return _Format1ResponseEvaluation
        case "users" if _CONTACTS not in artifact.sizes:
            return _UsersWithoutContacts
        case "opt_outs" if _DIGESTS not in artifact.sizes:
            return _OptOutsWithoutDigests
    return None


def _select(rows: pd.DataFrame, columns: list[str] | None) -> pa.Table:
    return pa.Table.from_pandas(rows, preserve_index=False, columns=columns)


class _Format1Profiles(Folder):
    """Format 1 stored whole shards and no pieces. They are presented in the layout of `features.excerpt.Excerpt`."""

    def read_arrays(self, name: str, only: Collection[str] | None = None) -> dict[str, np.ndarray]:
        match name.split("/"):
            case ["days", shard]:
                return format_1.read_shard_days(self, shard)
            case ["ads", shard]:
                return format_1.read_shard_ads(self, shard)
        return super().read_arrays(name, only)


class _Format1PooledFit(Folder):
    """Format 1 had fewer dense columns, and did not measure their drift."""

    def read_arrays(self, name: str, only: Collection[str] | None = None) -> dict[str, np.ndarray]:
        arrays = format_1.upgrade_pooled_arrays(name, super().read_arrays(name))
        return {key: array for key, array in arrays.items() if only is None or key in only}

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if name == "drift.parquet":
            return pa.schema({"day": pa.int64()}).empty_table()
        return super().read_table(name, columns)


class _Format1Evaluation(Folder):
    """Format 1 compared with one rule, the number of events, and had one example for each user."""

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if name != "held_out.parquet":
            return super().read_table(name, columns)
        rows = super().read_table(name).to_pandas()
        return _select(rows.rename(columns={"events": "rule"}).assign(draw=rows.index), columns)


class _Format1ResponseEvaluation(Folder):
    """Format 1 has no predicted rate, only the count that was due so far, which is less where conversions come late."""

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if name != _ROWS:
            return super().read_table(name, columns)
        rows = super().read_table(name).to_pandas()
        return _select(rows.assign(rate=rows["predicted"] / rows["rows"]), columns)


class _UsersWithoutContacts(Folder):
    """Formats 1 and 2 kept a user's contacts only in the user's row."""

    def open(self, name: str, mode: str = "rb") -> IO[bytes]:
        return super().open(_ROWS if name == _CONTACTS else name, mode)


class _OptOutsWithoutDigests(Folder):
    """Formats 1 and 2 stored the plain id of every opt-out, and no digests."""

    def files(self) -> list[str]:
        """Return the files, including the derived one, so that a copy made table by table is of today's format."""
        return sorted([*super().files(), _DIGESTS])

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if name != _DIGESTS:
            return super().read_table(name, columns)
        store = Folder(self.fs, self.path.rsplit("/", 2)[0])  # this folder is STORE/NAME/VERSION
        key, user_ids = DigestKey.from_folder(store / "ledgers"), self.read_frame(_ROWS)["user_id"]
        return _select(pd.DataFrame({"user": key.digests(user_ids), "is_opt_out": True}), columns)
