"""Finds the audience size with the greatest expected profit.

Listing a user brings margin × expected revenue − cost_per_user. These profits are summed down the campaign's
ranking, and the best size is where the sum is greatest. So that shards can be added up, users are counted in a
histogram of utility, whose bins are each about 0.1% wide.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import MostProfitable
from conv_assets.audiences.groups import member_share
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.scoring import BlockScorer, ScoredBlock
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine
from conv_assets.project.settings.audience import AudienceSettings

_BITS_DROPPED = 43
"""A utility's bin is its 64-bit float without this many low bits. For positive floats, that preserves the order."""

_Histograms = dict[int, pd.DataFrame]
"""By campaign index, the `users` and their total `profit` in each bin of utility."""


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
    bins = scored.utilities[is_counted].astype(np.float64).view(np.int64) >> _BITS_DROPPED
    return pd.DataFrame({"users": 1, "profit": profits[is_counted]}).groupby(bins).sum()


def _add_histograms(totals: _Histograms, more: _Histograms) -> _Histograms:
    return totals | {
        index: histogram.add(totals[index], fill_value=0) if index in totals else histogram
        for index, histogram in more.items()
    }


def _shard_histograms(scorer: BlockScorer, shard_index: int, campaign_indices: list[int]) -> _Histograms:
    by_block = (
        {scored.campaign_index: _histogram(scored) for scored in scorer.score(block, campaign_indices)}
        for block in scorer.blocks(shard_index)
    )
    return reduce(_add_histograms, by_block, {})


def _optimum(histogram: pd.DataFrame, settings: AudienceSettings, eligible: int) -> ProfitOptimum:
    cumulative = histogram.sort_index(ascending=False).cumsum() * member_share(settings)
    if (cumulative["profit"] > 0).any():
        best_bin = cumulative["profit"].idxmax()
        users = round(cumulative["users"][best_bin])
        profit = round(cumulative["profit"][best_bin], 2)
        min_utility = float((np.int64(best_bin) << _BITS_DROPPED).view(np.float64))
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
    if not with_costs:
        return {}
    by_shard = engine.map(
        partial(_shard_histograms, campaign_indices=with_costs), [scorer] * shards, range(shards)
    )
    histograms = reduce(_add_histograms, tracked(by_shard, shards, "Profit by size"))
    return {
        index: _optimum(histogram, requests[index].settings, eligible[index])
        for index, histogram in histograms.items()
    }
