"""Decides how far each model is served: only as far as later days show that it beats a simpler one.

    without the user = (1 − a) · the campaign's own rate + a · the impression model
    served           = (1 − b) · without the user        + b · the personal model

`b` has one value for known users, and one for all others, whose signals are blank. Rates are mixed, and not logits,
because a mixture of calibrated rates is calibrated. Each weight maximises the log-likelihood of the later days, less
an L1 penalty. So a model with little evidence gets no weight, and one with much is hardly shrunk.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit, gammaln, logit

from conv_assets.response.metrics import measure
from conv_assets.response.model import HashedModel
from conv_assets.response.sample import LabelledRows

Array = np.ndarray
_OWN_RATE, _IMPRESSION, _PERSONAL = "campaign's own rate", "impression model", "personal model"
_WEIGHTS = np.arange(21) / 20
_PENALTY = 2.0
"""In nats, for the full weight."""
_FOLDS = 5
_HALF_LIFE_DAYS = 28
_PRIOR_RESPONSES = 2.0 ** np.arange(-1, 9)
"""The strengths that are tried for the pull of a campaign's rate towards that of all campaigns."""
_HIGHEST_RATE = 0.999


@dataclass(frozen=True)
class Blend:
    """What is served of a group's models. The defaults describe a model that an earlier release stored.

    Attributes:
        own_rates: By id, the rate of each campaign that has rows.
        overall_rate: What stands in for the own rate of any other campaign.
        impression_weight: `a` in the module's formula.
        known_weight: `b` for a user with signals.
        unknown_weight: `b` for any other user.
    """

    own_rates: dict[str, float] = field(default_factory=dict)
    overall_rate: float = 0.0
    impression_weight: float = 1.0
    known_weight: float = 0.0
    unknown_weight: float = 0.0

    @property
    def part_weights(self) -> dict[str, float]:
        """The share that each part has in the rate of a known user."""
        without_user = 1 - self.known_weight
        return {
            _OWN_RATE: round(without_user * (1 - self.impression_weight), 4),
            _IMPRESSION: round(without_user * self.impression_weight, 4),
            _PERSONAL: self.known_weight,
        }


def mixed(simpler: Array, richer: Array, weight: Array | float) -> Array:
    """Return the rates that give the richer model this weight."""
    return simpler + weight * (richer - simpler)


def campaign_rates(rows: LabelledRows, campaigns: int) -> tuple[Array, float]:
    """Return each campaign's own rate, (campaigns,), and the rate of all together. Recent days count for more.

    A campaign's rate is shrunk towards the overall one by a gamma prior, whose strength is chosen by marginal
    likelihood.
    """
    recency = 0.5 ** ((rows.day[-1] - rows.day) / _HALF_LIFE_DAYS)
    positives = np.bincount(rows.campaign, recency * rows.label, campaigns)
    exposure = np.bincount(rows.campaign, recency * rows.weight * rows.maturity, campaigns)
    overall = min(positives.sum() / exposure.sum(), _HIGHEST_RATE)
    due, strength = exposure * overall, _PRIOR_RESPONSES[:, None]
    evidence = (
        gammaln(positives + strength)
        - gammaln(strength)
        + strength * np.log(strength)
        - (positives + strength) * np.log(due + strength)
    )
    best = _PRIOR_RESPONSES[evidence.sum(axis=1).argmax()]
    return np.minimum(overall * (positives + best) / (due + best), _HIGHEST_RATE), float(overall)


def choose_weight(simpler: Array, richer: Array, rows: LabelledRows) -> tuple[float, Array]:
    """Choose the weight of the richer model, from two models' rates for rows that neither has seen.

    Returns:
        The weight to serve, and for each row a weight that was chosen without that row, to evaluate with.
    """
    fold = np.arange(len(rows)) % _FOLDS
    losses = np.empty((len(_WEIGHTS), _FOLDS))
    for position, weight in enumerate(_WEIGHTS):
        seen = mixed(simpler, richer, weight) * rows.maturity
        unseen = (1 - seen) * rows.rate
        likelihood = np.where(rows.label, seen, unseen) / (seen + unseen)
        losses[position] = np.bincount(fold, -np.log(np.maximum(likelihood, 1e-15)), _FOLDS)

    total = losses.sum(axis=1) + _PENALTY * _WEIGHTS
    without_fold = total[:, None] - losses
    return float(_WEIGHTS[total.argmin()]), _WEIGHTS[without_fold.argmin(axis=0)][fold]


@dataclass(frozen=True)
class BlendTest:
    """A blend, and what its parts predicted for the test days.

    Attributes:
        blend: The blend to serve.
        rates: By the name of each part, and for "served", the test rows' rates.
    """

    blend: Blend
    rates: dict[str, Array]

    def comparison(self, test: LabelledRows) -> list[dict[str, object]]:
        """Return each part's metrics on the test rows."""
        return [{"part": name, **measure(logit(rates), test)} for name, rates in self.rates.items()]


def choose_blend(
    rows: LabelledRows,
    campaign_ids: Sequence[str],
    impression_models: dict[int, HashedModel],
    personal_model: HashedModel | None,
) -> BlendTest:
    """Choose the blend on days that the models have not seen.

    Args:
        rows: All rows of one group of campaigns.
        campaign_ids: The ids that `rows.campaign` points into.
        impression_models: By day, ascending, the impression model as it stood before that day. Each is judged on the
            days until the next. The days from the last one on are the test days.
        personal_model: The personal model as it stood before the test days, if there is one.
    """
    starts = list(impression_models)
    own, impression = [], []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        period = rows.days(start, end)
        own.append(campaign_rates(rows.days(end=start), len(campaign_ids))[0][period.campaign])
        impression.append(expit(impression_models[start].scores(period.fields)))
    impression_weight, weights = choose_weight(
        np.concatenate(own), np.concatenate(impression), rows.days(starts[0])
    )
    test = rows.days(starts[-1])
    rates = {_OWN_RATE: own[-1], _IMPRESSION: impression[-1]}
    served = mixed(own[-1], impression[-1], weights[-len(test) :])

    known_weight = unknown_weight = 0.0
    if personal_model:
        personal = rates[_PERSONAL] = expit(personal_model.scores(test.fields))
        known, labels, weights = test.is_known_user, replace(test, fields={}), np.zeros(len(test))
        known_weight, weights[known] = choose_weight(served[known], personal[known], labels[known])
        unknown_weight, weights[~known] = choose_weight(served[~known], personal[~known], labels[~known])
        served = mixed(served, personal, weights)

    own_rates, overall_rate = campaign_rates(rows, len(campaign_ids))
    by_id = {campaign_ids[campaign]: float(own_rates[campaign]) for campaign in np.unique(rows.campaign)}
    blend = Blend(by_id, overall_rate, impression_weight, known_weight, unknown_weight)
    return BlendTest(blend, rates | {"served": served})
