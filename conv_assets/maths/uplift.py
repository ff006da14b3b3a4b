"""Uplift: the factor by which an ad multiplies a user's chance of converting, learned from randomised experiments.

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
_CLEAR_DEVIATIONS = 2.58
"""How many standard deviations below zero a log ratio must lie to be believed."""
_STEPS = 60
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Converters:
    """The converters in one campaign's experiments, of whom there may be none.

    Attributes:
        columns: (converters, columns), as they were before the assignment.
        treated: (converters,). Whether the user was treated.
        log_odds: (converters,). The log odds of being treated, as the experiment set them.
    """

    columns: np.ndarray
    treated: np.ndarray
    log_odds: np.ndarray


@dataclass(frozen=True)
class RiskRatio:
    """One campaign's risk ratio: log r(x) = x · weights + intercept.

    Attributes:
        weights: (columns,).
        intercept: log r at x = 0.
        level: log r at the campaign's average converter.
    """

    weights: np.ndarray
    intercept: float
    level: float

    def added(self, columns: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return what the ad adds to each user's probability of converting. It is negative where it puts them off.

        A conversion model learns from users with the ad and without, so its probability p lies between the two
        chances. Users are compared as if it lay halfway, where the difference is 2p (r − 1) / (r + 1). The scale is
        cautious: the average converter gets p (1 − 1/r), as if p already held all of the ad's effect, and nobody
        more than p.

        Args:
            columns: (users, columns).
            probabilities: (users,). The conversion model's p.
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
    """Take one Newton step from each campaign's `weights`, (campaigns, columns).

    `scales`, (2, columns), holds the prior deviations of the shared and the own parts. Own parts are eliminated one
    by one, so the cost is linear in the campaigns.
    """
    shared_on, own_on = scales > 0
    shared_scale = scales[0, shared_on]
    own_scale = scales[1, own_on]
    precision = np.eye(shared_on.sum())
    target = np.zeros(shared_on.sum())
    eliminated = []
    for design, converters, current in zip(designs, data, weights, strict=True):
        logits = design @ current
        chances = expit(logits + converters.log_odds)
        curvature = np.maximum(chances * (1 - chances), 1e-3)
        working_response = curvature * logits + converters.treated - chances
        shared_design = design[:, shared_on] * shared_scale
        own_design = design[:, own_on] * own_scale
        inverse = np.linalg.inv(np.eye(len(own_scale)) + (own_design.T * curvature) @ own_design)
        cross = (own_design.T * curvature) @ shared_design
        coupling = inverse @ cross
        own_solution = inverse @ (working_response @ own_design)
        precision += (shared_design.T * curvature) @ shared_design - cross.T @ coupling
        target += working_response @ shared_design - own_solution @ cross
        centre = design.mean(axis=0) if len(design) else np.eye(design.shape[1])[0]
        own_centre = centre[own_on] * own_scale
        level = centre[shared_on] * shared_scale - own_centre @ coupling, own_centre @ inverse @ own_centre
        eliminated.append((coupling, own_solution, inverse.diagonal().copy(), *level))
    covariance = np.linalg.inv(precision)
    posterior = _Posterior(
        np.zeros(len(shared_on)), np.zeros(weights.shape), np.zeros(scales.shape), np.zeros(len(data))
    )
    posterior.shared[shared_on] = covariance @ target
    posterior.determined[0, shared_on] = 1 - covariance.diagonal()
    for campaign, (coupling, own_solution, variances, direction, own_variance) in enumerate(eliminated):
        posterior.own[campaign, own_on] = own_solution - coupling @ posterior.shared[shared_on]
        posterior.determined[1, own_on] += 1 - variances - ((coupling @ covariance) * coupling).sum(axis=1)
        posterior.level_variances[campaign] = direction @ covariance @ direction + own_variance
    return posterior


def _truncated_mean(level: float, deviation: float) -> float:
    """Return a log ratio's mean, given that ads do not put off the average converter, unless they clearly do.

    Otherwise noise would now and then make a ratio fall below 1, and turn the ranking upside down.
    """
    if level < -_CLEAR_DEVIATIONS * deviation:
        return level
    # The mean of a normal distribution that is cut off below zero.
    return float(level + deviation * np.sqrt(2 / np.pi) / erfcx(-level / deviation / np.sqrt(2)))


def fit_ratios(data: Sequence[Converters], groups: np.ndarray) -> list[RiskRatio]:
    """Fit all campaigns together, and return their ratios in the order of `data`.

    Args:
        data: Each campaign's converters.
        groups: (columns,). Each column's group, from 0. The columns of a group should be of one scale.
    """
    count = max(sum(len(converters.columns) for converters in data), 1)
    centre = sum(converters.columns.sum(axis=0, dtype=float) for converters in data) / count
    designs = [
        np.column_stack([np.ones(len(converters.columns)), converters.columns - centre])
        for converters in data
    ]
    groups = np.concatenate([[0], groups + 1])
    spreads = np.bincount(groups, sum((design**2).sum(axis=0) for design in designs) / count)
    variances = np.tile(np.where(spreads > 1e-9, _FIRST_VARIANCE, 0), (2, 1))
    spreads = np.maximum(spreads, 1e-9)
    weights = np.zeros((len(data), len(groups)))
    variances[:, 0], spreads[0] = _LEVEL_VARIANCES, 1
    for _ in range(_STEPS):
        scales = np.sqrt(variances / spreads)[:, groups]
        posterior = _newton(designs, data, weights, scales)
        before = weights
        weights = posterior.shared * scales[0] + posterior.own * scales[1]
        for part, squares in enumerate([posterior.shared**2, (posterior.own**2).sum(axis=0)]):
            growth = np.bincount(groups, squares) / (
                np.bincount(groups, posterior.determined[part]) + _SPARSITY
            )
            variances[part, 1:] *= growth[1:]
        variances[variances < _LEAST_VARIANCE] = 0
        if np.abs((weights - before) * np.sqrt(spreads)[groups]).max() < _TOLERANCE:
            break
    ratios = []
    for design, campaign_weights, variance in zip(designs, weights, posterior.level_variances, strict=True):
        level = float((design @ campaign_weights).mean() if len(design) else campaign_weights[0])
        adjusted_level = _truncated_mean(level, variance**0.5)
        ratios.append(
            RiskRatio(
                campaign_weights[1:],
                campaign_weights[0] - centre @ campaign_weights[1:] + adjusted_level - level,
                adjusted_level,
            )
        )
    return ratios
