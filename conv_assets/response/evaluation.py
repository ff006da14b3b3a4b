"""Evaluating the click and conversion models on the last days, and how they decay without updates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.project import tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.response.labels import read_clicks, read_views
from conv_assets.response.metrics import METRICS, calibration_bins, measure
from conv_assets.response.sample import LabelledRows
from conv_assets.response.training import ResponseModels
from conv_assets.roster import Roster
from conv_assets.seeds.delays import Delays

_COUNTS = ["rows", "positives", "predicted"]
_COLUMNS = {
    "rows": ["model", "campaign_id", "first_day", *_COUNTS, *METRICS, "rate"],
    "calibration": ["model", "rows", "positives", "predicted", "observed"],
    "decay": ["model", "trained_on", "day", "version", *_COUNTS, *METRICS],
}


class ResponseFacts(Facts):
    """The facts of `response_evaluation`. They are for all campaigns together, and None where there is no model."""

    status: str
    rows: int
    click_auroc: float | None = None
    click_auprc: float | None = None
    click_log_loss: float | None = None
    click_normalised_log_loss: float | None = None
    click_calibration: float | None = None
    conversion_auroc: float | None = None
    conversion_auprc: float | None = None
    conversion_log_loss: float | None = None
    conversion_normalised_log_loss: float | None = None
    conversion_calibration: float | None = None


def _evaluate(trained: ResponseModels, rows: LabelledRows, roster: Roster) -> dict[str, list[dict[Any, Any]]]:
    """Score the test days with the models as they stood before them. Returns the records of each of `_COLUMNS`."""
    campaigns = list(roster.campaigns.values())
    served_by = np.array([trained.group_of(campaign.key) for campaign in campaigns])
    scores = np.full(len(rows), np.nan)
    decay = []
    for group in trained.groups:
        record = trained.record(group)
        tested = (served_by == group)[rows.campaign] & (rows.day >= record["schedule"]["test"])
        scores[tested] = trained.model(group, "test").scores(rows[tested].fields)
        decay += [{"trained_on": group, **row} for day in record["days"].values() for row in day]

    is_scored = ~np.isnan(scores)
    rows = replace(rows, fields={})[is_scored]
    scores = scores[is_scored]
    metrics = [_metrics_row(None, scores, rows)]
    for position, selected in pd.Series(rows.campaign).groupby(rows.campaign).indices.items():
        metrics.append(_metrics_row(campaigns[position].id, scores[selected], rows[selected]))
    return {"rows": metrics, "calibration": calibration_bins(scores, rows).to_dict("records"), "decay": decay}


def _metrics_row(campaign_id: str | None, scores: np.ndarray, rows: LabelledRows) -> dict[str, Any]:
    # Unlike `predicted`, the rate counts the conversions that young clicks have yet to bring.
    rate = float(np.average(expit(scores), weights=rows.weight))
    first_day = str(day_date(rows.day[0]))
    return {"campaign_id": campaign_id, "first_day": first_day, "rate": rate, **measure(scores, rows)}


def write_response_evaluation(
    models: Mapping[str, Artifact], labelled: Artifact, delays: Delays, roster: Roster, folder: Folder
) -> ResponseFacts:
    """Write the metrics by campaign, the calibration bins and the decay by day, of each model that exists.

    Args:
        models: The artifacts of the models, by "click" and "conversion".
        labelled: The artifact of `labelled_impressions`.
        delays: The curves by which young clicks are discounted.
        roster: The campaigns, in the order in which the labelled rows number them.
        folder: Where the tables go.
    """
    records: dict[str, list[dict[str, Any]]] = {name: [] for name in _COLUMNS}
    for target, artifact in models.items():
        trained = ResponseModels(artifact)
        if not trained.groups:
            continue
        rows = read_views(labelled) if target == "click" else read_clicks(labelled, roster, delays)
        for name, table in _evaluate(trained, rows, roster).items():
            records[name] += [{"model": target, **row} for row in table]
    frames = {name: pd.DataFrame(records[name], columns=columns) for name, columns in _COLUMNS.items()}
    for name, frame in frames.items():
        folder.write_table(f"{name}.parquet", frame)
    if not records["rows"]:
        return ResponseFacts(status=ResponseModels(models["click"]).facts.status, rows=0)

    rankings = {target: artifact.folder.read_frame(tables.ROWS) for target, artifact in models.items()}
    write_csv(folder, "output/response/evaluation.csv", frames["rows"])
    write_csv(
        folder, "output/response/features.csv", pd.concat(rankings, names=["model"]).reset_index("model")
    )
    overall = {
        f"{row['model']}_{metric}": row[metric]
        for row in records["rows"]
        for metric in METRICS
        if row["campaign_id"] is None and not np.isnan(row[metric])
    }
    return ResponseFacts(status="ok", rows=len(records["rows"]), **overall)
