"""Whom each simulated campaign reaches in each week, by its own choice or from a list, and what that does to them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.examples.network.campaigns import CEILING, SimulatedCampaign
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import NEEDS_THE_AD, PUT_OFF, UserBlock
from conv_assets.examples.network.spells import Spells
from conv_assets.project.basics.ids import is_in

Lists = Mapping[int, pd.DataFrame]
"""By week, counted from 0, the `campaign_id, user_id` to reach. With a `group`, only the `audience` is reached."""


@dataclass(frozen=True)
class BlockReach:
    """The campaigns' exposures in one block of users. In the tables that it gives, `user` and `campaign` are
    positions.
    """

    network: Network
    people: UserBlock
    spells: Spells
    lists: Lists

    def _draws(self, stream: str, campaign: SimulatedCampaign, chances: list[np.ndarray]) -> pd.DataFrame:
        """Draw users with each week's chances during the flight, each with a `day` and a `uniform` random number."""
        weeks = []
        for week, chance in enumerate(chances):
            random = self.network.random(stream, self.people.block, campaign.position, week)
            user = np.flatnonzero(random.random(len(self.people), np.float32) < chance)
            weeks.append((user, 7 * (week + random.random(len(user))), random.random(len(user))))
        user, day, uniform = map(np.concatenate, zip(*weeks, strict=True))
        rows = pd.DataFrame({"user": user, "campaign": campaign.position, "day": day, "uniform": uniform})
        return rows[(campaign.first_day <= day) & (day < campaign.last_day)].reset_index(drop=True)

    def _listed(self, campaign: SimulatedCampaign, week: int) -> np.ndarray:
        """Return a mask of the users whom the campaign's list for the week names."""
        rows = self.lists.get(week)
        if rows is None:
            return np.zeros(len(self.people), bool)
        wanted = (rows["campaign_id"] == campaign.id) & (rows.get("group", "audience") == "audience")
        return is_in(self.people.ids.to_pandas(), rows.loc[wanted, "user_id"])

    def exposures(self, campaign: SimulatedCampaign) -> pd.DataFrame:
        """Return a row for each user and week in which the campaign reaches them, or would if they were not `held`."""
        chosen_chance = campaign.reach(self.network, self.people)
        weeks = range(self.network.weeks)
        rows = self._draws(
            "reach", campaign, [np.maximum(chosen_chance, self._listed(campaign, week)) for week in weeks]
        )
        draws = self.network.random("holdout", self.people.block, campaign.position).random(len(self.people))
        return rows.assign(held=draws[rows["user"]] < self.network.holdout_share)

    def probability(self, campaign: SimulatedCampaign, rows: pd.DataFrame) -> np.ndarray:
        """Return the probability that each row's `user` converts if reached on its `day`."""
        return campaign.probability(self.people, self.spells, rows["user"].to_numpy(), rows["day"].to_numpy())

    @property
    def _organic_share(self) -> np.ndarray:
        """Each user's chance of converting in a week without an ad, as a share of `probability`."""
        return np.where(self.people.kind == NEEDS_THE_AD, self.network.organic_share, self.network.own_accord)

    def unprompted(self, campaign: SimulatedCampaign) -> pd.DataFrame:
        """Draw the conversions that no ad caused, each with a `uniform` random number."""
        chance = (self._organic_share * CEILING).astype(np.float32)
        rows = self._draws("organic", campaign, [chance] * self.network.weeks)
        rows["uniform"] = rows["uniform"] * CEILING / self.probability(campaign, rows)
        shown = self.exposures(campaign).query("not held")
        user_weeks, shown_user_weeks = (
            frame["day"] // 7 * len(self.people) + frame["user"] for frame in (rows, shown)
        )
        is_put_off = (self.people.kind[rows["user"]] == PUT_OFF) & user_weeks.isin(shown_user_weeks)
        return rows[(rows["uniform"] < 1) & ~is_put_off]

    def weekly_conversions(self, campaign: SimulatedCampaign, week: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each user's expected conversions from a week without the campaign's ad, and from one with it."""
        everyone = np.arange(len(self.people))
        kind = self.people.kind
        moments = (pd.DataFrame({"user": everyone, "day": 7 * week + day}) for day in (7 / 6, 3.5, 35 / 6))
        chance = np.mean([self.probability(campaign, rows) for rows in moments], axis=0)
        without = chance * self._organic_share
        return without, np.where(kind == PUT_OFF, 0, without) + np.where(kind == NEEDS_THE_AD, chance, 0)
