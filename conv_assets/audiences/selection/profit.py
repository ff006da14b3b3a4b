"""The size of audience with the greatest expected profit.

Listing a user brings margin × expected revenue − cost_per_user. These gains are added up down the campaign's
ranking, and the best size is where the sum is greatest. So that shards can be added, users are counted in steps of
worth, each about 0.1% wide.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.facts import MostProfitable
from conv_assets.audiences.groups import member_share
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.census import Census
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.scoring import Appraisal, Scorer
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine
from conv_assets.project.settings.audience import AudienceSettings

_BITS_DROPPED = 43
"""Of a 64-bit float, whose remaining bits are in the order of its size."""


@dataclass(frozen=True)
class Optimum:
    facts: MostProfitable
    least_worth: float
    """The audience of that size is the users who are worth this or more."""


def gains(
    settings: AudienceSettings, scores: np.ndarray, worths: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The profit to expect from listing each user."""
    conversions = worths if OBJECTIVES[settings.objective].counts_added_conversions else scores
    return (settings.margin or 0) * conversions * values - (settings.cost_per_user or 0)


def _step(seen: Appraisal) -> pd.DataFrame:
    gain = gains(seen.block.shard.orders[seen.k].settings, seen.scores, seen.worths, seen.values)
    rows = seen.eligible & (seen.worths > 0)
    steps = seen.worths[rows].astype(np.float64).view(np.int64) >> _BITS_DROPPED
    return pd.DataFrame({"users": 1, "gain": gain[rows]}).groupby(steps).sum()


def _steps(scorer: Scorer, number: int, campaigns: list[int]) -> dict[int, pd.DataFrame]:
    """For each campaign, the shard's `users` and `gain` by step of worth."""
    blocks = (
        {seen.k: _step(seen) for seen in scorer.appraise(block, campaigns)} for block in scorer.blocks(number)
    )
    return reduce(_added, blocks, {})


def _added(one: dict[int, pd.DataFrame], other: dict[int, pd.DataFrame]) -> dict[int, pd.DataFrame]:
    return one | {k: steps.add(one[k], fill_value=0) if k in one else steps for k, steps in other.items()}


def _optimum(steps: pd.DataFrame, settings: AudienceSettings, eligible: int) -> Optimum:
    sums = steps.sort_index(ascending=False).cumsum() * member_share(settings)
    users, profit, least_worth = 0, 0.0, np.inf
    if (sums["gain"] > 0).any():
        best = sums["gain"].idxmax()
        users, profit = round(sums["users"][best]), round(sums["gain"][best], 2)
        least_worth = float((np.int64(best) << _BITS_DROPPED).view(np.float64))
    facts = MostProfitable(
        users=users,
        profit=profit,
        share=users / max(eligible, 1),
        cost_per_user=settings.cost_per_user or 0,
        margin=settings.margin or 0,
        counts_added_only=OBJECTIVES[settings.objective].counts_added_conversions,
        taken=settings.most_profitable,
    )
    return Optimum(facts, least_worth)


def find_optima(engine: Engine, scorer: Any, population: Population, census: Census) -> dict[int, Optimum]:
    """For each campaign that has a cost and a margin. `scorer` is the engine's handle on a `Scorer`."""
    orders, shards = population.orders, population.profiles.shards
    if not (costed := [k for k, order in enumerate(orders) if order.has_costs]):
        return {}
    found = engine.map(partial(_steps, campaigns=costed), [scorer] * shards, range(shards))
    steps = reduce(_added, tracked(found, shards, "Profit by size"))
    return {k: _optimum(each, orders[k].settings, census.eligible(k)) for k, each in steps.items()}
