"""Copies of stored profiles and their pieces without some users."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.pieces import TALLY
from conv_assets.features.sorted_files import user_hashes, write_sorted
from conv_assets.project.store import Artifact, Folder


def _rows_of(rows: pa.Table, user_ids: pa.Array) -> np.ndarray:
    """Mark these users' rows in any Parquet file of the profiles."""
    if "user_id" in rows.column_names:  # in a piece, only a user's first row has the id
        owners = pc.fill_null_forward(rows["user_id"].cast(pa.large_string()))
        return np.array(pc.is_in(owners, user_ids), bool)
    if "user" in rows.column_names:
        return np.isin(rows["user"].to_numpy(), user_hashes(user_ids))
    return np.zeros(len(rows), bool)


def files_with_users(artifact: Artifact, user_ids: pd.Series) -> list[str]:
    """Return the files of `user_profiles`, or of one of its pieces, that have a row of any of these users."""
    wanted, found = pa.array(user_ids, pa.large_string()), []
    for file in artifact.folder.files():
        if (
            file.endswith(".parquet")
            and _rows_of(artifact.folder.read_table(file, ["user_id", "user"]), wanted).any()
        ):
            found.append(file)
    return found


def copy_without_users(artifact: Artifact, files: list[str], user_ids: pd.Series, target: Folder) -> None:
    """Copy the artifact, with these users' rows taken out of the `files_with_users`.

    A piece loses its tally, which may name a word that only they used. Only building new profiles needs it.
    """
    unwanted = pa.array(user_ids, pa.large_string())
    for file in artifact.folder.files():
        if file in files:
            rows = artifact.folder.read_table(file)
            write_sorted(target, file, rows.filter(~_rows_of(rows, unwanted)))
        elif file != TALLY:
            target.write_bytes(file, artifact.folder.read_bytes(file))
