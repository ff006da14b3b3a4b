"""The users from whom examples are drawn.

A seed set needs every converter, but only some thousands of the others. So where users are many, the candidates are a
sample by a stable hash, to which the converters are added, and more of those whom a small campaign has reached. The
users who are left out are only counted, and memory does not grow with them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from conv_assets.project.basics.keys import uniform

_REFERENCE_USERS = 1000


def draws_of(ids: pd.Series) -> np.ndarray:
    """Return each person's draw: a number in [0, 1) that is uniform over people, and the same in every run."""
    return uniform(ids, "candidate")


@dataclass(frozen=True)
class Candidates:
    """The profiles that can become examples, sorted by their person's draw. Other arrays refer to them by position.

    A person may have several: each cookie is a candidate of its own on the days before its link was known, as it would
    have been in a list drawn on such a day.
    """

    ids: pd.Index
    person_ids: pd.Index
    draws: np.ndarray
    """The result of `draws_of` for each candidate's person."""
    known_from: np.ndarray
    """The first cut-off day on which each candidate can be an example."""
    joined_on: np.ndarray
    """The first day on which the id is part of another's profile."""
    share: float
    """The sampling rate. Every user whose draw is below it is a candidate."""
    others: pd.Series
    """By day, how many users who are not candidates became known, less those who joined another profile."""
    reached_shares: Mapping[str, float] = field(default_factory=dict)
    """By campaign id, the sampling rate among the users who were shown that campaign."""

    def share_reached_by(self, campaign_id: str) -> float:
        """Return the sampling rate among the users who were shown this campaign."""
        return self.reached_shares.get(campaign_id, self.share)

    def known_on(self, day: int) -> np.ndarray:
        """Return a mask of the candidates who had a profile of their own on this day."""
        return (self.known_from <= day) & (day < self.joined_on)

    def left_out(self, days: np.ndarray) -> np.ndarray:
        """Return, for each day, how many of the users known on it are not candidates."""
        return (self.others.index.to_numpy() <= days[:, None]) @ self.others.to_numpy()

    def marked(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask over the candidates that is true at these positions."""
        mask = np.zeros(len(self.draws), bool)
        mask[positions] = True
        return mask

    def sample(self, among: np.ndarray, count: int, purpose: str, share: float) -> np.ndarray:
        """Return the positions of up to `count` candidates who are marked in `among` and whose draws are below
        `share`.

        They are neighbours in the order of the draws, starting at a point that the text `purpose` seeds. So next
        week's run draws much the same ones.
        """
        start, end = np.searchsorted(self.draws, [share * uniform([purpose], "first candidate")[0], share])
        positions = np.flatnonzero(among[:end])
        return positions.take(
            np.searchsorted(positions, start) + np.arange(min(count, len(positions))), mode="wrap"
        )

    def reference_sample(self, day: int, count: int = _REFERENCE_USERS) -> np.ndarray:
        """Return the ids of a uniform sample of the users known on this day."""
        return self.ids[np.flatnonzero(self.known_on(day) & (self.draws < self.share))[:count]].to_numpy()
