"""The first pass over the shards, which counts each campaign's eligible users. Only `max_probability` needs scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from conv_assets.audiences import last_week
from conv_assets.audiences.selection.histograms import sum_over_blocks
from conv_assets.audiences.selection.population import Population, Shard
from conv_assets.audiences.selection.scoring import ScoredBlock
from conv_assets.project.engine import Engine


@dataclass(frozen=True)
class Eligibility:
    """Who can be selected for one campaign, in one shard or in all of them.

    Attributes:
        eligible: The number of profiled users who may be selected.
        left_out: The number of the other profiled users, by the first reason that excludes them.
        last_week: The outcomes of the previous audience. See `last_week.count_outcomes`.
        converter_ids: The excluded converters who share a contact, and so could be reached through someone else.
    """

    eligible: int
    left_out: Counter[str]
    last_week: Counter[tuple[str, str]]
    converter_ids: pd.Series


def _count_shard(population: Population, shard_index: int) -> tuple[list[Eligibility], pd.Series]:
    shard = Shard(population, shard_index)
    shares_contact = shard.is_in("sharing")
    by_campaign = []
    for campaign_index in range(len(population.requests)):
        exclusions = shard.exclusions(campaign_index)
        left_out = Counter({reason: int(is_excluded.sum()) for reason, is_excluded in exclusions.items()})
        by_campaign.append(
            Eligibility(
                eligible=shard.profiled - left_out.total(),
                left_out=left_out,
                last_week=last_week.count_outcomes(shard, campaign_index),
                converter_ids=shard.user_ids[shard.is_excluded_converter(campaign_index) & shares_contact],
            )
        )
    return by_campaign, shard.user_ids[shard.has_refused & (shares_contact | shard.is_in("previous"))]


def _add_counters(counters: list[Counter]) -> Counter:
    """Add up counters with the same keys. Unlike `sum`, this keeps the counts of 0."""
    return Counter({key: sum(counter[key] for counter in counters) for key in counters[0]})


def _combine(shards: Sequence[Eligibility]) -> Eligibility:
    return Eligibility(
        eligible=sum(shard.eligible for shard in shards),
        left_out=_add_counters([shard.left_out for shard in shards]),
        last_week=_add_counters([shard.last_week for shard in shards]),
        converter_ids=pd.concat(shard.converter_ids for shard in shards),
    )


def _count_by_score(scored: ScoredBlock) -> pd.DataFrame:
    return pd.DataFrame({"eligible": [scored.is_eligible.sum()]})


def count_eligible(
    engine: Engine, scorer: Any, population: Population
) -> tuple[list[Eligibility], pd.Series]:
    """Count the users of all shards. `scorer` is the engine's handle on a `BlockScorer`.

    Returns:
        Each campaign's `Eligibility`, by campaign index; and the ids of the users who have opted out or lack consent,
        as far as they were in a previous audience or share a contact.
    """
    results = engine.map(partial(_count_shard, population), range(population.profiles.shards))
    by_shard, refused_ids = zip(*results, strict=True)
    eligibility = [_combine(shards) for shards in zip(*by_shard, strict=True)]

    with_maximum = [
        index for index, request in enumerate(population.requests) if request.settings.max_probability
    ]
    by_score = sum_over_blocks(
        engine, scorer, population.profiles.shards, _count_by_score, with_maximum, "Counting by score"
    )
    for index, table in by_score.items():
        counts, eligible = eligibility[index], int(table["eligible"].sum())
        counts.left_out["above_max_probability"] = counts.eligible - eligible
        eligibility[index] = replace(counts, eligible=eligible)
    return eligibility, pd.concat(refused_ids)
