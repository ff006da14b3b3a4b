"""Whom each simulated campaign reaches in each week, by its own choice or from a list, and what that does to them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.examples.network.campaigns import CEILING, Campaign
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import NEEDS_THE_AD, PUT_OFF, People
from conv_assets.examples.network.spells import Spells
from conv_assets.project.basics.ids import among

Lists = Mapping[int, pd.DataFrame]
"""By week, counted from 0, the `campaign_id, user_id` to reach. With a `group`, only the `audience` is reached."""


@dataclass(frozen=True)
class Reach:
    """Of one block of users. In the tables that it gives, `user` and `campaign` are positions."""

    network: Network
    people: People
    spells: Spells
    lists: Lists

    def _draws(self, stream: str, campaign: Campaign, chances: list[np.ndarray]) -> pd.DataFrame:
        """Users drawn with each week's chances during the campaign's flight, with a `day` and a uniform `luck`."""
        weeks = []
        for week, chance in enumerate(chances):
            random = self.network.random(stream, self.people.block, campaign.position, week)
            user = np.flatnonzero(random.random(len(self.people), np.float32) < chance)
            weeks.append((user, 7 * (week + random.random(len(user))), random.random(len(user))))
        user, day, luck = map(np.concatenate, zip(*weeks, strict=True))
        rows = pd.DataFrame({"user": user, "campaign": campaign.position, "day": day, "luck": luck})
        return rows[(campaign.first_day <= day) & (day < campaign.last_day)].reset_index(drop=True)

    def _listed(self, campaign: Campaign, week: int) -> np.ndarray:
        if (rows := self.lists.get(week)) is None:
            return np.zeros(len(self.people), bool)
        wanted = (rows["campaign_id"] == campaign.id) & (rows.get("group", "audience") == "audience")
        return among(self.people.ids.to_pandas(), rows.loc[wanted, "user_id"])

    def exposures(self, campaign: Campaign) -> pd.DataFrame:
        """One row for each user and week in which the campaign reaches them, or would have but that they are `held`."""
        own = campaign.reach(self.network, self.people)
        weeks = range(self.network.weeks)
        rows = self._draws(
            "reach", campaign, [np.maximum(own, self._listed(campaign, week)) for week in weeks]
        )
        draws = self.network.random("holdout", self.people.block, campaign.position).random(len(self.people))
        return rows.assign(held=draws[rows["user"]] < self.network.holdout_share)

    def probability(self, campaign: Campaign, rows: pd.DataFrame) -> np.ndarray:
        return campaign.probability(self.people, self.spells, rows["user"].to_numpy(), rows["day"].to_numpy())

    @property
    def _own_accord(self) -> np.ndarray:
        return np.where(self.people.kind == NEEDS_THE_AD, self.network.organic_share, self.network.own_accord)

    def unprompted(self, campaign: Campaign) -> pd.DataFrame:
        """The conversions that no ad caused, each with a uniform `luck`."""
        chance = (self._own_accord * CEILING).astype(np.float32)
        rows = self._draws("organic", campaign, [chance] * self.network.weeks)
        rows["luck"] = rows["luck"] * CEILING / self.probability(campaign, rows)
        shown = self.exposures(campaign).query("not held")
        weeks, shown_weeks = (each["day"] // 7 * len(self.people) + each["user"] for each in (rows, shown))
        return rows[
            (rows["luck"] < 1) & ~((self.people.kind[rows["user"]] == PUT_OFF) & weeks.isin(shown_weeks))
        ]

    def weekly_conversions(self, campaign: Campaign, week: int) -> tuple[np.ndarray, np.ndarray]:
        """Each user's expected conversions from a week without the campaign's ad, and from one with it."""
        everyone, kind = np.arange(len(self.people)), self.people.kind
        moments = (pd.DataFrame({"user": everyone, "day": 7 * week + day}) for day in (7 / 6, 3.5, 35 / 6))
        chance = np.mean([self.probability(campaign, rows) for rows in moments], axis=0)
        without = chance * self._own_accord
        return without, without * (kind != PUT_OFF) + chance * (kind == NEEDS_THE_AD)
