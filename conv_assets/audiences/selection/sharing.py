"""Applies `max_per_user`: allocates users to campaigns for the greatest total utility, one shard at a time.

A *pair* is one user and one campaign. A user's *capacity* is the number of audiences that they may still join.

1. Each campaign's dual price is estimated on a sample of the users (see `maths.allocation`).
2. One pass over the shards compares every pair with those prices. A pair that wins by far more than the sampling error
   is *assigned* at once, and one that loses by that much is dropped. The rest are *contested*.
3. The contested pairs are solved together, for the places that the assigned ones leave.
4. A campaign may find all its contested users taken. While one is short, it is offered the best users with capacity.

In a small case, all pairs are contested. Only one block of users is ever scored for all campaigns at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count
from typing import Any

import numpy as np

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.ranking import QUALIFIED, SelectionRule, Shortlists
from conv_assets.audiences.selection.scoring import (
    BlockScorer,
    ScoredBlock,
    UserBlock,
    concatenate_candidates,
)
from conv_assets.maths.allocation import Offers, allocate, find_prices
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine

_BLOCK_PAIRS = 4_000_000
_SAMPLE_PAIRS = 3_000_000
_SURELY_CONTESTED = 600_000
"""This many pairs on either side of the campaigns' thresholds are contested, however good the sample is."""
_SOLVED_AT_ONCE = 5_000_000
_DEVIATIONS = 4.0
"""The standard deviations of sampling error within which a pair is contested."""
_JITTER = 1e-3

_UtilityBlock = tuple[list[ScoredBlock], np.ndarray, np.ndarray]
"""A block scored for every campaign; the utilities (campaigns, users), 0 where a pair is barred; the capacities."""


@dataclass(frozen=True)
class _AllocationProblem:
    """What all tasks of one allocation share.

    Attributes:
        rules: What each campaign wants, by campaign index.
        shortlists: Receives the assigned pairs. Its folder also holds the contested ones.
        users: The number of profiled users in all shards.
        max_per_user: The capacity of a user who is in no audience yet.
        salts: For each campaign, the multiplier that turns a user's tie-breaker into jitter.
    """

    rules: list[SelectionRule]
    shortlists: Shortlists
    users: int
    max_per_user: int
    salts: np.ndarray

    @cached_property
    def member_shares(self) -> np.ndarray:
        """Each campaign's `SelectionRule.member_share`."""
        return np.array([rule.member_share for rule in self.rules])

    def worths(
        self, utilities: np.ndarray, tie_breakers: np.ndarray, campaigns: np.ndarray | int
    ) -> np.ndarray:
        """Return what selecting each pair is worth, with a little deterministic noise so that no two pairs tie.

        A control user takes a place and returns nothing, so a pair is worth its utility times the `member_share`.
        """
        noise = _JITTER * np.modf(tie_breakers * self.salts[campaigns])[0]
        return utilities * self.member_shares[campaigns] * (1 + noise)

    def utility_blocks(self, scorer: BlockScorer, shard_index: int) -> Iterator[_UtilityBlock]:
        """Score the shard for all campaigns, in blocks that fit in memory."""
        for block in scorer.blocks(shard_index, _BLOCK_PAIRS / len(self.rules)):
            yield self._score(scorer, block)

    def _score(self, scorer: BlockScorer, block: UserBlock) -> _UtilityBlock:
        capacity = self.max_per_user - block.shard.existing_memberships[block.rows]
        tie_breakers = block.shard.tie_breakers[block.rows]
        scored = list(scorer.score(block, range(len(self.rules))))
        utilities = np.zeros((len(scored), len(capacity)))
        for index, rule in enumerate(self.rules):
            is_allowed = rule.qualifies(scored[index]) & (capacity > 0)
            utilities[index] = np.where(
                is_allowed, self.worths(scored[index].utilities, tie_breakers, index), 0
            )
        return scored, utilities, capacity.clip(1, len(scored))

    def assign(self, name: str, candidates: Mapping[int, list[np.ndarray]]) -> None:
        """Add the candidates to their campaigns' shortlists, and record by shard whose capacity that uses."""
        for batch in self.shortlists.batches:
            self.shortlists.write(name, batch, candidates)
        pairs = concatenate_candidates(chain.from_iterable(candidates.values()))
        pair_counts = [sum(map(len, arrays)) for arrays in candidates.values()]
        campaigns = np.repeat(np.array(list(candidates), np.int32), pair_counts)
        for shard_index in np.unique(pairs["shard"]):
            in_shard = pairs["shard"] == shard_index
            assigned = np.stack([pairs["row"][in_shard], campaigns[in_shard]])
            self.shortlists.folder.write_arrays(f"assigned/{shard_index}/{name}", {"pairs": assigned})

    def assigned_pairs(self, shard_index: int) -> np.ndarray:
        """Return the shard's pairs that have been assigned so far, as (2, pairs): user's row and campaign index."""
        folder = self.shortlists.folder / f"assigned/{shard_index}"
        files = [folder.read_arrays(name)["pairs"] for name in folder.children()]
        return np.hstack([np.zeros((2, 0), int), *files])


