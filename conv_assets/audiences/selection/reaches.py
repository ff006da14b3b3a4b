"""Estimates where an audience's members stand in the ranking by score, for a list that is not simply its top."""

from typing import Any

import numpy as np

from conv_assets.audiences.selection.population import Population
from conv_assets.audiences.selection.scoring import BlockScorer
from conv_assets.project.engine import Engine

_SAMPLE_USERS = 20_000
_KEPT_SCORES = 2_000
_QUANTILES = np.linspace(0.025, 0.975, 20)


def _sample_scores(scorer: BlockScorer, campaign_indices: list[int]) -> dict[int, np.ndarray]:
    samples = {}
    for shard_index in range(scorer.population.profiles.shards):
        if block := next(scorer.blocks(shard_index, _SAMPLE_USERS), None):
            for scored in scorer.score(block, campaign_indices):
                scores = np.sort(scored.scores[scored.is_eligible])
                step = len(scores) // _KEPT_SCORES + 1
                samples[scored.campaign_index] = scores[step // 2 :: step].copy()
            break
    return samples


def sample_scores(engine: Engine, scorer: Any, population: Population) -> dict[int, np.ndarray]:
    """Return, by campaign index, the ascending scores of a random sample of its eligible users.

    Campaigns that take the best users by score need none. `scorer` is the engine's handle on a `BlockScorer`.
    """
    indices = [
        index
        for index, request in enumerate(population.requests)
        if request.settings.objective != "conversions" or request.settings.max_per_user
    ]
    return next(engine.map(_sample_scores, [scorer], [indices])) if indices else {}


def member_reaches(member_scores: np.ndarray, sample: np.ndarray | None) -> list[float]:
    """Return 20 evenly spaced quantiles of the share of the `sample` that outscores a member. A tie counts half."""
    if sample is None or not len(sample) or not len(member_scores):
        return []
    scores = np.quantile(member_scores, _QUANTILES[::-1], method="nearest")
    below = (np.searchsorted(sample, scores, "left") + np.searchsorted(sample, scores, "right")) / 2
    return (1 - below / len(sample)).round(5).tolist()
