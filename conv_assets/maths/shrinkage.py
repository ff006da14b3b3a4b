"""Estimates where in its ranking each campaign's converters lie, by pooling the campaigns.

A ranking is cut into bands at `EDGES`, and a campaign's unknown is the share of its converters in each band. The lift
of any group of users follows from those shares, so the lifts of all sizes of audience agree with each other.

The model is hierarchical, and is solved exactly on a grid:

    shares ~ Dirichlet(κ · m(δ))     m(δ) is the binormal curve, with recall Φ(Φ⁻¹(reach) + δ) and AUC Φ(δ / √2).
    δ = 0 with probability ε         The ranking is no better than chance, whatever the other campaigns' are.
    δ ~ Normal(μ, τ²) otherwise

All campaigns together determine μ, τ, ε and κ. A campaign with few converters is thereby drawn towards the others and
towards a smooth curve, while one with many keeps the curve that was measured.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, betaln, gammaln, ndtr, ndtri, softmax

EDGES = np.array(
    [0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1]
)
"""The bands' limits, as shares of all users from the top of the ranking."""
WIDTHS = np.diff(EDGES)
_COARSE_STARTS = np.searchsorted(EDGES, [0, 0.02, 0.05, 0.1, 0.2, 0.5])
"""δ is judged on these wider bands. In a narrow one, a small fraction of a converter would count like a whole one."""
_SEPARATIONS = np.arange(-4, 29) / 8
_CONCENTRATIONS = np.array([20.0, 60.0, 180.0])
_MEANS = np.arange(0, 21) / 8
_SPREADS = (0.15, 0.25, 0.4, 0.7)
_CHANCE_SHARES = (0.05, 0.2, 0.5)
_USUAL_MEAN, _USUAL_MEAN_ERROR = 0.5, 0.8
"""The prior of μ, which matters only while all campaigns together have few converters. It is an AUC of 0.64."""
_TINY = 1e-9


def between(narrow: float, wide: float) -> np.ndarray:
    """Return the group of the users who rank between two reaches: the fraction of each band that it holds."""
    return np.diff(EDGES.clip(narrow, wide)) / WIDTHS


@dataclass(frozen=True)
class GroupCount:
    """The converters `inside` and `outside` a group, of whom nothing else is known. See `between` for `group`."""

    group: np.ndarray
    inside: float
    outside: float


@dataclass(frozen=True)
class RankCounts:
    """One campaign's converters. Counts may be fractions, and no converter may count for more than one in all.

    Attributes:
        by_band: The converters whose rank is known, in each band.
        by_group: The converters of whom it is only known whether they were in a list.
        is_shared: Whether the other campaigns' estimates may learn from these counts.
    """

    by_band: np.ndarray
    by_group: Sequence[GroupCount] = ()
    is_shared: bool = True


@dataclass(frozen=True)
class LiftPosterior:
    """What is known of one campaign's shares: a mixture of Dirichlet distributions.

    Attributes:
        weights: (components,), which sum to 1.
        parameters: (components, bands).
    """

    weights: np.ndarray
    parameters: np.ndarray

    def lift(self, group: np.ndarray) -> float:
        """Return the expected conversion rate of the group, over that of all users."""
        inside, outside = _split(self.parameters, group)
        return float(self.weights @ (inside / (inside + outside)) / (group @ WIDTHS))

    def chance_above(self, group: np.ndarray, lift: float = 1) -> float:
        """Return the probability that the group's lift is greater than `lift`."""
        recall = min(lift * (group @ WIDTHS), 1)
        return float(1 - self.weights @ betainc(*_split(self.parameters, group), recall))

    def interval(self, group: np.ndarray, coverage: float = 0.95) -> tuple[float, float]:
        """Return the central interval of the group's lift."""
        inside, outside = _split(self.parameters, group)

        def quantile(level: float) -> float:
            recall = brentq(lambda x: self.weights @ betainc(inside, outside, x) - level, 0, 1, xtol=1e-8)
            return float(recall / (group @ WIDTHS))

        return quantile((1 - coverage) / 2), quantile((1 + coverage) / 2)


