"""Both models on the last days, as they stood before them, and how a model decays without updates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.response.metrics import METRICS, calibration_bins, measure
from conv_assets.response.training import TARGETS, Trained, read_sample
from conv_assets.roster import read_roster

NAME = "response_evaluation"
_COUNTS = ["rows", "positives", "predicted"]
_COLUMNS = {
    "rows": ["model", "campaign_id", "first_day", *_COUNTS, *METRICS, "rate"],
    "calibration": ["model", "rows", "positives", "predicted", "observed"],
    "decay": ["model", "trained_on", "day", "version", *_COUNTS, *METRICS],
}


class ResponseFacts(Facts):
    """The figures are for all campaigns together, and absent where there is no model."""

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


def _evaluate(scope: Scope, target: str, trained: Trained) -> Iterator[tuple[str, list[dict[Any, Any]]]]:
    """Rows for each of the tables."""
    rows, campaigns = read_sample(scope, target), list(read_roster(scope).campaigns.values())
    served_by = np.array([trained.group_of(campaign.key) for campaign in campaigns])
    scores = np.full(len(rows), np.nan)
    for group in trained.groups:
        record = trained.record(group)
        tested = (served_by == group)[rows.campaign] & (rows.day >= record["schedule"]["test"])
        scores[tested] = trained.model(group, "test").scores(rows[tested].fields)
        yield "decay", [{"trained_on": group, **row} for day in record["days"].values() for row in day]
    rows, scores = replace(rows, fields={})[~np.isnan(scores)], scores[~np.isnan(scores)]
    by_campaign = pd.Series(rows.campaign).groupby(rows.campaign).indices
    for campaign_id, at in [(None, slice(None)), *((campaigns[c].id, at) for c, at in by_campaign.items())]:
        first_day = str(day_date(rows.day[at][0]))
        # Unlike `predicted`, this counts the conversions that young clicks have yet to bring.
        rate = float(np.average(expit(scores[at]), weights=rows[at].weight))
        about = {"campaign_id": campaign_id, "first_day": first_day, "rate": rate}
        yield "rows", [about | measure(scores[at], rows[at])]
    yield "calibration", calibration_bins(scores, rows).to_dict("records")


def write_response_evaluation(scope: Scope, folder: Folder) -> ResponseFacts:
    """One row per model and campaign: auROC, auPRC, log loss and calibration, on later days than it learned from.

    The row with no campaign is for all of them together.
    """
    models = {target: scope.store.get(f"{target}_model") for target in TARGETS}
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in _COLUMNS}
    for target, artifact in models.items():
        if Trained(artifact).groups:
            for name, rows in _evaluate(scope, target, Trained(artifact)):
                found[name] += [{"model": target, **row} for row in rows]
    frames = {name: pd.DataFrame(found[name], columns=columns) for name, columns in _COLUMNS.items()}
    for name, frame in frames.items():
        folder.write_table(f"{name}.parquet", frame)
    if found["rows"]:
        ranking = {target: each.folder.read_frame(tables.ROWS) for target, each in models.items()}
        features = pd.concat(ranking, names=["model"]).reset_index("model")
        for name, frame in {"evaluation": frames["rows"], "features": features}.items():
            write_csv(folder, f"output/response/{name}.csv", frame)
    overall = {
        f"{row['model']}_{metric}": row[metric]
        for row in found["rows"]
        for metric in METRICS
        if row["campaign_id"] is None and not np.isnan(row[metric])
    }
    status = "ok" if found["rows"] else Trained(models["click"]).facts.status
    return ResponseFacts(status=status, rows=len(found["rows"]), **overall)
