"""Runs the passes over the shards that build audiences.

1. `counting` counts the eligible users, which fixes each audience's size.
2. `profit` finds the most profitable size, for the campaigns that have costs.
3. `budget` lowers the sizes to those that make the most of the budget, if there is one.
4. `ranking` shortlists each campaign's best users. Under `max_per_user`, `sharing` allocates them instead.
5. `writing` turns each batch of shortlists into audiences.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.audiences.groups import member_share
from conv_assets.audiences.selection.budget import fit_to_budget
from conv_assets.audiences.selection.counting import Eligibility, count_eligible
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.profit import ProfitOptimum, find_optima
from conv_assets.audiences.selection.ranking import (
    QUALIFIED,
    SCORE_SUM,
    SelectionRule,
    Shortlists,
    shortlist_shard,
)
from conv_assets.audiences.selection.reaches import sample_scores
from conv_assets.audiences.selection.requests import AudienceInputs, AudienceRequest
from conv_assets.audiences.selection.scoring import BlockScorer, value_level
from conv_assets.audiences.selection.sharing import allocate_users
from conv_assets.audiences.uploads import Identifiers
from conv_assets.audiences.values import ValueLevels, build_values
from conv_assets.audiences.writing import SelectedAudience
from conv_assets.features.profiles import Profiles
from conv_assets.people.contacts import build_contacts
from conv_assets.project import StageScope
from conv_assets.project.basics.progress import tracked
from conv_assets.project.basics.runs import split_evenly
from conv_assets.project.engine import FEWEST_FORKED, Engine
from conv_assets.project.store import Artifact
from conv_assets.project.store.scratch import scratch_folder

_MIN_BATCHES = 4
_BATCH_MEMBERS = 400_000
_CAMPAIGNS_PER_TASK = 50
"""Each task encodes the shard's profiles again, which pays only if it then scores about so many campaigns."""


def _selection_rule(request: AudienceRequest, eligible: int, optimum: ProfitOptimum | None) -> SelectionRule:
    settings = request.settings
    size = request.max_size(eligible)
    min_utility = 0.0
    if optimum and settings.most_profitable:
        size = min(size, optimum.facts.users)
        min_utility = optimum.min_utility
    return SelectionRule(size, eligible, member_share(settings), settings.min_probability or 0, min_utility)


def _batches(campaign_indices: list[int], rules: list[SelectionRule]) -> list[list[int]]:
    """Split the campaigns into batches whose lists fit in memory together, and into enough to keep some cores busy."""
    sizes = [rules[index].size + 1 for index in campaign_indices]
    return split_evenly(campaign_indices, sizes, max(ceil(sum(sizes) / _BATCH_MEMBERS), _MIN_BATCHES))


def _shortlist_all(
    engine: Engine,
    scorer: Any,
    shards: int,
    rules: list[SelectionRule],
    shortlists: Shortlists,
    truncate: bool,
) -> np.ndarray:
    """Run `shortlist_shard` on every shard, and return the sum of its results.

    Where there are fewer shards than cores and many campaigns, several tasks share a shard's campaigns.
    """
    tasks_per_shard = min(ceil(engine.local.workers / shards), ceil(len(rules) / _CAMPAIGNS_PER_TASK))
    batches = shortlists.batches
    parts = [
        replace(shortlists, batches=some_batches)
        for some_batches in split_evenly(batches, list(map(len, batches)), tasks_per_shard)
    ]
    tasks = [(scorer, shard, part) for shard in range(shards) for part in parts]
    shortlist = partial(shortlist_shard, rules=rules, truncate=truncate)
    by_task = engine.map(shortlist, *zip(*tasks, strict=True))
    return np.sum(list(tracked(by_task, len(tasks), "Scoring shards")), axis=0)


def _look_up_user_ids(profiles: Profiles, candidate_lists: Collection[np.ndarray]) -> pd.Series:
    """Return the ids of the candidates, one list after another. Each shard is read once."""
    shards = np.concatenate([candidates["shard"] for candidates in candidate_lists])
    rows = np.concatenate([candidates["row"] for candidates in candidate_lists])
    by_shard = [
        profiles.users(shard)["user_id"].take(rows[shards == shard]) for shard in range(profiles.shards)
    ]
    original_order = np.argsort(np.argsort(shards, kind="stable"))
    return pd.concat(by_shard).take(original_order).reset_index(drop=True)


