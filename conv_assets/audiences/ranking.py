"""Each campaign's best users, found without holding users × campaigns.

Shards are random samples of the users, so each one keeps a little more than its share of an audience. The
last user that a shard keeps is marked. If no marked user makes the audience, nobody behind one could.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from conv_assets.audiences.population import Population
from conv_assets.basics.keys import uniform
from conv_assets.roster import Campaign
from conv_assets.settings.audience import DEFAULT_SHARE, AudienceSettings
from conv_assets.training.encoder import Users
from conv_assets.training.scoring import Model

CANDIDATE = np.dtype([("position", np.int32), ("score", np.float64), ("last", bool)])
_MARGIN_DEVIATIONS = 6.0


def audience_size(settings: AudienceSettings, eligible: int) -> int:
    """The most users that the share and the count allow."""
    unsized = settings.count is None and settings.min_probability is None
    share = settings.share or (DEFAULT_SHARE if unsized else 1)
    return min(max(round(share * eligible), 1), settings.count or eligible, eligible)


@dataclass(frozen=True)
class Ranking:
    campaign: Campaign
    settings: AudienceSettings
    model: Model
    converters: pd.DataFrame
    population: Population
    repeat: bool
    """Whether those who have converted may be chosen again."""

    @property
    def spent(self) -> pd.DataFrame:
        """The converters who are left out for having converted."""
        return self.converters[:0] if self.repeat else self.converters

    @cached_property
    def left_out(self) -> dict[str, int]:
        """Users by reason. Consent is named only where somebody lacks it."""
        reasons = self.population.reasons(self.settings, self.spent["position"].to_numpy())
        counts = {reason: int(np.count_nonzero(users)) for reason, users in reasons.items()}
        return {reason: count for reason, count in counts.items() if count or reason != "no_consent"}

    @property
    def eligible(self) -> int:
        return len(self.population.users) - sum(self.left_out.values())

    def candidates(self, shard: int, users: Users, keep_all: bool) -> np.ndarray:
        span = slice(*self.population.starts[shard : shard + 2])
        scores = self.model.probabilities(users)
        eligible = self.population.eligible(self.settings, self.spent["position"].to_numpy(), span)
        rows = np.flatnonzero(eligible & (scores >= (self.settings.min_probability or 0)))
        wanted = audience_size(self.settings, self.eligible) / (1 - self.settings.control_share)
        expected = wanted * eligible.sum() / max(self.eligible, 1)
        quota = int(expected + _MARGIN_DEVIATIONS * (expected**0.5 + 2)) + 1
        is_cut = quota < len(rows) and not keep_all
        if is_cut:
            rows = rows[scores[rows] >= np.partition(scores[rows], -quota)[-quota]]
            rows = rows[self._order(span.start + rows, scores[rows])[:quota]]
        kept = np.zeros(len(rows), CANDIDATE)
        kept["position"], kept["score"], kept["last"][-1:] = span.start + rows, scores[rows], is_cut
        return kept

    def _order(self, positions: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.lexsort([self.population.users["draw"].to_numpy()[positions], -scores])

    def choose(self, candidates: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame] | None:
        """The audience, and the control users who rank among it. None if a shard kept too few."""
        ranked = candidates[self._order(candidates["position"], candidates["score"])]
        user_ids = self.population.users["user_id"].array.take(ranked["position"])
        users, held = (
            pd.DataFrame({"user_id": user_ids, "score": ranked["score"]}),
            np.zeros(len(ranked), bool),
        )
        if self.settings.control_share:
            held = uniform(users["user_id"], f"control {self.campaign.id}") < self.settings.control_share
        end = np.searchsorted(np.cumsum(~held), audience_size(self.settings, self.eligible)) + 1
        if ranked["last"][:end].any():
            return None
        members, control = (users[:end][rows[:end]].reset_index(drop=True) for rows in (~held, held))
        return members.assign(rank=np.arange(1, len(members) + 1)), control
