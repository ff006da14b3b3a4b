"""The lists of an artifact that names users, as they are stored and as they are published."""

from collections.abc import Mapping
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from conv_assets.people.directory import ALIAS_SCHEMA
from conv_assets.project import tables
from conv_assets.project.basics.ids import among
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.spreadsheet import ids_from_text, with_ids_as_text

CONTROL, HOLDOUT, CHANGES = "control.parquet", "holdout.parquet", "changes.parquet"
GROUPS = {"audience": tables.ROWS, "control": CONTROL, "holdout": HOLDOUT}
"""The files of those whom a campaign chose: its members, its control group, and those kept from all campaigns."""
LISTS = {tables.ROWS: "audience.csv", CONTROL: "control.csv", HOLDOUT: "holdout.csv", CHANGES: "changes.csv"}
"""Each list as it is stored, and as it is published."""


ALIASES = "aliases.parquet"
"""`user_id, person_id` for the further ids of those whom the artifact lists, if they have any."""


def output_of(folder: Folder, name: str) -> Folder:
    """Where the artifact of this name, `audience/KEY` or `holdout`, has its files to publish."""
    return folder / OUTPUT / name.replace("audience/", "audiences/", 1)


def write_rows(file: IO[bytes], rows: pa.Table) -> None:
    """Write CSV lines, with quotes only if some text needs them. No id in them reads as a formula."""
    rows = with_ids_as_text(rows)
    texts = (column for column in rows.columns if column.type in (pa.string(), pa.large_string()))
    quoted = any(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py() for column in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    # Given an empty first chunk, Arrow writes out its uninitialised buffer.
    pyarrow.csv.write_csv(rows.combine_chunks(), file, options)


def write_exact(folder: Folder, name: str, frame: pd.DataFrame) -> None:
    with folder.open(name, "wb") as file:
        file.write(f"{','.join(frame.columns)}\n".encode())
        write_rows(file, pa.Table.from_pandas(frame, preserve_index=False))


def write_lists(folder: Folder, name: str, lists: Mapping[str, pd.DataFrame]) -> None:
    """Store and publish some of the `LISTS`, as the artifact of this name."""
    for stored, rows in lists.items():
        folder.write_table(stored, rows)
        write_exact(output_of(folder, name), LISTS[stored], rows)


def write_aliases(folder: Folder, aliases: pd.DataFrame, listed: pd.Series) -> None:
    """Store those of the aliases that belong to the listed people."""
    if len(own := aliases[among(aliases["person_id"], listed)]):
        folder.write_table(ALIASES, own)


def read_aliases(folder: Folder) -> pd.DataFrame:
    return folder.read_frame(ALIASES) if folder.exists(ALIASES) else ALIAS_SCHEMA.empty_table().to_pandas()


def read_lists(folder: Folder) -> dict[str, pd.DataFrame]:
    return {stored: folder.read_frame(stored) for stored in LISTS if folder.exists(stored)}


def describe_lists(lists: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """The fields of `AudienceFacts` that follow from a campaign's lists."""
    scores, changes = lists[tables.ROWS]["score"], lists.get(CHANGES)
    return {
        "rows": len(scores),
        "control": len(lists.get(CONTROL, ())),
        "holdout": len(lists.get(HOLDOUT, ())),
        "mean_score": float(scores.mean()) if len(scores) else None,
        "lowest_score": float(scores.min()) if len(scores) else None,
        **{
            change: None if changes is None else int((changes["change"] == change).sum())
            for change in ("added", "removed")
        },
    }


def restore_list(artifact: Artifact, file: str) -> None:
    """If this file of the artifact is a list's Parquet or CSV form, write it anew from the other."""
    folder, output = artifact.folder, output_of(artifact.folder, artifact.name)
    for stored, published in LISTS.items():
        if file == stored:
            with output.open(published) as text:
                names = text.readline().decode().strip().split(",")
                types = dict.fromkeys(names, pa.float64())
                types |= {"user_id": pa.string(), "change": pa.string(), "rank": pa.int64()}
                text.seek(0)
                rows = pyarrow.csv.read_csv(
                    text, convert_options=pyarrow.csv.ConvertOptions(column_types=types)
                )
            rows = rows.set_column(0, "user_id", ids_from_text(rows["user_id"]))
            folder.write_table(stored, rows.to_pandas())
        elif folder.url(file) == output.url(published):
            write_exact(output, published, folder.read_frame(stored))
