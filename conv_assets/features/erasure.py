"""Finds users in the stored profiles and their pieces, and copies those artifacts without them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features import profile_table
from conv_assets.features.pieces import TALLY
from conv_assets.features.sorted_files import user_hashes, write_sorted
from conv_assets.project.store import Artifact, Folder


def _belongs_to(rows: pa.Table, user_ids: pa.Array) -> np.ndarray:
    """Return a mask of these users' rows, for rows from any Parquet file of the profiles."""
    if "user_id" in rows.column_names:  # in a piece, only a user's first row has the id
        owners = pc.fill_null_forward(rows["user_id"].cast(pa.large_string()))
        return np.array(pc.is_in(owners, user_ids), bool)
    if "user" in rows.column_names:
        return np.isin(rows["user"].to_numpy(), user_hashes(user_ids))
    return np.zeros(len(rows), bool)


def files_with_users(artifact: Artifact, user_ids: pd.Series) -> list[str]:
    """Return the files of `user_profiles`, or of one of its pieces, that have a row of any of these users."""
    wanted = pa.array(user_ids, pa.large_string())

    def has_wanted_user(file: str) -> bool:
        batches = artifact.folder.read_batches(file, ["user_id", "user"])
        return any(_belongs_to(rows, wanted).any() for rows in batches)

    return [file for file in artifact.folder.files() if file.endswith(".parquet") and has_wanted_user(file)]


def copy_without_users(artifact: Artifact, files: list[str], user_ids: pd.Series, target: Folder) -> None:
    """Copy the artifact to `target`, and leave these users' rows out of `files`, the result of `files_with_users`.

    A piece loses its tally, which may name a word that only these users used. Only building new profiles needs it.
    """
    unwanted = pa.array(user_ids, pa.large_string())

    def without_users(rows: pa.Table) -> pa.Table:
        return rows.filter(~_belongs_to(rows, unwanted))

    for file in artifact.folder.files():
        if file == TALLY:
            continue
        if file not in files:
            target.write_bytes(file, artifact.folder.read_bytes(file))
        elif file.startswith(profile_table.TABLE_FOLDER):
            profile_table.write_part(target, file, map(without_users, artifact.folder.read_batches(file)))
        else:
            write_sorted(target, file, without_users(artifact.folder.read_table(file)))
