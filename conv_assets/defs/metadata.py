"""What the UI shows of an artifact: its facts, row count and schema. Dagster's database gets no user's data."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from conv_assets.project import Project, Stage, tables
from conv_assets.project.store import Artifact
from conv_assets.report.ui import campaign_markdown, markdown_table
from conv_assets.roster import Campaign
from conv_assets.stages import graph
from conv_assets.training.evaluation_facts import EvaluationFacts

_PREVIEW_ROWS, _PREVIEW_CHARACTERS, _LONGEST_LIST = 10, 80, 50
_PREVIEWED = {
    *("creatives", "campaigns", "campaign_roster", "landing_pages", "campaign_vectors"),
    *("conversion_delays", "evaluation", "id_churn", "response_evaluation"),
}
"""The stages whose rows describe campaigns. Any other may hold what users did or are, so it shows no row."""


def values(facts: Mapping[str, Any]) -> dict[str, Any]:
    """As Dagster takes them. What is missing or empty is left out, and a long list is only counted."""
    shown: dict[str, Any] = {}
    for name, value in facts.items():
        if isinstance(value, list | dict) and not value:
            continue
        if isinstance(value, list) and len(value) > _LONGEST_LIST:
            shown[name] = len(value)
        elif isinstance(value, list | dict):
            shown[name] = dg.MetadataValue.json(value)
        elif isinstance(value, float):
            shown[name] = float(f"{value:.5g}")
        elif value is not None:
            shown["dagster/row_count" if name == "rows" else name] = value
    return shown


def _table(project: Project, stage: Stage, artifact: Artifact) -> dict[str, Any]:
    """The schema of the artifact's first table and, if it is about campaigns, its first rows."""
    if stage.name in tables.LOGS:
        artifact = tables.event_slices(project, stage.name)[-1]
    files = [name for name in artifact.sizes if name.endswith(".parquet") and "/" not in name]
    if not files:
        return {}
    with artifact.folder.open(min(files, key=lambda name: not name.startswith("rows"))) as source:
        parquet = pq.ParquetFile(source)
        columns = [dg.TableColumn(field.name, str(field.type)) for field in parquet.schema_arrow]
        shown: dict[str, Any] = {"dagster/column_schema": dg.TableSchema(columns)}
        if stage.name in _PREVIEWED and (batch := next(parquet.iter_batches(_PREVIEW_ROWS), None)):
            rows = batch.to_pandas().map(
                lambda cell: cell[:_PREVIEW_CHARACTERS] if isinstance(cell, str) else cell
            )
            shown["preview"] = dg.MetadataValue.md(markdown_table(rows))
    return shown


def _evaluation(project: Project, artifact: Artifact, campaign: Campaign) -> dict[str, Any]:
    """Each AUC as a figure of its own, which the UI can plot over time, and the campaign's charts."""
    facts = EvaluationFacts.of(artifact)
    first = {"auc": facts.served_auc, "no_auc_because": facts.no_auc_because}
    charts = {"charts": dg.MetadataValue.md(campaign_markdown(project, campaign.key))}
    return values(first) | charts | values({f"auc_{model}": auc for model, auc in facts.auc.items()})


def describe(project: Project, stage: Stage, artifact: Artifact, campaign: Campaign | None) -> dict[str, Any]:
    shown = ({"campaign": campaign.name} if campaign else {}) | values(stage.facts.of(artifact).for_people())
    if stage is graph.evaluation and campaign:
        shown.pop("auc", None)
        shown = _evaluation(project, artifact, campaign) | shown
    return shown | _table(project, stage, artifact)