@dataclass(frozen=True)
class _AudienceWriter:
    """What a worker needs to turn shortlists into audiences. The lists and mappings are by campaign index."""

    scope: StageScope
    population: Population
    eligibility: list[Eligibility]
    refused_ids: pd.Series
    rules: list[SelectionRule]
    optima: dict[int, ProfitOptimum]
    score_samples: dict[int, np.ndarray]
    contacts: Artifact | None
    cache_params: dict[int, object]

    def write_batch(self, shortlists: Shortlists, totals: np.ndarray, batch: list[int]) -> list[int]:
        """Build the batch's audiences, and return the campaigns that need longer shortlists first."""
        selections = {
            index: self.rules[index].select(candidates)
            for index, candidates in shortlists.read(batch).items()
            if index in self.cache_params
        }
        complete = {index: selected for index, selected in selections.items() if selected is not None}
        if complete:
            self._write(complete, totals)
        return [index for index in selections if index not in complete]

    def _write(self, selections: dict[int, np.ndarray], totals: np.ndarray) -> None:
        population = self.population
        user_ids = _look_up_user_ids(population.profiles, selections.values())
        identifiers = Identifiers.read(self.contacts, population.people, user_ids)
        start = 0
        for index, candidates in selections.items():
            audience = SelectedAudience(
                request=population.requests[index],
                as_of=population.profiles.facts.as_of,
                rule=self.rules[index],
                eligibility=self.eligibility[index],
                optimum=self.optima.get(index),
                score_sample=self.score_samples.get(index),
                eligible_score_sum=totals[index, SCORE_SUM],
                qualified=int(totals[index, QUALIFIED]),
                candidates=candidates,
                user_ids=user_ids[start : start + len(candidates)].reset_index(drop=True),
                refused_ids=self.refused_ids,
                sides=population.sides,
            )
            write = partial(audience.write, identifiers, population.people)
            self.scope.build(write, audience.request.campaign, params=self.cache_params[index])
            start += len(candidates)


def select_and_write(
    scope: StageScope,
    inputs: AudienceInputs,
    requests: list[AudienceRequest],
    cache_params: dict[int, object],
    existing: list[Artifact],
    max_per_user: int | None,
    budget: float | None,
) -> None:
    """Select the users for all requests, and store the audiences of those in `cache_params`.

    Args:
        scope: The `audience` stage's scope.
        inputs: The assets that all campaigns share.
        requests: The audiences that take part in the selection.
        cache_params: By campaign index, what each audience to store adds to the stage's cache key.
        existing: The other campaigns' audiences, whose users count against `max_per_user`.
        max_per_user: If set, the requests compete for the capacity that the `existing` audiences leave.
        budget: If set, what the requests' members may cost together.
    """
    engine, shards = scope.engine, inputs.profiles.shards
    values = build_values(scope)
    levels = ValueLevels.read(values)
    value_levels = [value_level(request, levels) for request in requests]
    needs_contacts = any(uploads.by_contact(request.settings.destinations) for request in requests)
    contacts = build_contacts(scope) if needs_contacts else None

    with scratch_folder(scope.store) as scratch:
        population = Population.partition(scope, inputs, requests, existing, contacts, values, scratch)
        [scorer] = engine.persist(partial(BlockScorer, scope, value_levels), [population])
        eligibility, refused_ids = count_eligible(engine, scorer, population)
        eligible = [counts.eligible for counts in eligibility]
        optima = find_optima(engine, scorer, population, eligible)
        rules = [
            _selection_rule(request, eligible[index], optima.get(index))
            for index, request in enumerate(requests)
        ]
        if budget is not None:
            rules = fit_to_budget(engine, scorer, population, rules, budget, max_per_user)
        score_samples = sample_scores(engine, scorer, population)
        writer = _AudienceWriter(
            scope, population, eligibility, refused_ids, rules, optima, score_samples, contacts, cache_params
        )

        # The second pass is rare. It is for the campaigns whose shortlists the first has truncated too early.
        pending = list(range(len(requests)))
        for truncate in (True, False):
            shortlists = Shortlists(scratch / ("best" if truncate else "all"), _batches(pending, rules))
            if max_per_user and len(requests) > 1:
                totals = allocate_users(engine, scorer, population, rules, shortlists, max_per_user)
            else:
                totals = _shortlist_all(engine, scorer, shards, rules, shortlists, truncate)
            by_batch = engine.map_in_processes(
                partial(writer.write_batch, shortlists, totals),
                shortlists.batches,
                heavy=len(pending) >= FEWEST_FORKED,
            )
            incomplete = tracked(by_batch, len(shortlists.batches), "Audiences, in batches")
            pending = [index for batch in incomplete for index in batch]
            if not pending:
                break