class _ContestedPairs:
    """Collects one shard's pairs for `_solve_contested`."""

    def __init__(self) -> None:
        self._columns = defaultdict[str, list[np.ndarray]](list)

    def add(self, scored: ScoredBlock, positions: np.ndarray, capacity: np.ndarray) -> None:
        """Add the users at these positions in the block. `capacity` is that of all its users."""
        self._columns["pairs"].append(scored.candidates(positions))
        self._columns["campaigns"].append(np.full(len(positions), scored.campaign_index, np.int32))
        self._columns["capacity"].append(capacity[positions].astype(np.int32))

    def write(self, problem: _AllocationProblem, shard_index: int) -> int:
        """Replace the shard's file of contested pairs, and return their number."""
        arrays = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        problem.shortlists.folder.write_arrays(f"contested/{shard_index}", arrays)
        return len(arrays.get("pairs", ()))


def _estimate_prices(scorer: BlockScorer, problem: _AllocationProblem) -> tuple[np.ndarray, int]:
    """Return each campaign's dual price, and the number of users in the sample that it was estimated on."""
    sizes = np.zeros(len(problem.rules))
    utility_rows, capacities = [], []
    shards = range(scorer.population.profiles.shards)
    for scored, utilities, capacity in chain.from_iterable(
        problem.utility_blocks(scorer, shard) for shard in shards
    ):
        sizes += [rule.expected_in(scored[index]) for index, rule in enumerate(problem.rules)]
        utility_rows.append(utilities.T)
        capacities.append(capacity)
        if sum(rows.size for rows in utility_rows) >= _SAMPLE_PAIRS:
            break
    sample = np.concatenate(utility_rows)
    users, campaigns = np.nonzero(sample)
    starts = np.searchsorted(users, np.arange(len(sample) + 1))
    offers = Offers(starts, campaigns.astype(np.int32), sample[users, campaigns], np.concatenate(capacities))
    return find_prices(offers, sizes)[0], len(sample)


