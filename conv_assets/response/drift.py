"""How fast each feature's weights move: the daily step of a random walk, chosen by marginal likelihood."""

import numpy as np
import pandas as pd

from conv_assets.response.hashing import feature_columns
from conv_assets.response.model import Model, derivatives
from conv_assets.response.sample import Sample

Array = np.ndarray
_STEPS = np.array([0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32]) ** 2
_LEAST_GAIN = 0.5
"""In nats, over weights that stand still."""
_LEAST_INTERCEPT_STEP = 0.02**2


def _step_variance(codes: Array, days: list[slice], slope: Array, curvature: Array, prior: float) -> float:
    """One Kalman filter for each value and each of `_STEPS`, on the loss's second-order expansion."""
    size = codes.max() + 1
    mean, variance = np.zeros((size, len(_STEPS))), np.full((size, len(_STEPS)), prior)
    evidence, last_seen = np.where(_STEPS > 0, -_LEAST_GAIN, 0), np.zeros((size, 1))
    for day, rows in enumerate(days):
        slots, at = pd.factorize(codes[rows])
        g, h = (np.bincount(slots, each[rows])[:, None] for each in (slope, curvature))
        m, v = mean[at], np.minimum(variance[at] + (day - last_seen[at]) * _STEPS, prior)
        surprise, narrowed = g - h * m, v / (1 + v * h)
        evidence += (g * m - (h * m**2 - surprise**2 * narrowed + np.log1p(v * h)) / 2).sum(axis=0)
        mean[at], variance[at], last_seen[at] = m + surprise * narrowed, narrowed, day
    return float(_STEPS[evidence.argmax()])


def daily_drift(model: Model, rows: Sample) -> Array:
    """The variance of a day's step for each feature and then the intercept, from a fit on these rows."""
    slope, curvature = derivatives(model.scores(rows.fields), rows)
    day = rows.day - rows.day[0]
    days = [slice(*np.searchsorted(day, [each, each + 1])) for each in range(day[-1] + 1)]
    overall = _step_variance(np.zeros(len(rows), int), days, slope, curvature, 1.0)
    # What moves all rows of a day alike is the intercept's.
    slope = slope - curvature * np.bincount(day, slope)[day] / np.bincount(day, curvature)[day]
    columns = feature_columns(rows.fields, model.features, model.bits)
    steps = [
        _step_variance(pd.factorize(own)[0], days, slope, curvature, prior)
        for own, prior in zip(columns, model.feature_variance, strict=True)
    ]
    return np.array([*steps, max(overall, _LEAST_INTERCEPT_STEP)])
