"""Metrics of predicted rates. Sampled negatives count by their weight, and labels that may still change by maturity.

`scores` are the true logits of `rows`, as a model gives them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.evaluation.auc import FEWEST_CONVERTERS
from conv_assets.response.model import observed_logit
from conv_assets.response.sample import LabelledRows

Array = np.ndarray
METRICS = ["auroc", "auprc", "log_loss", "normalised_log_loss", "calibration"]


def sample_loss(scores: Array, rows: LabelledRows) -> float:
    """Return the negative log-likelihood of the rows as they were sampled."""
    logits, _ = observed_logit(scores, rows)
    return float(np.logaddexp(0, np.where(rows.label, -logits, logits)).sum())


def _loss(probability: Array, label: Array, weight: Array) -> float:
    return float(-weight @ np.log(np.maximum(np.where(label, probability, 1 - probability), 1e-15)))


def _best_constant_loss(rows: LabelledRows) -> float:
    """Return the loss of the best single rate p for all rows.

    It solves positives / p = Σ F / (1 − pF) over the negatives, whose maturity is F.
    """
    label, weight = rows.label, rows.weight
    positives = label.sum()
    negative_weight = weight[~label]
    maturity = rows.maturity[~label]
    rate = positives / weight.sum()
    previous = 0.0
    while abs(rate - previous) > 1e-7 * rate and rate < 1 - 1e-9:
        negatives = (1 - rate) * (negative_weight @ (maturity / (1 - rate * maturity)))
        rate, previous = positives / (positives + negatives), rate
    return _loss(rate * rows.maturity, label, weight)


def measure(scores: Array, rows: LabelledRows) -> dict[str, float]:
    """Return the counts `rows`, `positives` and `predicted`, and the `METRICS`.

    `normalised_log_loss` is the log loss over that of the best constant rate, and `calibration` is predicted over
    observed positives. With too few rows of either class the metrics are NaN.
    """
    label = rows.label
    weight = rows.weight
    probability = expit(scores) * rows.maturity
    positives = int(label.sum())
    total = float(weight.sum())
    predicted = float(weight @ probability)
    counts = {"rows": round(total), "positives": positives, "predicted": predicted}
    if min(positives, len(rows) - positives) < FEWEST_CONVERTERS:
        return counts | dict.fromkeys(METRICS, np.nan)
    _, rank = np.unique(-scores, return_inverse=True)
    hits = np.bincount(rank, label)
    misses = np.bincount(rank, np.where(label, 0, weight))
    loss = _loss(probability, label, weight)
    return counts | {
        "auroc": float(misses @ (hits.cumsum() - hits / 2) / (positives * misses.sum())),
        "auprc": float(hits @ (hits.cumsum() / (hits + misses).cumsum()) / positives),
        "log_loss": loss / total,
        "normalised_log_loss": loss / _best_constant_loss(rows),
        "calibration": predicted / positives,
    }


def calibration_bins(scores: Array, rows: LabelledRows, bins: int = 10) -> pd.DataFrame:
    """Return the predicted and the observed rate in equal shares of the rows, from the lowest prediction up."""
    order = np.argsort(scores, kind="stable")
    rows = replace(rows, fields={})[order]
    weight = rows.weight
    mature = rows.weight * rows.maturity
    columns = {
        "rows": weight,
        "positives": rows.label,
        "mature": mature,
        "expected": mature * expit(scores[order]),
    }
    sums = pd.DataFrame(columns).groupby(((weight.cumsum() - weight) * bins / weight.sum()).astype(int)).sum()
    rates = {"predicted": sums["expected"] / sums["mature"], "observed": sums["positives"] / sums["mature"]}
    return sums[["rows", "positives"]].round().astype(int).assign(**rates).reset_index(drop=True)