def _split(parameters: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's two parameters of the Beta distribution of the group's share of the converters."""
    return parameters @ group + _TINY, parameters @ (1 - group) + _TINY


@cache
def _components() -> np.ndarray:
    """Return the Dirichlet parameters for each pair of κ and δ, as (components, bands)."""
    shares = np.diff(ndtr(ndtri(EDGES) + _SEPARATIONS[:, None]))
    return np.concatenate([concentration * shares for concentration in _CONCENTRATIONS])


@cache
def _hypotheses() -> tuple[np.ndarray, np.ndarray]:
    """Return, for each combination of μ, τ, ε and κ, its log prior and the weights that it gives the components."""
    log_priors, weights = [], []
    for mean, spread, chance_share, is_concentration in product(
        _MEANS, _SPREADS, _CHANCE_SHARES, np.eye(len(_CONCENTRATIONS))
    ):
        normal = softmax(-0.5 * np.square((_SEPARATIONS - mean) / spread))
        by_separation = (1 - chance_share) * normal + chance_share * (_SEPARATIONS == 0)
        weights.append(np.kron(is_concentration, by_separation))
        log_priors.append(-0.5 * ((mean - _USUAL_MEAN) / _USUAL_MEAN_ERROR) ** 2)
    return np.array(log_priors), np.array(weights)


def _update(counts: RankCounts) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's parameters after the counts, and its likelihood up to a common factor."""
    prior = np.add.reduceat(_components(), _COARSE_STARTS, axis=1)
    posterior = prior + np.add.reduceat(counts.by_band, _COARSE_STARTS)
    log_likelihood = (gammaln(posterior) - gammaln(prior)).sum(axis=1)
    log_likelihood -= gammaln(posterior.sum(axis=1)) - gammaln(prior.sum(axis=1))
    parameters = _components() + counts.by_band
    for count in counts.by_group:
        inside, outside = _split(parameters, count.group)
        log_likelihood += betaln(inside + count.inside, outside + count.outside) - betaln(inside, outside)
        # On each side, the converters are spread over the bands as the earlier ones were.
        growth = np.outer(count.inside / inside, count.group) + np.outer(
            count.outside / outside, 1 - count.group
        )
        parameters = parameters * (1 + growth)
    return parameters, np.exp(log_likelihood - log_likelihood.max())


def pool(campaigns: Sequence[RankCounts]) -> list[LiftPosterior]:
    """Return each campaign's posterior, given its own counts and those that the others share."""
    log_priors, component_weights = _hypotheses()
    updates = [_update(counts) for counts in campaigns]
    log_evidence = [np.log(component_weights @ likelihood + 1e-300) for _, likelihood in updates]
    shared = [own * counts.is_shared for own, counts in zip(log_evidence, campaigns, strict=True)]
    log_posterior = log_priors + sum(shared)
    posteriors = []
    for (parameters, likelihood), own in zip(updates, shared, strict=True):
        weights = (softmax(log_posterior - own) @ component_weights) * likelihood
        is_likely = weights > _TINY * weights.max()
        posteriors.append(LiftPosterior(weights[is_likely] / weights[is_likely].sum(), parameters[is_likely]))
    return posteriors


def overlap_weights(starts: np.ndarray, ends: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """Return a weight for each of several periods' counts, so that a day which several cover counts only once.

    A day is worth the greatest `relevance` of the periods that cover it, and they share that in proportion to theirs.
    A period's weight is the mean of its shares over its days, which run from its start to the day before its end.
    """
    if not len(starts):
        return np.zeros(0)
    days = np.arange(starts.min(), ends.max())
    claims = ((starts[:, None] <= days) & (days < ends[:, None])) * relevance[:, None]
    shares = claims * claims.max(axis=0) / np.maximum(claims.sum(axis=0), _TINY)
    return shares.sum(axis=1) / (ends - starts)
