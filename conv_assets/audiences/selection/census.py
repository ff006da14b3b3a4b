"""What can be counted of each campaign's users before anyone is scored."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pandas as pd

from conv_assets.audiences import last_week
from conv_assets.audiences.selection.population import Population, Shard
from conv_assets.project.engine import Engine


@dataclass(frozen=True)
class Census:
    """The lists have an entry for each campaign."""

    users: int
    left_out: list[Counter[str]]
    last_week: list[Counter[tuple[str, str]]]
    """See `last_week.count`."""
    refused: pd.Series
    """Those who have said no, among last week's members and those who share a contact."""
    spent: list[pd.Series]
    """The converters who are left out, among those who share a contact."""

    def eligible(self, k: int) -> int:
        return self.users - self.left_out[k].total()


def _count(population: Population, number: int) -> Census:
    shard, campaigns = Shard(population, number), range(len(population.orders))
    sharing = shard.among("sharing")
    return Census(
        users=shard.profiled,
        left_out=[
            Counter({name: int(each.sum()) for name, each in shard.reasons(k).items()}) for k in campaigns
        ],
        last_week=[last_week.count(shard, k) for k in campaigns],
        refused=shard.user_ids[shard.refusing & (sharing | shard.among("previous"))],
        spent=[shard.user_ids[shard.spent(k) & sharing] for k in campaigns],
    )


def _total(counters: tuple[Counter, ...]) -> Counter:
    """Unlike `sum`, this keeps the counts of 0."""
    return Counter({name: sum(each[name] for each in counters) for name in counters[0]})


def take_census(engine: Engine, population: Population) -> Census:
    shards = list(engine.map(partial(_count, population), range(population.profiles.shards)))
    return Census(
        users=sum(shard.users for shard in shards),
        left_out=list(map(_total, zip(*(shard.left_out for shard in shards), strict=True))),
        last_week=list(map(_total, zip(*(shard.last_week for shard in shards), strict=True))),
        refused=pd.concat(shard.refused for shard in shards),
        spent=[pd.concat(each) for each in zip(*(shard.spent for shard in shards), strict=True)],
    )
