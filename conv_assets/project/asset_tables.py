"""Finding and reading the table that an asset holds.

By convention it is `rows.parquet`, or the parts `rows/*.parquet`, in the asset's artifact. A log's rows are in its
slices, where a large one goes on in `rows-1.parquet`. A stage may declare another Parquet or CSV file as its `table`.
"""

import re
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from conv_assets.project.scope import Scope
from conv_assets.project.stage import Declaration
from conv_assets.project.store import Artifact, Folder

_CONVENTIONAL = re.compile(r"rows(-\d+|/[^/]+)?\.parquet")
_TEXT_COLUMNS = dict.fromkeys(("campaign_id", "name"), pa.string())
"""Columns of a CSV file that stay text even if they look like numbers."""


@dataclass(frozen=True)
class AssetTable:
    """The files of one artifact's table, in order, each as a folder and a name in it. There may be none."""

    files: list[tuple[Folder, str]]

    @property
    def urls(self) -> list[str]:
        """The paths or addresses of the files, as pandas and DuckDB take them."""
        return [folder.url(name) for folder, name in self.files]

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types. They are the last file's, which in a log has the newest columns."""
        if not self.files:
            return pa.schema([])
        folder, name = self.files[-1]
        if name.endswith(".csv"):
            return _read_file(folder, name).schema
        with folder.open(name) as file:
            return pq.read_schema(file)

    def read(self) -> pd.DataFrame:
        """Load all rows into memory. A column that only some files have is null in the others."""
        if not self.files:
            return pd.DataFrame()
        parts = [_read_file(folder, name) for folder, name in self.files]
        return pa.concat_tables(parts, promote_options="permissive").to_pandas()


def _read_file(folder: Folder, name: str) -> pa.Table:
    if not name.endswith(".csv"):
        return folder.read_table(name)
    with folder.open(name) as file:
        return csv.read_csv(
            file,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=_TEXT_COLUMNS),
        )


def _table_files(artifact: Artifact, declared: str | None) -> list[tuple[Folder, str]]:
    stored = artifact.sizes or artifact.folder.files()
    names = [name for name in stored if (name == declared if declared else _CONVENTIONAL.fullmatch(name))]
    names.sort(key=lambda name: (len(name), name))  # part 2 comes before part 10
    return [(artifact.folder, name) for name in names]


def asset_table(scope: Scope, stage: Declaration, artifact: Artifact) -> AssetTable:
    """Return the table of one of the stage's artifacts. No file is opened until its schema or rows are asked for."""
    files = _table_files(artifact, stage.table)
    if not files:
        files = [file for name in artifact.slices for file in _table_files(scope.store.get(name), None)]
    return AssetTable(files)
