"""Applies `budget`: chooses the audiences' sizes together, for the greatest total utility that the money buys.

A user's *utility* is what the campaign's objective expects of them: conversions, revenue or added conversions. Only
members cost and return anything. Control users are kept from the ads, and are drawn as they are without a budget.

Without `max_per_user`, a histogram of each campaign's utilities is enough. Its bins are the *tiers*. With it, campaigns
want the same users, so the sizes come from the dual of the linear program (see `maths.budget`), on a sample of the
users. The dual gives each campaign a *price*, the utility below which it takes nobody. Only the users above a *floor*
of utility are offered to it, and the floors are lowered until no price lies below its floor.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.selection.histograms import lowest_utility, sum_over_blocks, utility_bins
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.ranking import SelectionRule
from conv_assets.audiences.selection.scoring import BlockScorer, ScoredBlock
from conv_assets.maths.allocation import Offers
from conv_assets.maths.budget import fill_budget, scale_to_budget, shared_demand
from conv_assets.project.engine import Engine

_SAMPLE_PAIRS = 2_000_000
"""Shards, which are random parts of the users, are sampled until they give this many pairs of a user and a campaign."""
_DEEPENING = 4
"""Each attempt considers the users that this many times the budget of the one before would buy."""


def _member_histogram(rules: list[SelectionRule], scored: ScoredBlock) -> pd.DataFrame:
    """Return, by bin of utility, the `users` who would be members if selected, and their total `utility`."""
    block, index = scored.block, scored.campaign_index
    positions = np.flatnonzero(rules[index].qualifies(scored) & scored.has_capacity)
    is_member = block.shard.assign_groups(index, block.rows[positions]) == MEMBER
    utilities = scored.utilities[positions[is_member]]
    return pd.DataFrame({"users": 1, "utility": utilities}).groupby(utility_bins(utilities)).sum()


@dataclass(frozen=True)
class _BudgetProblem:
    """The campaigns that share the budget and their users. The list and the arrays are by campaign index."""

    rules: list[SelectionRule]
    ceilings: np.ndarray
    costs: np.ndarray
    budget: float
    max_per_user: int

    def _sample_offers(self, scorer: BlockScorer, floors: np.ndarray) -> tuple[Offers, int]:
        """Return the pairs whose utility reaches their campaign's floor, and the number of users they are from."""
        user_count, pair_count = 0, 0
        users, campaigns, worths, capacities = [], [], [], []
        shards = range(scorer.population.profiles.shards)
        for block in chain.from_iterable(map(scorer.blocks, shards)):
            for scored in scorer.score(block, range(len(self.rules))):
                index, rule = scored.campaign_index, self.rules[scored.campaign_index]
                is_offered = (
                    rule.qualifies(scored) & scored.has_capacity & (scored.utilities >= floors[index])
                )
                users.append(user_count + np.flatnonzero(is_offered))
                campaigns.append(np.full(len(users[-1]), index, np.int32))
                worths.append(rule.member_share * scored.utilities[is_offered].astype(np.float64))
                pair_count += len(users[-1])
            capacities.append(self.max_per_user - block.shard.existing_memberships[block.rows])
            user_count += len(block.rows)
            if pair_count >= _SAMPLE_PAIRS:
                break
        pair_users = np.concatenate(users)
        by_user = np.argsort(pair_users, kind="stable")
        offered, starts = np.unique(pair_users[by_user], return_index=True)
        room = np.concatenate(capacities)[offered].clip(max=len(self.rules))
        pair_campaigns = np.concatenate(campaigns)[by_user]
        pair_worths = np.concatenate(worths)[by_user]
        return Offers(np.r_[starts, pair_count], pair_campaigns, pair_worths, room), user_count

    def solve(self, floors: np.ndarray, scorer: BlockScorer) -> tuple[np.ndarray, np.ndarray]:
        """Return each campaign's best number of members, and the utility below which it would take nobody."""
        offers, sample_size = self._sample_offers(scorer, floors)
        sample_share = sample_size / scorer.population.profiles.facts.rows
        # The program selects users, of whom only the campaign's member share costs and returns anything.
        member_shares = np.array([rule.member_share for rule in self.rules])
        selected, prices = shared_demand(
            offers,
            sample_share * self.ceilings / member_shares,
            self.costs * member_shares,
            sample_share * self.budget,
        )
        return selected * member_shares / sample_share, prices / member_shares


def _floors(tiers: pd.DataFrame, depths: np.ndarray) -> np.ndarray:
    """Return a utility for each campaign that more than `depths` of its members reach, or 0 if there is none."""
    best_first = tiers.sort_values("floor", ascending=False)
    by_campaign = best_first.groupby("campaign")
    is_beyond = by_campaign["users"].cumsum() > depths[best_first["campaign"]]
    floors = best_first[is_beyond].groupby("campaign")["floor"].max()
    return floors.reindex(range(len(depths)), fill_value=0).to_numpy()


def _shared_sizes(engine: Engine, scorer: Any, problem: _BudgetProblem, tiers: pd.DataFrame) -> np.ndarray:
    multiple = 1.0
    while True:
        multiple *= _DEEPENING
        depths = fill_budget(tiers, multiple * problem.ceilings, problem.costs, multiple * problem.budget)
        floors = np.where(problem.ceilings > 0, _floors(tiers, depths), np.inf)
        [(demand, prices)] = engine.map(partial(problem.solve, floors), [scorer])
        if np.all((prices >= floors) | (floors == 0) | (problem.ceilings == 0)):
            return scale_to_budget(demand, problem.ceilings, problem.costs, problem.budget)


def fit_to_budget(
    engine: Engine,
    scorer: Any,
    population: Population,
    rules: list[SelectionRule],
    budget: float,
    max_per_user: int | None,
) -> list[SelectionRule]:
    """Return the rules with the sizes that make the most of the budget. Their present sizes are the ceilings.

    Args:
        engine: Scores the shards in parallel.
        scorer: The engine's handle on a `BlockScorer`.
        population: The users and the campaigns, each of which has a `cost_per_user`.
        rules: What each campaign would take without a budget, by campaign index.
        budget: What these campaigns' members may cost together.
        max_per_user: The limit under which the campaigns compete for users, if they do.
    """
    tabulate, indices = partial(_member_histogram, rules), list(range(len(rules)))
    histograms = sum_over_blocks(
        engine, scorer, population.profiles.shards, tabulate, indices, "Return by size"
    )
    tiers = pd.concat(histograms, names=["campaign", "bin"]).reset_index()
    tiers = tiers.assign(
        worth=tiers["utility"] / tiers["users"], floor=lowest_utility(tiers["bin"].to_numpy())
    )
    available = np.bincount(tiers["campaign"], tiers["users"], len(rules)).astype(int)
    ceilings = np.minimum([rule.size for rule in rules], available)
    costs = np.array([request.settings.cost_per_user for request in population.requests])

    sizes = fill_budget(tiers, ceilings, costs, budget)
    if max_per_user and len(rules) > 1 and sizes.any():
        sizes = _shared_sizes(
            engine, scorer, _BudgetProblem(rules, ceilings, costs, budget, max_per_user), tiers
        )
    return [replace(rule, size=int(size)) for rule, size in zip(rules, sizes, strict=True)]
