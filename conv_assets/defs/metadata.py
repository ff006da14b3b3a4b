"""The metadata that the UI shows of an artifact. Dagster's database gets no user's data."""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import pandas as pd
import pyarrow.parquet as pq

from conv_assets.audiences.overrides import audience_settings
from conv_assets.evaluation.checks import stored_checks
from conv_assets.project import Project, Stage
from conv_assets.project.asset_tables import asset_table
from conv_assets.project.store import Artifact
from conv_assets.report.advice import Recommendation
from conv_assets.report.ui import campaign_markdown, markdown_table
from conv_assets.roster import Campaign
from conv_assets.stages import graph
from conv_assets.training.campaign_models import MODEL_ASSETS
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.weights import strongest_weights

_PREVIEW_ROWS = 10
_PREVIEW_CHARACTERS = 80
_MAX_LIST_LENGTH = 50
_PREVIEWED = {
    "creatives",
    "campaigns",
    "campaign_roster",
    "landing_pages",
    "campaign_vectors",
    "conversion_delays",
    "forecast",
    "evaluation",
    "id_churn",
    "response_evaluation",
}
"""The stages whose rows describe campaigns. Any other may hold what users did or are, so it shows no row."""


def from_facts(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Return facts as Dagster metadata. Missing and empty values are left out, and a long list is only counted."""
    metadata: dict[str, Any] = {}
    for name, value in facts.items():
        if value is None or (isinstance(value, list | dict) and not value):
            continue
        if isinstance(value, list) and len(value) > _MAX_LIST_LENGTH:
            metadata[name] = len(value)
        elif isinstance(value, list | dict):
            metadata[name] = dg.MetadataValue.json(value)
        elif isinstance(value, float):
            metadata[name] = float(f"{value:.5g}")
        else:
            metadata["dagster/row_count" if name == "rows" else name] = value
    return metadata


def recommendation(advice: Recommendation) -> dict[str, Any]:
    """Return the metadata that shows a campaign's recommendation, its reason, and the figures behind it."""
    return {"recommendation": str(advice.status), "because": advice.text} | from_facts(advice.figures)


def _markdown(rows: pd.DataFrame) -> dg.MetadataValue:
    return dg.MetadataValue.md(markdown_table(rows))


def _table(project: Project, stage: Stage, artifact: Artifact) -> dict[str, Any]:
    """Return the path and columns of the artifact's table and, if it describes campaigns, its first rows."""
    table = asset_table(project, stage, artifact)
    if not table.files:
        return {}
    urls = table.urls
    metadata: dict[str, Any] = {
        "path": dg.MetadataValue.path(urls[0]),
        "dagster/column_schema": dg.TableSchema(
            [dg.TableColumn(field.name, str(field.type)) for field in table.schema]
        ),
    }
    if len(urls) > 1:
        metadata["all_paths"] = dg.MetadataValue.json(urls)
    folder, file = table.files[0]
    if stage.name in _PREVIEWED and file.endswith(".parquet"):
        with folder.open(file) as source:
            batch = next(pq.ParquetFile(source).iter_batches(_PREVIEW_ROWS), None)
        if batch:
            metadata["preview"] = _markdown(batch.to_pandas().map(_shortened))
    return metadata


def _shortened(cell: object) -> object:
    return cell[:_PREVIEW_CHARACTERS] if isinstance(cell, str) else cell


def _evaluation(project: Project, artifact: Artifact, campaign: Campaign) -> dict[str, Any]:
    """Return the campaign's checks and charts, and every AUC as a figure that the UI can plot over time."""
    facts = EvaluationFacts.of(artifact)
    checks = [
        (check.name, "passed" if check.passed else "FAILED", check.message)
        for check in stored_checks(project, campaign.key)
    ]
    return {
        **from_facts({"auc": facts.served_auc, "no_auc_because": facts.no_auc_because}),
        "checks": _markdown(pd.DataFrame(checks, columns=["check", "result", "finding"])),
        "charts": dg.MetadataValue.md(campaign_markdown(project, campaign.key)),
        **from_facts({f"auc_{model}": auc for model, auc in facts.auc.items()}),
    }


def _weights(project: Project, artifact: Artifact, campaign: Campaign) -> dict[str, Any]:
    """Return a linear model's strongest weights, without the features that too few users hold to be shown."""
    weights = strongest_weights(artifact, audience_settings(project, campaign).explain_min_users)
    return {} if weights is None or weights.empty else {"strongest_weights": _markdown(weights)}


def describe(project: Project, stage: Stage, artifact: Artifact, campaign: Campaign | None) -> dict[str, Any]:
    """Return the metadata of an artifact's materialization: its facts, and the path and columns of its table."""
    metadata = from_facts(stage.facts.of(artifact).for_display())
    if campaign:
        if stage.name == graph.evaluation.name:
            metadata.pop("auc", None)
            metadata = _evaluation(project, artifact, campaign) | metadata
        elif stage.name in MODEL_ASSETS:
            metadata = _weights(project, artifact, campaign) | metadata
        metadata = {"campaign": campaign.name} | metadata
    return metadata | _table(project, stage, artifact)
