"""The lists of an audience artifact. Ids and hashes are written exactly."""

from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from conv_assets import tables
from conv_assets.store import Folder

CONTROL = "control.parquet"
CHANGES = "changes.parquet"
HOLDOUT = "holdout.parquet"
GROUPS = {"audience": tables.ROWS, "control": CONTROL, "holdout": HOLDOUT}
_PUBLISHED = {tables.ROWS: "audience.csv", CONTROL: "control.csv", CHANGES: "changes.csv"}


def output_of(folder: Folder, key: str) -> Folder:
    return folder / f"output/audiences/{key}"


def write_rows(file: IO[bytes], rows: pa.Table) -> None:
    """CSV lines, with quotes only if some text needs them."""
    texts = (column for column in rows.columns if column.type in (pa.string(), pa.large_string()))
    quoted = any(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py() for column in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    # Given an empty first chunk, Arrow writes out its uninitialised buffer.
    pyarrow.csv.write_csv(rows.combine_chunks(), file, options)


def write_exact(folder: Folder, name: str, frame: pd.DataFrame) -> None:
    with folder.open(name, "wb") as file:
        file.write(f"{','.join(frame.columns)}\n".encode())
        write_rows(file, pa.Table.from_pandas(frame, preserve_index=False))


def write_lists(
    folder: Folder,
    key: str,
    members: pd.DataFrame,
    control: pd.DataFrame | None,
    changes: pd.DataFrame | None,
) -> dict[str, Any]:
    """There is no `control` unless one was asked for, and no `changes` in the first week."""
    for (stored, published), rows in zip(_PUBLISHED.items(), (members, control, changes), strict=True):
        if rows is not None:
            folder.write_table(stored, rows)
            write_exact(output_of(folder, key), published, rows)
    counts = {
        change: None if changes is None else int((changes["change"] == change).sum())
        for change in ("added", "removed")
    }
    return {
        "rows": len(members),
        "control": 0 if control is None else len(control),
        "mean_score": float(members["score"].mean()) if len(members) else None,
        "lowest_score": float(members["score"].min()) if len(members) else None,
        **counts,
    }


def restore_list(folder: Folder, key: str, file: str) -> None:
    """If this file of the artifact is a list's Parquet or CSV form, write it anew from the other."""
    output = output_of(folder, key)
    for stored, published in _PUBLISHED.items():
        if file == stored:
            with output.open(published) as text:
                ids_as_text = pyarrow.csv.ConvertOptions(
                    column_types={"user_id": pa.string(), "score": pa.float64()}
                )
                rows = pyarrow.csv.read_csv(text, convert_options=ids_as_text).to_pandas()
            folder.write_table(stored, rows)
        elif folder.url(file) == output.url(published):
            write_exact(output, published, folder.read_frame(stored))


def read_list(folder: Folder, name: str) -> pd.DataFrame | None:
    return folder.read_frame(name) if folder.exists(name) else None
