"""What the UI shows of an artifact: its facts, row count, schema and first rows."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.report.ui import markdown_table
from conv_assets.store import Artifact

_PREVIEW_ROWS, _PREVIEW_CHARACTERS, _LONGEST_LIST = 10, 80, 50
_CONTACT_COLUMNS = {"email", "phone", "device_id"}


def facts(meta: Mapping[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for name, value in meta.items():
        if name == "rows":
            shown["dagster/row_count"] = value
        elif isinstance(value, int) and (name == "as_of" or name.endswith("_day")):
            shown[name] = str(day_date(value))
        elif isinstance(value, list):
            shown[name] = dg.MetadataValue.json(value) if len(value) <= _LONGEST_LIST else len(value)
        elif isinstance(value, dict):
            shown[name] = dg.MetadataValue.json(value)
        elif value is not None:
            shown[name] = value
    return shown


def table(artifact: Artifact, file: str = tables.ROWS, preview: bool = True) -> dict[str, Any]:
    """Contact columns are never previewed."""
    if not artifact.folder.exists(file):
        return {}
    with artifact.folder.open(file) as source:
        parquet = pq.ParquetFile(source)
        columns = [dg.TableColumn(field.name, str(field.type)) for field in parquet.schema_arrow]
        shown: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns)}
        names = [column.name for column in columns if column.name not in _CONTACT_COLUMNS]
        if preview and (batch := next(parquet.iter_batches(_PREVIEW_ROWS, columns=names), None)):
            rows = batch.to_pandas().map(
                lambda cell: cell[:_PREVIEW_CHARACTERS] if isinstance(cell, str) else cell
            )
            shown["preview"] = dg.MetadataValue.md(markdown_table(rows))
    return shown


def describe(artifact: Artifact, file: str = tables.ROWS) -> dict[str, Any]:
    return facts(artifact.meta) | table(artifact, file)
