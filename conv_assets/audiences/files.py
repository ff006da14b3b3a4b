"""Reads and writes the lists of users in an `audience` or `holdout` artifact.

Each list is kept twice: as Parquet for later steps, and as the CSV file that is published.
"""

from collections.abc import Mapping
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from conv_assets.people.directory import ALIAS_SCHEMA
from conv_assets.project import tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.spreadsheet import ids_from_text, with_ids_as_text

CONTROL, HOLDOUT, CHANGES = "control.parquet", "holdout.parquet", "changes.parquet"
GROUPS = {"audience": tables.ROWS, "control": CONTROL, "holdout": HOLDOUT}
"""The file of each group of selected users: the members, the control group, and those kept from all campaigns."""
LISTS = {tables.ROWS: "audience.csv", CONTROL: "control.csv", HOLDOUT: "holdout.csv", CHANGES: "changes.csv"}
"""For each stored list, the name under which it is published."""
ALIASES = "aliases.parquet"
"""The file with `user_id, person_id` for the further ids of the listed people. It is absent if they have none."""


def output_of(folder: Folder, name: str) -> Folder:
    """Return the folder in which the artifact of this name, `audience/KEY` or `holdout`, has its files to publish."""
    return folder / OUTPUT / name.replace("audience/", "audiences/", 1)


def group_files(audience: Artifact) -> dict[str, str]:
    """Return those of the `GROUPS` for which the audience has a file."""
    return {group: file for group, file in GROUPS.items() if audience.folder.exists(file)}


def write_rows(file: IO[bytes], rows: pa.Table) -> None:
    """Append CSV lines without a header. Text is quoted only if some of it needs that, and no id reads as a formula."""
    rows = with_ids_as_text(rows)
    texts = (column for column in rows.columns if column.type in (pa.string(), pa.large_string()))
    quoted = any(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py() for column in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    # Given an empty first chunk, Arrow writes out its uninitialised buffer.
    pyarrow.csv.write_csv(rows.combine_chunks(), file, options)


def write_list_csv(folder: Folder, name: str, frame: pd.DataFrame) -> None:
    """Write a CSV file with a header, in which numbers keep their full precision."""
    with folder.open(name, "wb") as file:
        file.write(f"{','.join(frame.columns)}\n".encode())
        write_rows(file, pa.Table.from_pandas(frame, preserve_index=False))


def write_lists(folder: Folder, name: str, lists: Mapping[str, pd.DataFrame]) -> None:
    """Write both forms of these `LISTS`, given by stored file name, into the folder of the artifact `name`."""
    for stored, rows in lists.items():
        folder.write_table(stored, rows)
        write_list_csv(output_of(folder, name), LISTS[stored], rows)


def write_aliases(folder: Folder, aliases: pd.DataFrame, person_ids: pd.Series) -> None:
    """Store those of the aliases that belong to these people."""
    rows = aliases[is_in(aliases["person_id"], person_ids)]
    if len(rows):
        folder.write_table(ALIASES, rows)


def read_aliases(folder: Folder) -> pd.DataFrame:
    """Return the stored `user_id, person_id`, which may have no rows."""
    return folder.read_frame(ALIASES) if folder.exists(ALIASES) else ALIAS_SCHEMA.empty_table().to_pandas()


def read_lists(folder: Folder) -> dict[str, pd.DataFrame]:
    """Return all of the `LISTS` that the folder holds, by stored file name."""
    return {stored: folder.read_frame(stored) for stored in LISTS if folder.exists(stored)}


def describe_lists(lists: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """Return the fields of `AudienceFacts` that follow from a campaign's lists."""
    scores = lists[tables.ROWS]["score"]
    changes = lists.get(CHANGES)
    return {
        "rows": len(scores),
        "control": len(lists.get(CONTROL, ())),
        "holdout": len(lists.get(HOLDOUT, ())),
        "mean_score": float(scores.mean()) if len(scores) else None,
        "lowest_score": float(scores.min()) if len(scores) else None,
        "added": None if changes is None else int((changes["change"] == "added").sum()),
        "removed": None if changes is None else int((changes["change"] == "removed").sum()),
    }


def _read_list_csv(folder: Folder, name: str) -> pd.DataFrame:
    with folder.open(name) as file:
        columns = file.readline().decode().strip().split(",")
        types = dict.fromkeys(columns, pa.float64())
        types |= {"user_id": pa.string(), "change": pa.string(), "rank": pa.int64()}
        file.seek(0)
        rows = pyarrow.csv.read_csv(file, convert_options=pyarrow.csv.ConvertOptions(column_types=types))
    return rows.set_column(0, "user_id", ids_from_text(rows["user_id"])).to_pandas()


def restore_list(artifact: Artifact, file: str) -> None:
    """If this file of the artifact is a list's Parquet or CSV form, write it anew from the other form."""
    folder = artifact.folder
    output = output_of(folder, artifact.name)
    for stored, published in LISTS.items():
        if file == stored:
            folder.write_table(stored, _read_list_csv(output, published))
        elif folder.url(file) == output.url(published):
            write_list_csv(output, published, folder.read_frame(stored))
