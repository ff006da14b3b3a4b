"""By what factor an ad multiplies a user's chance of converting, learned from randomised experiments.

In campaign c the chance is p(x) without the ad and p(x) · r_c(x) with it. If users were treated at known odds, then

    log odds(treated | converted, x) = log odds + log r_c(x),

whatever p is. So a logistic regression on the converters alone gives r, and no error in a model of p can leak into it
(the case-only design). It has the global+local form: log r_c(x) = x · (shared + own_c).

Each group of columns has a Gaussian prior of its own in each part. Their variances maximise the marginal likelihood by
MacKay's updates, with a penalty that takes a variance to zero unless the data clearly ask for it. With little evidence
r is therefore one constant, and users rank by their chance of converting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx, expit

_LEVEL_VARIANCES = (1.0, 0.1)
"""Of the intercept: in the shared part, and in a campaign's own."""
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.25, 1e-5
"""Of a whole group's term in log r: where the search starts, and below which it is zero."""
_SPARSITY = 1.0
"""The penalty, in effective parameters."""
_CLEARLY = 2.58
_STEPS, _TOLERANCE = 60, 1e-4


@dataclass(frozen=True)
class Converters:
    """Those of one campaign's experiments, of whom there may be none."""

    columns: np.ndarray
    """(converters, columns), as they were before the assignment."""
    treated: np.ndarray
    log_odds: np.ndarray
    """Of being treated, as the experiment set them."""


@dataclass(frozen=True)
class Ratio:
    """One campaign's r."""

    weights: np.ndarray
    intercept: float
    level: float
    """log r at the campaign's average converter."""

    def added(self, columns: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """What the ad adds to each probability of converting. Negative where it puts the user off.

        A conversion model learns from users with the ad and without, so its probability p lies between the two chances.
        Users are compared as if it lay halfway, where the difference is 2p (r − 1) / (r + 1). The scale is cautious:
        the average converter gets p (1 − 1/r), as if p already held all of the ad's effect, and nobody more than p.
        """
        # Not BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        log_ratios = np.einsum("ij,j->i", columns, self.weights) + self.intercept
        return probabilities * np.minimum(np.tanh(log_ratios / 2) * (1 + np.exp(-max(self.level, 0))), 1)


@dataclass(frozen=True)
class _Posterior:
    """The Laplace approximation, in units of the prior's standard deviations."""

    shared: np.ndarray
    own: np.ndarray
    """(campaigns, columns)"""
    determined: np.ndarray
    """(2, columns): for the shared and the own parts, how many weights the data fix and not the prior."""
    level_variances: np.ndarray
    """By campaign, of log r at its average converter."""


def _newton(
    designs: list[np.ndarray], data: Sequence[Converters], weights: np.ndarray, scales: np.ndarray
) -> _Posterior:
    """One step from each campaign's `weights`. Own parts are eliminated one by one, so the cost is linear in them."""
    on, own_on = scales > 0
    shared_scale, own_scale = scales[0, on], scales[1, own_on]
    precision, target, eliminated = np.eye(on.sum()), np.zeros(on.sum()), []
    for design, each, current in zip(designs, data, weights, strict=True):
        logits = design @ current
        chances = expit(logits + each.log_odds)
        curvature = np.maximum(chances * (1 - chances), 1e-3)
        working = curvature * logits + each.treated - chances
        shared, own = design[:, on] * shared_scale, design[:, own_on] * own_scale
        inverse = np.linalg.inv(np.eye(len(own_scale)) + (own.T * curvature) @ own)
        cross = (own.T * curvature) @ shared
        coupling, alone = inverse @ cross, inverse @ (working @ own)
        precision += (shared.T * curvature) @ shared - cross.T @ coupling
        target += working @ shared - alone @ cross
        centre = design.mean(axis=0) if len(design) else np.eye(design.shape[1])[0]
        own_centre = centre[own_on] * own_scale
        level = centre[on] * shared_scale - own_centre @ coupling, own_centre @ inverse @ own_centre
        eliminated.append((coupling, alone, inverse.diagonal().copy(), *level))
    covariance = np.linalg.inv(precision)
    found = _Posterior(
        np.zeros(len(on)), np.zeros(weights.shape), np.zeros(scales.shape), np.zeros(len(data))
    )
    found.shared[on], found.determined[0, on] = covariance @ target, 1 - covariance.diagonal()
    for k, (coupling, alone, variances, direction, rest) in enumerate(eliminated):
        found.own[k, own_on] = alone - coupling @ found.shared[on]
        found.determined[1, own_on] += 1 - variances - ((coupling @ covariance) * coupling).sum(axis=1)
        found.level_variances[k] = direction @ covariance @ direction + rest
    return found


def _hopeful(level: float, deviation: float) -> float:
    """The mean of a log ratio, given that ads do not put off the average converter, unless it is clear that they do.

    Otherwise noise would now and then make a ratio fall below 1, and turn the ranking upside down.
    """
    if level < -_CLEARLY * deviation:
        return level
    # The mean of a normal distribution that is cut off below zero.
    return float(level + deviation * np.sqrt(2 / np.pi) / erfcx(-level / deviation / np.sqrt(2)))


def fit_ratios(data: Sequence[Converters], groups: np.ndarray) -> list[Ratio]:
    """Each campaign's ratio. `groups` numbers the columns' groups from 0. A group should be of one scale."""
    count = max(sum(len(each.columns) for each in data), 1)
    centre = sum(each.columns.sum(axis=0, dtype=float) for each in data) / count
    designs = [np.column_stack([np.ones(len(each.columns)), each.columns - centre]) for each in data]
    groups = np.concatenate([[0], groups + 1])
    spreads = np.bincount(groups, sum((design**2).sum(axis=0) for design in designs) / count)
    variances = np.tile(np.where(spreads > 1e-9, _FIRST_VARIANCE, 0), (2, 1))
    spreads, weights = np.maximum(spreads, 1e-9), np.zeros((len(data), len(groups)))
    variances[:, 0], spreads[0] = _LEVEL_VARIANCES, 1
    for _ in range(_STEPS):
        scales = np.sqrt(variances / spreads)[:, groups]
        found = _newton(designs, data, weights, scales)
        before, weights = weights, found.shared * scales[0] + found.own * scales[1]
        for part, squares in enumerate([found.shared**2, (found.own**2).sum(axis=0)]):
            growth = np.bincount(groups, squares) / (np.bincount(groups, found.determined[part]) + _SPARSITY)
            variances[part, 1:] *= growth[1:]
        variances[variances < _LEAST_VARIANCE] = 0
        if np.abs((weights - before) * np.sqrt(spreads)[groups]).max() < _TOLERANCE:
            break
    ratios = []
    for design, own, variance in zip(designs, weights, found.level_variances, strict=True):
        level = float((design @ own).mean() if len(design) else own[0])
        hoped = _hopeful(level, variance**0.5)
        ratios.append(Ratio(own[1:], own[0] - centre @ own[1:] + hoped - level, hoped))
    return ratios
