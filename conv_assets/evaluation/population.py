"""The users whom a campaign's list is drawn from, among its held-out examples.

A ranking can be strong over all users and weak within a filter: recent buyers are easy to tell from lapsed ones, and a
win-back list has only the lapsed. So a campaign is measured on the examples that passed its filter on their own day.
"""

from dataclasses import dataclass

import numpy as np

from conv_assets.project import Scope
from conv_assets.roster import Campaign
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.targeting import filters
from conv_assets.targeting.past_days import passes_filters

SETTINGS = (*filters.SETTINGS, "audience.max_probability")
"""The settings that a stage must declare to read populations."""


@dataclass(frozen=True)
class Population:
    """The limits on one campaign's list, applied to the examples that it is reported on.

    Attributes:
        passes_filter: Whether each example passed the filter on its day. None if there is no filter.
        max_probability: The highest score that the list takes, if it has such a cap.
        description: The limits in words, or None if there are none.
    """

    passes_filter: np.ndarray | None = None
    max_probability: float | None = None
    description: str | None = None

    def members(self, probabilities: np.ndarray, weights: np.ndarray, rate: float) -> np.ndarray | None:
        """Return which examples are inside all limits, or None if all count.

        Args:
            probabilities: The examples' held-out probabilities. With NaN, the cap cannot be applied.
            weights: The number of users that each example stands for.
            rate: Today's mean probability. The examples may be of a shorter period, so they are scaled to it.
        """
        if self.max_probability is None or not len(weights) or np.isnan(probabilities).any():
            return self.passes_filter
        hazards = -np.log1p(-probabilities.clip(max=1 - 1e-12))
        scale = np.log1p(-rate) / np.log1p(-np.average(probabilities, weights=weights))
        is_under_cap = -np.expm1(-scale * hazards) <= self.max_probability
        return is_under_cap if self.passes_filter is None else is_under_cap & self.passes_filter


def _describe(user_filter: filters.Filter, max_probability: float | None) -> str | None:
    limits = [user_filter.only] if user_filter.only else []
    if user_filter.cool_off_days:
        limits.append(f"no conversion in the last {user_filter.cool_off_days} days")
    if max_probability is not None:
        limits.append(f"a score of at most {max_probability:g}")
    return "; ".join(limits) or None


def read_populations(scope: Scope, campaigns: list[Campaign]) -> list[Population]:
    """Return each campaign's population. The logs are read once for all, and not at all if none has a filter."""
    user_filters = filters.read_filters(scope, campaigns)
    filtered = [
        campaign for campaign, user_filter in zip(campaigns, user_filters, strict=True) if user_filter
    ]
    examples = [
        SeedSet.open(scope, campaign.key).reported.examples()[["user_id", "day"]] for campaign in filtered
    ]
    masks = passes_filters(scope, filtered, examples)
    passes = {campaign.key: mask for campaign, mask in zip(filtered, masks, strict=True)}
    populations = []
    for campaign, user_filter in zip(campaigns, user_filters, strict=True):
        cap = campaign.settings(scope.settings.audience, filters.PREFIX).max_probability
        populations.append(Population(passes.get(campaign.key), cap, _describe(user_filter, cap)))
    return populations