def _winning_margins(utilities: np.ndarray, capacity: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Return how far each campaign's price could rise before it loses each user, with shape (campaigns, users).

    A negative margin is how far the price must fall for the campaign to win the user.
    """
    surplus = utilities - prices[:, None]
    users = np.arange(len(capacity))
    descending = np.zeros((len(prices) + 1, len(capacity)))
    descending[:-1] = np.sort(surplus, axis=0)[::-1]
    last_accepted = descending[capacity - 1, users].clip(0)
    first_rejected = descending[capacity, users].clip(0)
    return surplus - np.where(surplus > first_rejected, first_rejected, last_accepted)


def _top(positions: np.ndarray, utilities: np.ndarray, limit: int) -> np.ndarray:
    """Return at most `limit` of the positions: those with the highest utilities, in no particular order."""
    if len(positions) <= limit:
        return positions
    return positions[np.argpartition(-utilities[positions], limit)[:limit]]


def _classify_shard(
    scorer: BlockScorer, shard_index: int, problem: _AllocationProblem, prices: np.ndarray, sample_size: int
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Assign the shard's clear winners, and write its contested pairs.

    Returns:
        Each campaign's `SelectionRule.totals`, and its number of assigned members; the shard's number of users; and
        its number of contested pairs.
    """
    campaign_count = len(problem.rules)
    totals = np.zeros((campaign_count, 2))
    members = np.zeros(campaign_count, int)
    assigned = defaultdict(list)
    contested = _ContestedPairs()
    user_count = 0
    for scored, utilities, capacity in problem.utility_blocks(scorer, shard_index):
        block_size = len(capacity)
        user_count += block_size
        margins = _winning_margins(utilities, capacity, prices)
        min_band = int(_SURELY_CONTESTED / campaign_count * block_size / problem.users) + 1
        undecided = []
        for index, rule in enumerate(problem.rules):
            totals[index] += rule.totals(scored[index])
            allowed = np.flatnonzero(utilities[index])
            by_margin = allowed[np.argsort(-margins[index, allowed])]
            cutoff = min(
                int(rule.expected_in(scored[index])), int(np.count_nonzero(margins[index, allowed] > 0))
            )
            band = max(min_band, int(_DEVIATIONS * ((cutoff * (1 + block_size / sample_size)) ** 0.5 + 1)))
            winners, near_cutoff = np.split(by_margin[: cutoff + band], [max(cutoff - band, 0)])
            # The sample says little of a small audience's price, and that misleads its rivals about the best users.
            best = _top(allowed, utilities[index], min_band)
            undecided.append(np.setdiff1d(np.concatenate([near_cutoff, best]), winners))
            candidates = scored[index].candidates(winners)
            assigned[index].append(candidates)
            members[index] += np.count_nonzero(candidates["group"] == MEMBER)
            capacity[winners] -= 1
        for index, positions in enumerate(undecided):
            contested.add(scored[index], positions[capacity[positions] > 0], capacity)
    problem.assign(str(shard_index), assigned)
    return totals, members, user_count, contested.write(problem, shard_index)


def _contest_remaining(
    scorer: BlockScorer, shard_index: int, problem: _AllocationProblem, unfilled: list[int], depth: float
) -> int:
    """Contest, for each `unfilled` campaign, the shard's share of its `depth` best users who still have capacity.

    Returns:
        The number of contested pairs.
    """
    assigned_rows, assigned_campaigns = problem.assigned_pairs(shard_index)
    contested = _ContestedPairs()
    for block in scorer.blocks(shard_index):
        memberships = block.shard.existing_memberships + np.bincount(
            assigned_rows, minlength=len(block.shard)
        )
        capacity = problem.max_per_user - memberships[block.rows]
        limit = int(depth * len(block.rows) / problem.users) + 1
        for scored in scorer.score(block, unfilled):
            index = scored.campaign_index
            is_assigned = np.isin(block.rows, assigned_rows[assigned_campaigns == index])
            available = np.flatnonzero(problem.rules[index].qualifies(scored) & (capacity > 0) & ~is_assigned)
            contested.add(scored, _top(available, scored.utilities, limit), capacity.clip(max=len(unfilled)))
    return contested.write(problem, shard_index)


def _solve_contested(
    problem: _AllocationProblem, name: str, shards: list[int], sizes: np.ndarray
) -> np.ndarray:
    """Allocate these shards' contested pairs, and assign the winners in files of this name.

    `sizes` is how many members each campaign may win, and the result is how many it did.
    """
    files = [
        arrays for shard in shards if (arrays := problem.shortlists.folder.read_arrays(f"contested/{shard}"))
    ]
    if not files:
        return np.zeros(len(sizes), int)
    # Popping frees each file's copy as soon as the column has been joined.
    pairs, campaigns, capacity = (
        np.concatenate([file.pop(column) for file in files]) for column in ("pairs", "campaigns", "capacity")
    )
    user_keys = pairs["shard"].astype(np.int64) << 32 | pairs["row"]
    by_user = np.argsort(user_keys, kind="stable")
    pairs, campaigns, capacity = pairs[by_user], campaigns[by_user], capacity[by_user]
    starts = np.append(np.flatnonzero(np.diff(user_keys[by_user], prepend=-1)), len(pairs))
    utilities = problem.worths(pairs["utility"], pairs["tie_breaker"], campaigns)
    offers = Offers(starts, campaigns, utilities, capacity[starts[:-1]].astype(int))

    is_member = pairs["group"] == MEMBER
    ranked = np.lexsort([pairs["tie_breaker"], -pairs["utility"], campaigns])
    is_taken = allocate(offers, sizes, is_member, problem.member_shares, ranked)

    winners = ranked[is_taken[ranked]]
    by_campaign = np.split(pairs[winners], np.searchsorted(campaigns[winners], np.arange(1, len(sizes))))
    problem.assign(name, {index: [candidates] for index, candidates in enumerate(by_campaign)})
    return np.bincount(campaigns[is_taken & is_member], minlength=len(sizes))


def _fill_vacancies(
    engine: Engine, scorer: Any, problem: _AllocationProblem, shards: int, vacancies: np.ndarray
) -> None:
    """Fill each campaign's `vacancies`, until none is left or nobody who qualifies for one has capacity.

    Each campaign is offered enough users for the vacancies of all, since they may all want the same ones. So one pass
    is usually enough.
    """
    member_share = problem.member_shares.min()
    for attempt in count():
        unfilled = np.flatnonzero(vacancies).tolist()
        if not unfilled:
            return
        depth = min(2 * vacancies.sum() / member_share, _SOLVED_AT_ONCE / len(unfilled))
        contest = partial(_contest_remaining, problem=problem, unfilled=unfilled, depth=depth)
        pair_counts = tracked(engine.map(contest, [scorer] * shards, range(shards)), shards, "Filling places")
        if not sum(pair_counts):
            return
        solve = partial(_solve_contested, problem, f"rest-{attempt}", list(range(shards)))
        vacancies = vacancies - next(engine.map(solve, [vacancies]))


def allocate_users(
    engine: Engine,
    scorer: Any,
    population: Population,
    rules: list[SelectionRule],
    shortlists: Shortlists,
    max_per_user: int,
) -> np.ndarray:
    """Write to `shortlists` the users whom each campaign gets.

    `scorer` is the engine's handle on a `BlockScorer`. If too many pairs are contested to solve at once, batches of
    shards are solved in turn, each for its share of the places.

    Returns:
        The `SelectionRule.totals` over all shards, with shape (campaigns, 2).
    """
    users, shards = population.profiles.facts.rows, population.profiles.shards
    salts = 1e5 * (1 + uniform([request.campaign.id for request in population.requests], "noise"))
    problem = _AllocationProblem(rules, shortlists, users, max_per_user, salts)
    if users * len(rules) > _SURELY_CONTESTED:
        [(prices, sample_size)] = engine.map(partial(_estimate_prices, problem=problem), [scorer])
    else:
        prices, sample_size = np.zeros(len(rules)), users

    classify = partial(_classify_shard, problem=problem, prices=prices, sample_size=sample_size)
    by_shard = tracked(engine.map(classify, [scorer] * shards, range(shards)), shards, "Scoring shards")
    shard_totals, assigned, user_counts, pair_counts = map(np.array, zip(*by_shard, strict=True))
    totals = shard_totals.sum(axis=0)

    sizes = np.array([rule.size for rule in rules])
    won = np.zeros(len(rules), int)
    batches = np.array_split(np.arange(shards), min(pair_counts.sum() // _SOLVED_AT_ONCE + 1, shards))
    for batch in tracked(batches, len(batches), "Sharing users"):
        so_far = slice(batch[-1] + 1)
        pro_rata = np.round(sizes * user_counts[so_far].sum() / max(users, 1)).astype(int)
        due = np.minimum(pro_rata - assigned[so_far].sum(axis=0), sizes - assigned.sum(axis=0))
        solve = partial(_solve_contested, problem, f"won-{batch[0]}", batch.tolist())
        won += next(engine.map(solve, [(due - won).clip(0)]))

    attainable = np.minimum(sizes, totals[:, QUALIFIED]).astype(int)
    _fill_vacancies(engine, scorer, problem, shards, (attainable - assigned.sum(axis=0) - won).clip(0))
    return totals
