"""The passes that build audiences: count the users, score the shards, then write each batch of campaigns."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences import uploads
from conv_assets.audiences.groups import member_share
from conv_assets.audiences.selection.census import Census, take_census
from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.profit import Optimum, find_optima
from conv_assets.audiences.selection.ranking import Shortlists, Target, shortlist_shard
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.selection.scoring import Scorer, value_level
from conv_assets.audiences.selection.sharing import share_users
from conv_assets.audiences.sides import Sides
from conv_assets.audiences.uploads import Reach
from conv_assets.audiences.values import Levels, build_values
from conv_assets.audiences.writing import Draft
from conv_assets.features.profiles import Profiles
from conv_assets.people.contacts import build_contacts
from conv_assets.project import StageScope
from conv_assets.project.basics.progress import tracked
from conv_assets.project.basics.runs import even_runs
from conv_assets.project.store import Artifact
from conv_assets.project.store.scratch import scratch_folder

_FEWEST_BATCHES, _BATCH_PLACES = 4, 400_000


def _target(order: AudienceRequest, eligible: int, optimum: Optimum | None) -> Target:
    settings, size, least_worth = order.settings, order.size(eligible), 0.0
    if optimum and settings.most_profitable:
        size, least_worth = min(size, optimum.facts.users), optimum.least_worth
    return Target(size, eligible, member_share(settings), settings.min_probability or 0, least_worth)


def _batches(campaigns: list[int], targets: list[Target]) -> list[list[int]]:
    """Runs of campaigns whose lists fit in memory together, and enough runs to keep some cores busy."""
    places = [targets[k].size + 1 for k in campaigns]
    return even_runs(campaigns, places, max(-(-sum(places) // _BATCH_PLACES), _FEWEST_BATCHES))


def _user_ids(profiles: Profiles, lists: Iterable[np.ndarray]) -> pd.Series:
    """Of the candidates in these lists, one list after another."""
    shards, rows = (
        np.concatenate(each) for each in zip(*((c["shard"], c["row"]) for c in lists), strict=True)
    )
    found = [profiles.users(shard)["user_id"].take(rows[shards == shard]) for shard in range(profiles.shards)]
    return pd.concat(found).take(np.argsort(np.argsort(shards, kind="stable"))).reset_index(drop=True)


@dataclass(frozen=True)
class _Writer:
    scope: StageScope
    population: Population
    census: Census
    targets: list[Target]
    optima: dict[int, Optimum]
    contacts: Artifact | None
    keys: dict[int, Any]
    """For each campaign to write, what its cache key holds beside the stage's declaration."""

    def write(self, lists: Shortlists, tallies: np.ndarray, batch: list[int]) -> list[int]:
        """Returns the campaigns for which some shard kept too few users."""
        found = {k: self.targets[k].choose(each) for k, each in lists.read(batch).items() if k in self.keys}
        if chosen := {k: each for k, each in found.items() if each is not None}:
            profiles = self.population.profiles
            user_ids = _user_ids(profiles, chosen.values())
            reach = Reach.read(self.contacts, self.population.people, user_ids)
            for k, users in chosen.items():
                order, own, user_ids = (
                    self.population.orders[k],
                    user_ids[: len(users)],
                    user_ids[len(users) :],
                )
                known = self.census, self.targets[k], self.optima.get(k), tallies[k]
                draft = Draft(
                    k,
                    order,
                    profiles.facts.as_of,
                    *known,
                    users,
                    own.reset_index(drop=True),
                    self.population.sides,
                )
                self.scope.build(
                    partial(draft.write, reach, self.population.people), order.campaign, params=self.keys[k]
                )
        return [k for k in found if k not in chosen]


def build_plan(
    scope: StageScope,
    orders: list[AudienceRequest],
    keys: dict[int, Any],
    settled: Collection[Artifact],
    cap: int | None,
    sides: Sides,
) -> None:
    """Choose the users for all `orders`, and write the audiences of those in `keys`, by their place in the list.

    With a `cap`, the orders compete for the room that the `settled` audiences leave.
    """
    engine, values = scope.engine, build_values(scope)
    levels = list(map(partial(value_level, levels=Levels.read(values)), orders))
    contacts = (
        build_contacts(scope)
        if any(uploads.by_contact(each.settings.destinations) for each in orders)
        else None
    )
    with scratch_folder(scope.store) as scratch:
        population = Population.prepare(scope, orders, list(settled), sides, contacts, values, scratch)
        (scorer,) = engine.persist(partial(Scorer, scope, levels), [population])
        census, shards = take_census(engine, population), population.profiles.shards
        optima = find_optima(engine, scorer, population, census)
        targets = [_target(order, census.eligible(k), optima.get(k)) for k, order in enumerate(orders)]
        writer = _Writer(scope, population, census, targets, optima, contacts, keys)
        waiting, keep_all = list(range(len(orders))), False
        while waiting:
            lists = Shortlists(scratch / ("all" if keep_all else "best"), _batches(waiting, targets))
            if cap and len(orders) > 1:
                tallies = share_users(engine, scorer, population, targets, lists, cap)
            else:
                score = partial(shortlist_shard, targets=targets, lists=lists, keep_all=keep_all)
                scored = engine.map(score, [scorer] * shards, range(shards))
                tallies = np.sum(list(tracked(scored, shards, "Scoring shards")), axis=0)
            written = engine.map_in_processes(partial(writer.write, lists, tallies), lists.batches)
            short = tracked(written, len(lists.batches), "Audiences, in batches")
            waiting, keep_all = [k for batch in short for k in batch], True
