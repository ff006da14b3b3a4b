"""Evaluating the click and conversion models on the last days, and how they decay without updates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.project import tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.response.labels import VALUES
from conv_assets.response.metrics import METRICS, calibration_bins, measure
from conv_assets.response.sample import LabelledRows
from conv_assets.response.training import SHARED, ResponseModels
from conv_assets.roster import Roster

RATES = "rates.parquet"
_COUNTS = ["rows", "positives", "predicted"]
_COLUMNS = {
    "rows": ["model", "campaign_id", "first_day", *_COUNTS, *METRICS, "rate"],
    "calibration": ["model", "rows", "positives", "predicted", "observed"],
    "decay": ["model", "trained_on", "day", "version", *_COUNTS, *METRICS],
    "parts": ["model", "trained_on", "part", "weight", *_COUNTS, *METRICS],
    "rates": ["model", "campaign_id", "basis", "rows", "rate"],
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
    outages: tuple[str, ...] = ()
    """A clause for each run of days that was left out, since a campaign's responses were lost."""


def _evaluate(trained: ResponseModels, roster: Roster) -> dict[str, list[dict[Any, Any]]]:
    """Measure what would have been served on the test days. Returns the records of each of `_COLUMNS`."""
    campaigns = list(roster.campaigns.values())
    scores_by_group, rows_by_group = zip(*map(trained.tested, trained.groups), strict=True)
    scores, rows = np.concatenate(scores_by_group), LabelledRows.concatenate(rows_by_group)
    metrics = [_metrics_row(None, scores, rows)]
    for position, selected in pd.Series(rows.campaign).groupby(rows.campaign).indices.items():
        metrics.append(_metrics_row(campaigns[position].id, scores[selected], rows[selected]))
    decay, parts = [], []
    for group in trained.groups:
        record, weights = trained.record(group), trained.blend(group).part_weights
        decay += [{"trained_on": group, **row} for day in record["days"].values() for row in day]
        parts += [
            {"trained_on": group, "weight": weights.get(row["part"]), **row} for row in record["comparison"]
        ]
    return {
        "rows": metrics,
        "calibration": calibration_bins(scores, rows).to_dict("records"),
        "decay": decay,
        "parts": parts,
        "rates": _served_rates(trained),
    }


def _served_rates(trained: ResponseModels) -> list[dict[str, Any]]:
    """Return the mean rate that each campaign is served now. The row without a campaign is for a new one."""
    rates: dict[str | None, tuple[str, int, float]] = {}
    if SHARED in trained.groups:
        rates[None] = "other campaigns", 0, trained.blend(SHARED).overall_rate
    for group in trained.groups:
        for campaign_id, rate in trained.blend(group).own_rates.items():
            rates[campaign_id] = "earlier days", 0, rate
        for campaign_id, (rows, rate) in trained.record(group)["latest_rates"].items():
            rates[campaign_id] = "latest days", rows, rate
    for campaign_id, rate in trained.untracked_rates.items():
        rates[campaign_id] = "nothing tracked", 0, rate
    return [
        {"campaign_id": campaign_id, "basis": basis, "rows": rows, "rate": rate}
        for campaign_id, (basis, rows, rate) in rates.items()
    ]


def _metrics_row(campaign_id: str | None, scores: np.ndarray, rows: LabelledRows) -> dict[str, Any]:
    # Unlike `predicted`, the rate counts the conversions that young clicks have yet to bring.
    rate = float(np.average(expit(scores), weights=rows.weight))
    first_day = str(day_date(rows.day.min()))
    return {"campaign_id": campaign_id, "first_day": first_day, "rate": rate, **measure(scores, rows)}


def write_response_evaluation(
    models: Mapping[str, Artifact], labelled: Artifact, roster: Roster, folder: Folder
) -> ResponseFacts:
    """Write the tables of each model that exists.

    They are the metrics by campaign, the calibration bins, the decay by day, the metrics of the blend's parts, and
    the campaigns' mean rates and values.

    Args:
        models: The artifacts of the models, by "click" and "conversion".
        labelled: The artifact of `labelled_impressions`.
        roster: The campaigns, in the order in which the labelled rows number them.
        folder: Where the tables go.
    """
    records: dict[str, list[dict[str, Any]]] = {name: [] for name in _COLUMNS}
    outages: tuple[str, ...] = ()
    for target, artifact in models.items():
        trained = ResponseModels(artifact)
        outages += tuple(outage.describe(target) for outage in trained.facts.outages)
        if not trained.groups:
            continue
        for name, table in _evaluate(trained, roster).items():
            records[name] += [{"model": target, **row} for row in table]
    frames = {name: pd.DataFrame(records[name], columns=columns) for name, columns in _COLUMNS.items()}
    for name, frame in frames.items():
        folder.write_table(f"{name}.parquet", frame)
    folder.write_table(VALUES, labelled.folder.read_table(VALUES))
    if not records["rows"]:
        return ResponseFacts(status=ResponseModels(models["click"]).facts.status, rows=0, outages=outages)

    rankings = {target: artifact.folder.read_frame(tables.ROWS) for target, artifact in models.items()}
    write_csv(folder, "output/response/evaluation.csv", frames["rows"])
    write_csv(folder, "output/response/models.csv", frames["parts"])
    write_csv(
        folder, "output/response/features.csv", pd.concat(rankings, names=["model"]).reset_index("model")
    )
    overall = {
        f"{row['model']}_{metric}": row[metric]
        for row in records["rows"]
        for metric in METRICS
        if row["campaign_id"] is None and not np.isnan(row[metric])
    }
    return ResponseFacts(status="ok", rows=len(records["rows"]), outages=outages, **overall)
