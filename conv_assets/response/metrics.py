"""How good predicted rates are. Sampled negatives count by weight, and waiting labels by maturity."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from conv_assets.evaluation.auc import FEWEST_CONVERTERS
from conv_assets.response.model import observed_logit
from conv_assets.response.sample import Sample

Array = np.ndarray
METRICS = ["auroc", "auprc", "log_loss", "normalised_log_loss", "calibration"]


def sample_loss(scores: Array, rows: Sample) -> float:
    """The negative log-likelihood of the rows as they were sampled."""
    seen, _ = observed_logit(scores, rows)
    return float(np.logaddexp(0, np.where(rows.label, -seen, seen)).sum())


def _loss(chance: Array, label: Array, weight: Array) -> float:
    return float(-weight @ np.log(np.maximum(np.where(label, chance, 1 - chance), 1e-15)))


def _best_constant_loss(rows: Sample) -> float:
    """The rate p solves positives / p = Σ F / (1 − pF) over the negatives, whose maturity is F."""
    label, weight = rows.label, rows.weight
    positives, waiting, mature = label.sum(), weight[~label], rows.maturity[~label]
    rate, before = positives / weight.sum(), 0.0
    while abs(rate - before) > 1e-7 * rate and rate < 1 - 1e-9:
        negatives = (1 - rate) * (waiting @ (mature / (1 - rate * mature)))
        rate, before = positives / (positives + negatives), rate
    return _loss(rate * rows.maturity, label, weight)


def measure(scores: Array, rows: Sample) -> dict[str, float]:
    """`calibration` is predicted over observed positives. Too few of either class give no metrics."""
    label, weight, chance = rows.label, rows.weight, expit(scores) * rows.maturity
    positives, total, predicted = int(label.sum()), float(weight.sum()), float(weight @ chance)
    counts = {"rows": round(total), "positives": positives, "predicted": predicted}
    if min(positives, len(rows) - positives) < FEWEST_CONVERTERS:
        return counts | dict.fromkeys(METRICS, np.nan)
    _, rank = np.unique(-scores, return_inverse=True)
    hits, misses = np.bincount(rank, label), np.bincount(rank, weight * ~label)
    loss = _loss(chance, label, weight)
    return counts | {
        "auroc": float(misses @ (hits.cumsum() - hits / 2) / (positives * misses.sum())),
        "auprc": float(hits @ (hits.cumsum() / (hits + misses).cumsum()) / positives),
        "log_loss": loss / total,
        "normalised_log_loss": loss / _best_constant_loss(rows),
        "calibration": predicted / positives,
    }


def calibration_bins(scores: Array, rows: Sample, bins: int = 10) -> pd.DataFrame:
    """Predicted and observed rates in equal shares of the rows, from the lowest prediction up."""
    order = np.argsort(scores, kind="stable")
    rows = replace(rows, fields={})[order]
    weight, mature = rows.weight, rows.weight * rows.maturity
    columns = {
        "rows": weight,
        "positives": rows.label,
        "mature": mature,
        "expected": mature * expit(scores[order]),
    }
    sums = pd.DataFrame(columns).groupby(((weight.cumsum() - weight) * bins / weight.sum()).astype(int)).sum()
    rates = {"predicted": sums["expected"] / sums["mature"], "observed": sums["positives"] / sums["mature"]}
    return sums[["rows", "positives"]].round().astype(int).assign(**rates).reset_index(drop=True)
