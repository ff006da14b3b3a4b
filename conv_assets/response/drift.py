"""How fast each feature's weights move: the daily step of a random walk, chosen by marginal likelihood."""

import numpy as np
import pandas as pd

from conv_assets.response.hashing import feature_columns
from conv_assets.response.model import HashedModel, derivatives
from conv_assets.response.sample import LabelledRows

Array = np.ndarray
_STEPS = np.array([0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]) ** 2
_LEAST_GAIN = 0.5
"""In nats, over weights that stand still."""
_LEAST_INTERCEPT_STEP = 0.02**2


def _step_variance(codes: Array, days: list[slice], slope: Array, curvature: Array, prior: float) -> float:
    """Return the one of `_STEPS` with the highest marginal likelihood for one feature.

    It runs a Kalman filter for each of the feature's values and each step, on the loss's second-order expansion.

    Args:
        codes: (rows,). The feature's value, numbered from 0.
        days: The rows of each consecutive day.
        slope: (rows,). The first result of `model.derivatives`.
        curvature: (rows,). Its second result.
        prior: The prior variance of a weight, which drift never exceeds.
    """
    size = codes.max() + 1
    mean = np.zeros((size, len(_STEPS)))
    variance = np.full((size, len(_STEPS)), prior)
    log_evidence = np.where(_STEPS > 0, -_LEAST_GAIN, 0)
    last_seen = np.zeros((size, 1))
    for day, rows in enumerate(days):
        slots, values = pd.factorize(codes[rows])
        g, h = (np.bincount(slots, terms[rows])[:, None] for terms in (slope, curvature))
        # g and h are the day's gradient and curvature by value; m and v are the filters' mean and variance.
        m = mean[values]
        v = np.minimum(variance[values] + (day - last_seen[values]) * _STEPS, prior)
        surprise = g - h * m
        posterior_variance = v / (1 + v * h)
        log_evidence += (g * m - (h * m**2 - surprise**2 * posterior_variance + np.log1p(v * h)) / 2).sum(
            axis=0
        )
        mean[values] = m + surprise * posterior_variance
        variance[values] = posterior_variance
        last_seen[values] = day
    return float(_STEPS[log_evidence.argmax()])


def daily_drift(model: HashedModel, rows: LabelledRows) -> Array:
    """Estimate the variance of a day's step for each feature's weights and, last, for the intercept.

    `model` must have been fitted to `rows`.
    """
    slope, curvature = derivatives(model.scores(rows.fields), rows)
    day = rows.day - rows.day[0]
    days = [slice(*np.searchsorted(day, [offset, offset + 1])) for offset in range(day[-1] + 1)]
    overall = _step_variance(np.zeros(len(rows), int), days, slope, curvature, 1.0)
    # What moves all rows of a day alike is the intercept's.
    slope = slope - curvature * np.bincount(day, slope)[day] / np.bincount(day, curvature)[day]
    columns = feature_columns(rows.fields, model.features, model.bits)
    steps = [
        _step_variance(pd.factorize(hashed)[0], days, slope, curvature, prior)
        for hashed, prior in zip(columns, model.feature_variance, strict=True)
    ]
    return np.array([*steps, max(overall, _LEAST_INTERCEPT_STEP)])
