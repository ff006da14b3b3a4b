"""What each user is worth to each campaign."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.objectives.base import Scored
from conv_assets.audiences.selection.population import Population, Shard
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.values import Levels
from conv_assets.features.snapshot import Snapshot
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.roster import Campaign
from conv_assets.training.encoder import Users
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model, logits_of

_BLOCK_USERS = 100_000
CANDIDATE = np.dtype(
    [
        *((name, np.int32) for name in ("shard", "row")),
        *((name, np.float64) for name in ("score", "worth", "draw")),
        ("value", np.float32),
        ("group", np.int8),
        ("last", bool),
    ]
)
"""A user whom a campaign may choose. `row` is their place in the shard; for `last`, see `ranking`."""


def best_first(candidates: np.ndarray) -> np.ndarray:
    return candidates[np.lexsort([candidates["draw"], -candidates["worth"]])]


def value_level(order: AudienceRequest, levels: Levels) -> float:
    """A typical converter's revenue. NaN if the campaign's conversions have no values, and nothing needs them."""
    level = order.settings.conversion_value or levels.own.get(order.campaign.id)
    if level or not (order.has_costs or OBJECTIVES[order.settings.objective].needs_values):
        return level or np.nan
    if levels.usual is None:
        need = "profit" if order.has_costs else f'objective = "{order.settings.objective}"'
        raise InputError(
            f"The {need} of campaign {order.campaign.id!r} rests on what conversions are worth, but no row of "
            "activity and no conversion has a value. Add that column, or set audience.conversion_value."
        )
    return levels.usual


@dataclass(frozen=True)
class Block:
    """Some of a shard's profiled users: a random sample of all users, as the shard is."""

    shard: Shard
    rows: np.ndarray
    users: Users


@dataclass(frozen=True)
class Appraisal:
    """A block's users, for campaign `k`."""

    block: Block
    k: int
    eligible: np.ndarray
    scores: np.ndarray
    worths: np.ndarray
    level: float

    @property
    def values(self) -> np.ndarray:
        return _values(self.block, self.k, self.level)

    def candidates(self, chosen: np.ndarray) -> np.ndarray:
        """The users at these places in the block."""
        shard, rows, found = self.block.shard, self.block.rows[chosen], np.zeros(len(chosen), CANDIDATE)
        found["shard"], found["row"], found["draw"] = shard.number, rows, shard.draws[rows]
        found["score"], found["worth"], found["value"] = (
            self.scores[chosen],
            self.worths[chosen],
            self.values[chosen],
        )
        found["group"] = shard.groups(self.k, rows)
        return found


def _values(block: Block, k: int, level: float) -> np.ndarray:
    if block.shard.orders[k].settings.conversion_value:
        return np.full(len(block.rows), level)
    return level * block.shard.value_factors[block.rows]


def served_models(scope: Scope, campaigns: list[Campaign]) -> tuple[Callable[[Snapshot], Users], list[Model]]:
    """What turns profiles into the rows that the models read, and each campaign's served model."""
    pooled = Pooled.open(scope)
    return pooled.space.encoder.encode, [Model.calibrated(scope, pooled, each.key) for each in campaigns]


class Scorer:
    """Each campaign's served model and objective. Its size follows the campaigns, never the users."""

    def __init__(self, scope: Scope, levels: list[float], population: Population) -> None:
        self.population, self.levels, orders = population, levels, population.orders
        self.encode, self.models = served_models(scope, [each.campaign for each in orders])
        self.rankers = [OBJECTIVES[each.settings.objective].ranker(scope, each.campaign) for each in orders]

    def blocks(self, number: int, most_users: float = np.inf) -> Iterator[Block]:
        """A shard of short profiles has very many users, whose encoded rows would not fit in memory together."""
        most_users = min(most_users, _BLOCK_USERS)
        shard, profiles = Shard(self.population, number), self.population.profiles
        snapshot, count = (
            profiles.shard_at(number, profiles.facts.as_of),
            int(shard.profiled // most_users) + 1,
        )
        for first in range(min(count, shard.profiled)):
            rows = np.arange(first, shard.profiled, count)
            yield Block(shard, rows, self.encode(snapshot if count == 1 else snapshot.take(rows)))

    def appraise(self, block: Block, campaigns: Sequence[int]) -> Iterator[Appraisal]:
        for k, logits in zip(
            campaigns, logits_of([self.models[k] for k in campaigns], block.users), strict=True
        ):
            scores = expit(logits)
            worths = self.rankers[k](Scored(block.users, scores, _values(block, k, self.levels[k])))
            yield Appraisal(block, k, block.shard.eligible(k)[block.rows], scores, worths, self.levels[k])
