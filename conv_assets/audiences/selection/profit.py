"""Finds the audience size with the greatest expected profit.

Listing a user brings margin × expected revenue − cost_per_user. These profits are summed down the campaign's
ranking, and the best size is where the sum is greatest. So that shards can be added up, users are counted in a
histogram of utility, whose bins are each about 0.1% wide.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import MostProfitable
from conv_assets.audiences.groups import member_share
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.histograms import lowest_utility, sum_over_blocks, utility_bins
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.scoring import ScoredBlock
from conv_assets.project.engine import Engine
from conv_assets.project.settings.audience import AudienceSettings


@dataclass(frozen=True)
class ProfitOptimum:
    """A campaign's most profitable audience, which consists of the users with a utility of at least `min_utility`."""

    facts: MostProfitable
    min_utility: float


def expected_profits(
    settings: AudienceSettings, scores: np.ndarray, utilities: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return the profit to expect from listing each user. `values` is their revenue if they convert."""
    conversions = utilities if OBJECTIVES[settings.objective].counts_added_conversions else scores
    return (settings.margin or 0) * conversions * values - (settings.cost_per_user or 0)


def _histogram(scored: ScoredBlock) -> pd.DataFrame:
    profits = expected_profits(scored.settings, scored.scores, scored.utilities, scored.values)
    is_counted = scored.is_eligible & (scored.utilities > 0)
    bins = utility_bins(scored.utilities[is_counted])
    return pd.DataFrame({"users": 1, "profit": profits[is_counted]}).groupby(bins).sum()


def _optimum(histogram: pd.DataFrame, settings: AudienceSettings, eligible: int) -> ProfitOptimum:
    cumulative = histogram.sort_index(ascending=False).cumsum() * member_share(settings)
    if (cumulative["profit"] > 0).any():
        best_bin = cumulative["profit"].idxmax()
        users = round(cumulative["users"][best_bin])
        profit = round(cumulative["profit"][best_bin], 2)
        min_utility = float(lowest_utility(best_bin))
    else:
        users, profit, min_utility = 0, 0.0, np.inf
    facts = MostProfitable(
        users=users,
        profit=profit,
        share=users / max(eligible, 1),
        cost_per_user=settings.cost_per_user or 0,
        margin=settings.margin or 0,
        counts_added_only=OBJECTIVES[settings.objective].counts_added_conversions,
        taken=settings.most_profitable,
    )
    return ProfitOptimum(facts, min_utility)


def find_optima(
    engine: Engine, scorer: Any, population: Population, eligible: list[int]
) -> dict[int, ProfitOptimum]:
    """Return, by campaign index, the optimum of each campaign that has a cost and a margin.

    Args:
        engine: Scores the shards in parallel.
        scorer: The engine's handle on a `BlockScorer`.
        population: The users and the campaigns.
        eligible: The number of eligible users, by campaign index.
    """
    requests, shards = population.requests, population.profiles.shards
    with_costs = [index for index, request in enumerate(requests) if request.has_costs]
    histograms = sum_over_blocks(engine, scorer, shards, _histogram, with_costs, "Profit by size")
    return {
        index: _optimum(histogram, requests[index].settings, eligible[index])
        for index, histogram in histograms.items()
    }
