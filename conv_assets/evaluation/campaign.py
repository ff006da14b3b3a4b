"""A campaign's evaluation: every model's AUC, the served model, and each model's calibration.

The artifact holds `rows.parquet` (the rows of `evaluation.csv`), `tests.parquet` (the same columns, for the
cold-start and out-of-time tests) and `held_out.parquet` (label, weight, fold, period, the served model's held-out
probability, and the user's number of events).
"""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets import tables
from conv_assets.evaluation.auc import cross_validated_auc
from conv_assets.evaluation.choice import DEFAULT, served_model
from conv_assets.folder import Folder
from conv_assets.models.calibration import fit_intercept, fit_slope, smoothed_rate, standardiser
from conv_assets.models.folds import FINAL, FOLDS, Split
from conv_assets.project import Project
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.store import Artifact
from conv_assets.training.campaign_models import FILE, MODELS, each_campaign, model_artifact
from conv_assets.training.pooled_fit import Pooled, require_built_from
from conv_assets.training.scoring import LinearModel

_FEWEST_NEGATIVES = 10
_PLAIN_SLOPE = 0.5
"""The slope expected of standardised scores that are not logits."""


@dataclass(frozen=True)
class _Calibrator:
    pooled: Pooled
    split: Split
    weights: np.ndarray

    def _expected_slope(self, model: str, deviation: float) -> float:
        is_logit = model != "local" and self.pooled.settings.loss == "logistic"
        return max(deviation, 0.02) if is_logit else _PLAIN_SLOPE

    def _line(self, held_out: np.ndarray, rows: np.ndarray, expected: float) -> tuple[float, float]:
        labels, weights = self.split.labels[rows], self.weights[rows]
        slope = fit_slope(held_out[rows], labels, expected)
        rate = smoothed_rate(labels.sum(), weights.sum(), self.pooled.artifact.meta["typical_rate"])
        return slope, fit_intercept(slope * held_out[rows], weights, rate)

    @property
    def usable(self) -> bool:
        return all(
            (~self.split.labels & (self.split.folds != fold)).sum() >= _FEWEST_NEGATIVES
            for fold in range(FOLDS)
        )

    def _standardised(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, deviation = standardiser(scores[~self.split.labels].astype(float))
        return self.split.held_out((scores - mean) / deviation), mean, deviation

    def final(self, model: str, scores: np.ndarray, raw: LinearModel) -> tuple[float, float]:
        """The slope and intercept that turn the final fit's scores into logits of conversion."""
        if self.usable:
            held_out, means, deviations = self._standardised(scores)
            mean, deviation = means[FINAL], deviations[FINAL]
            slope, intercept = self._line(
                held_out, np.arange(len(held_out)), self._expected_slope(model, deviation)
            )
        else:  # too few users were exposed: stand on a sample of all users
            reference = np.append(raw.logits(self.pooled.space.reference), 0).astype(float)
            mean, deviation = standardiser(reference)
            slope = self._expected_slope(model, float(deviation))
            rate = smoothed_rate(
                self.split.labels.sum(), self.weights.sum(), self.pooled.artifact.meta["typical_rate"]
            )
            intercept = fit_intercept(slope * (reference - mean) / deviation, np.ones(len(reference)), rate)
        return float(slope / deviation), float(intercept - slope * mean / deviation)

    def held_out(self, model: str, scores: np.ndarray) -> np.ndarray:
        """Each fold's probabilities, calibrated on the other folds."""
        probabilities = np.full(len(scores), np.nan)
        if self.usable:
            held_out, _, deviations = self._standardised(scores)
            for fold in range(FOLDS):
                inside = self.split.folds == fold
                slope, intercept = self._line(
                    held_out, ~inside, self._expected_slope(model, deviations[fold])
                )
                probabilities[inside] = expit(slope * held_out[inside] + intercept)
        return probabilities


def _row(
    campaign: Campaign, name: str, split: Split, scores: np.ndarray, rows: np.ndarray | None = None
) -> dict[str, Any]:
    labels = split.labels if rows is None else split.labels[rows]
    auc = asdict(cross_validated_auc(split, scores, rows))
    counts = {"positives": int(labels.sum()), "negatives": int((~labels).sum())}
    return {"campaign_id": campaign.id, "model": name, **auc, **counts}


def _write(
    project: Project, pooled: Pooled, campaign: Campaign, seed_set: SeedSet, folder: Folder
) -> dict[str, Any]:
    split, examples = seed_set.split, seed_set.examples()
    arrays = {
        model: model_artifact(project, model, campaign.key).folder.read_arrays(FILE) for model in MODELS
    }
    events = seed_set.events()
    scores = {model: arrays[model]["scores"] for model in MODELS} | {"most_active": events}
    scores |= {name: each for name, each in arrays["local"].items() if name.startswith("local_")}
    served: str = project.settings.models.serve
    if served == "auto":
        inner_auc = {model: arrays[model]["inner_auc"] for model in MODELS}
        served = served_model(inner_auc, int((split.training(FINAL) & split.labels).sum()))
    if served == "local" and not arrays["local"]["weights"].any():
        served = DEFAULT
    rows = pd.DataFrame([_row(campaign, name, split, each) for name, each in scores.items()])
    folder.write_table(tables.ROWS, rows.assign(served=rows["model"] == served))

    tests = [_row(campaign, "cold_start", split, arrays[DEFAULT]["cold_start"])]
    if "out_of_time" in arrays[DEFAULT]:
        late = split.days >= pooled.artifact.meta["cutoff_day"]
        tests.append(_row(campaign, "out_of_time", split, arrays[DEFAULT]["out_of_time"], late))
        tests.append(_row(campaign, "out_of_time_most_active", split, events, late))
    folder.write_table("tests.parquet", pd.DataFrame(tests))

    calibrator = _Calibrator(pooled, split, examples["weight"].to_numpy())
    held_out = examples[["label", "weight", "fold", "period"]]
    folder.write_table(
        "held_out.parquet",
        held_out.assign(probability=calibrator.held_out(served, scores[served]), events=events),
    )
    lines = {
        model: calibrator.final(model, scores[model], LinearModel.raw(project, model, campaign.key))
        for model in MODELS
    }
    aucs = {
        row["model"]: None if np.isnan(row["auc"]) else row["auc"]
        for row in [*rows.to_dict("records"), *tests]
    }
    return {"rows": len(rows), "served": served, "auc": aucs, "calibration": lines}


def _evaluate(project: Project, pooled: Pooled, campaign: Campaign) -> Artifact:
    seed_set = SeedSet.open(project, campaign.key)
    models = [model_artifact(project, model, campaign.key) for model in MODELS]
    for model in models:
        require_built_from(model, seed_set.artifact)
    for model in models[1:]:
        require_built_from(model, pooled.artifact)
    return project.store.build(
        f"evaluation/{campaign.key}",
        partial(_write, project, pooled, campaign, seed_set),
        inputs=[pooled.artifact, seed_set.artifact, *models],
        params=project.settings.models.serve,
    )


def build_evaluations(project: Project, campaigns: list[Campaign]) -> list[Artifact]:
    return each_campaign(project, "Evaluations", partial(_evaluate, project, Pooled.open(project)), campaigns)
