"""Scores blocks of users with each campaign's served model, and turns the scores into utilities."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.objectives.base import Predictions
from conv_assets.audiences.selection.population import Population, Shard
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.values import ValueLevels
from conv_assets.features.snapshot import Snapshot
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.roster import Campaign
from conv_assets.training.encoder import Users
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model, logits_of

_BLOCK_USERS = 100_000
CANDIDATE = np.dtype(
    [
        ("shard", np.int32),
        ("row", np.int32),  # the user's position in the shard
        ("score", np.float64),  # the probability of converting
        ("utility", np.float64),
        ("tie_breaker", np.float64),
        ("value", np.float32),  # the revenue to expect if the user converts
        ("group", np.int8),  # the one of `groups` that the user joins if selected
        ("ends_shortlist", bool),  # whether the block's shortlist was truncated after this user
    ]
)
"""The record of a user whom a campaign may select."""


def concatenate_candidates(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Join any number of `CANDIDATE` arrays, including none."""
    return np.concatenate([np.zeros(0, CANDIDATE), *arrays])


def best_first(candidates: np.ndarray) -> np.ndarray:
    """Sort `CANDIDATE` records by descending utility. Ties are broken by a hash of the user's id."""
    return candidates[np.lexsort([candidates["tie_breaker"], -candidates["utility"]])]


def value_level(request: AudienceRequest, levels: ValueLevels) -> float:
    """Return the revenue of the campaign's typical converter, or NaN if it is neither known nor needed.

    Raises:
        InputError: The campaign's objective or profit needs values, and the input has none.
    """
    settings = request.settings
    if level := settings.conversion_value or levels.by_campaign.get(request.campaign.id):
        return level
    if not (request.has_costs or OBJECTIVES[settings.objective].needs_values):
        return np.nan
    if levels.default is None:
        need = "profit" if request.has_costs else f'objective = "{settings.objective}"'
        raise InputError(
            f"The {need} of campaign {request.campaign.id!r} rests on what conversions are worth, but no row of "
            "activity and no conversion has a value. Add that column, or set audience.conversion_value."
        )
    return levels.default


@dataclass(frozen=True)
class UserBlock:
    """Some of a shard's profiled users. Like the shard, they are a random sample of all users.

    Attributes:
        shard: The shard that they belong to.
        rows: Their positions in the shard.
        users: Their profiles, encoded for the models.
    """

    shard: Shard
    rows: np.ndarray
    users: Users

    def conversion_values(self, campaign_index: int, level: float) -> np.ndarray:
        """Return the revenue to expect of each user who converts, given the campaign's `value_level`."""
        if self.shard.requests[campaign_index].settings.conversion_value:
            return np.full(len(self.rows), level)
        return level * self.shard.value_factors[self.rows]


@dataclass(frozen=True)
class ScoredBlock:
    """A block of users, scored for one campaign. The arrays have one entry for each user of the block."""

    block: UserBlock
    campaign_index: int
    is_eligible: np.ndarray
    scores: np.ndarray
    utilities: np.ndarray
    value_level: float

    @property
    def settings(self) -> AudienceSettings:
        """The campaign's audience settings."""
        return self.block.shard.requests[self.campaign_index].settings

    @property
    def values(self) -> np.ndarray:
        """The revenue to expect of each user who converts."""
        return self.block.conversion_values(self.campaign_index, self.value_level)

    @property
    def has_capacity(self) -> np.ndarray:
        """Whether the audiences that are not being built leave each user a place under `max_per_user`."""
        return self.block.shard.existing_memberships[self.block.rows] < (self.settings.max_per_user or np.inf)

    def candidates(self, positions: np.ndarray) -> np.ndarray:
        """Return the `CANDIDATE` records of the users at these positions in the block."""
        shard = self.block.shard
        rows = self.block.rows[positions]
        candidates = np.zeros(len(positions), CANDIDATE)
        candidates["shard"] = shard.index
        candidates["row"] = rows
        candidates["score"] = self.scores[positions]
        candidates["utility"] = self.utilities[positions]
        candidates["tie_breaker"] = shard.tie_breakers[rows]
        candidates["value"] = self.values[positions]
        candidates["group"] = shard.assign_groups(self.campaign_index, rows)
        return candidates


def served_models(scope: Scope, campaigns: list[Campaign]) -> tuple[Callable[[Snapshot], Users], list[Model]]:
    """Return the function that encodes profiles for the models, and each campaign's served model."""
    pooled = Pooled.open(scope)
    return pooled.space.encoder.encode, [
        Model.calibrated(scope, pooled, campaign.key) for campaign in campaigns
    ]


class BlockScorer:
    """Holds each campaign's served model and objective. Its memory grows with the campaigns, never with the users."""

    def __init__(self, scope: Scope, value_levels: list[float], population: Population) -> None:
        requests = population.requests
        self.population = population
        self.value_levels = value_levels
        self.encode, self.models = served_models(scope, [request.campaign for request in requests])
        self.rankers = [
            OBJECTIVES[request.settings.objective].ranker(scope, request.campaign) for request in requests
        ]

    def blocks(self, shard_index: int, max_users: float = np.inf) -> Iterator[UserBlock]:
        """Yield the shard's profiled users in encoded blocks of at most `max_users`.

        A shard of short profiles has very many users, whose encoded rows would not fit in memory together.
        """
        profiles = self.population.profiles
        shard = Shard(self.population, shard_index)
        snapshot = profiles.shard_at(shard_index, profiles.facts.as_of)
        block_count = int(shard.profiled // min(max_users, _BLOCK_USERS)) + 1
        for first_row in range(min(block_count, shard.profiled)):
            rows = np.arange(first_row, shard.profiled, block_count)
            yield UserBlock(shard, rows, self.encode(snapshot if block_count == 1 else snapshot.take(rows)))

    def score(self, block: UserBlock, campaign_indices: Sequence[int]) -> Iterator[ScoredBlock]:
        """Score the block for these campaigns, lazily and in their order."""
        all_logits = logits_of([self.models[index] for index in campaign_indices], block.users)
        for index, logits in zip(campaign_indices, all_logits, strict=True):
            scores = expit(logits)
            level = self.value_levels[index]
            utilities = self.rankers[index](
                Predictions(block.users, scores, block.conversion_values(index, level))
            )
            is_eligible = block.shard.is_eligible(index)[block.rows]
            is_eligible &= ~self.population.requests[index].is_above_maximum(scores)
            yield ScoredBlock(block, index, is_eligible, scores, utilities, level)
