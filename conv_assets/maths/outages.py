"""Finds the days on which a tracker lost the responses of one campaign, or of all.

An outage is a run of days whose rate is at most a tenth of the rate on the other days, by far more than chance
explains. It is found by a scan statistic: the likelihood ratio of two Poisson rates, maximised over all runs of days.
"""

import numpy as np
from scipy.special import pdtr, xlogy

_MOST_SHARE = 0.1
"""The highest share of its usual rate that a campaign has during an outage."""
_LEAST_EVIDENCE = 12.0
"""In nats. This is about the evidence of seeing no response where 12 were due."""
_PARTIAL_DAY_CHANCE = 0.001
"""A day next to an outage is a part of it, if so few responses are less likely than this."""
_USUAL_DAYS = 3
"""A campaign's rate is only taken as usual if it was reached on this many days, so that a burst sets no standard."""
_WEAKEST_CAMPAIGN = 0.25
"""A campaign that never had a response is expected to reach this share of the other campaigns' rate."""


def find_outages(exposure: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """Return a mask, (campaigns, days), of the days on which each campaign's responses were lost.

    Args:
        exposure: (campaigns, days). The impressions or clicks that could have had a response by now.
        positives: (campaigns, days). The responses that they had.
    """
    is_lost = np.zeros(exposure.shape, bool)
    if not positives.any():
        return is_lost
    overall_rate = positives.sum() / exposure.sum()
    is_silent = ~positives.any(axis=1)
    rate_of_others = positives.sum() / exposure[~is_silent].sum()
    is_lost[is_silent & (exposure.sum(axis=1) * rate_of_others * _WEAKEST_CAMPAIGN >= _LEAST_EVIDENCE)] = True

    # Campaigns that are too small to show an outage alone show a common one together.
    own_rates = positives.sum(axis=1) / np.maximum(exposure.sum(axis=1), 1e-12)
    due = exposure * own_rates[:, None]
    for days in _quiet_runs(due.sum(axis=0), positives.sum(axis=0), 1.0):
        is_hit = positives[:, days].sum(axis=1) <= _MOST_SHARE * due[:, days].sum(axis=1)
        is_lost[is_hit, days] = True

    for campaign in np.flatnonzero(~is_silent):
        is_kept = ~is_lost[campaign]
        for days in _quiet_runs(exposure[campaign] * is_kept, positives[campaign] * is_kept, overall_rate):
            is_lost[campaign, days] = True
        is_lost[campaign] |= _partial_days(exposure[campaign], positives[campaign], is_lost[campaign])
    return is_lost & (exposure > 0)


def _quiet_runs(exposure: np.ndarray, positives: np.ndarray, plausible_rate: float) -> list[slice]:
    """Return the outages of one series of days, the clearest first. A day at `plausible_rate` is never a burst."""
    daily_rates = positives / np.maximum(exposure, 1e-12)
    usual_rate = np.sort(daily_rates)[-_USUAL_DAYS:][0]
    positives = np.minimum(positives, exposure * max(usual_rate, plausible_rate))
    exposure = exposure.astype(float)
    runs = []
    while positives.sum() > 0 and (days := _quietest_run(exposure, positives)):
        runs.append(days)
        exposure[days] = 0
        positives[days] = 0
    return runs


def _quietest_run(exposure: np.ndarray, positives: np.ndarray) -> slice | None:
    """Return the run of days with the most evidence of an outage, or None if none has enough."""
    first, end = np.triu_indices(len(exposure) + 1, 1)
    shares, counts = (np.append(0, series.cumsum()) for series in (exposure / exposure.sum(), positives))
    total = counts[-1]
    share = np.clip(shares[end] - shares[first], 1e-12, 1 - 1e-12)
    inside = counts[end] - counts[first]
    outside = total - inside
    evidence = xlogy(inside, inside / (total * share)) + xlogy(outside, outside / (total * (1 - share)))
    evidence[inside / share > _MOST_SHARE * outside / (1 - share)] = 0
    best = evidence.argmax()
    return slice(first[best], end[best]) if evidence[best] >= _LEAST_EVIDENCE else None


def _partial_days(exposure: np.ndarray, positives: np.ndarray, is_lost: np.ndarray) -> np.ndarray:
    """Mark the days next to an outage that have too few responses, since it began or ended within them."""
    is_beside = np.convolve(is_lost, [1, 0, 1])[1:-1] > 0
    rate = positives[~is_lost].sum() / max(exposure[~is_lost].sum(), 1e-12)
    return is_beside & (pdtr(positives, exposure * rate) < _PARTIAL_DAY_CHANCE)
