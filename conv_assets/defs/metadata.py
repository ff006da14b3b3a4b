"""What the UI shows of an artifact: its facts, row count and schema. Dagster's database gets no user's data."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.report.ui import markdown_table
from conv_assets.store import Artifact

_PREVIEW_ROWS, _PREVIEW_CHARACTERS, _LONGEST_LIST = 10, 80, 50
_PREVIEWED = {
    *("creatives", "campaigns", "campaign_roster", "landing_pages", "campaign_vectors"),
    *("conversion_delays", "evaluation", "id_churn", "response_evaluation"),
}
"""The assets whose rows describe campaigns. Any other may hold what users did or are, so it shows no row."""


def facts(meta: Mapping[str, Any]) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for name, value in meta.items():
        if name == "rows":
            shown["dagster/row_count"] = value
        elif name == "samples":  # of dropped rows: where they are, but not what they hold
            places = [{key: each.get(key) for key in ("reason", "file", "row")} for each in value]
            shown[name] = dg.MetadataValue.json(places)
        elif isinstance(value, int) and (name == "as_of" or name.endswith("_day")):
            shown[name] = str(day_date(value))
        elif isinstance(value, list):
            shown[name] = dg.MetadataValue.json(value) if len(value) <= _LONGEST_LIST else len(value)
        elif isinstance(value, dict):
            shown[name] = dg.MetadataValue.json(value)
        elif value is not None:
            shown[name] = value
    return shown


def table(artifact: Artifact, file: str = tables.ROWS) -> dict[str, Any]:
    """The schema of one of the artifact's tables and, if it is about campaigns, its first rows."""
    if not artifact.folder.exists(file):
        return {}
    with artifact.folder.open(file) as source:
        parquet = pq.ParquetFile(source)
        columns = [dg.TableColumn(field.name, str(field.type)) for field in parquet.schema_arrow]
        shown: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns)}
        is_previewed = artifact.name.partition("/")[0] in _PREVIEWED
        if is_previewed and (batch := next(parquet.iter_batches(_PREVIEW_ROWS), None)):
            rows = batch.to_pandas().map(
                lambda cell: cell[:_PREVIEW_CHARACTERS] if isinstance(cell, str) else cell
            )
            shown["preview"] = dg.MetadataValue.md(markdown_table(rows))
    return shown


def describe(artifact: Artifact, file: str = tables.ROWS) -> dict[str, Any]:
    return facts(artifact.meta) | table(artifact, file)
