"""Simulated spells of intent: for some days a user is in the market for one topic, reads about it, and may buy."""

from dataclasses import dataclass

import numpy as np

from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import UserBlock
from conv_assets.examples.network.words import TOPICS

_LONGEST_WEEKS = 4
_RANDOM_TOPIC_SHARE = 0.5
"""The share of spells on a random topic, which the user's lasting interests do not foretell."""


@dataclass(frozen=True)
class Spells:
    """Spells of intent, with one value for each in every array.

    `user` is a position in the block, `topic` one in `TOPICS`, and times are days since `START`.
    """

    user: np.ndarray
    topic: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def about(self, topics: np.ndarray) -> "Spells":
        """Select the spells whose topic is marked in this mask over all topics."""
        return Spells(*(column[topics[self.topic]] for column in vars(self).values()))

    def covers(self, user: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Tell whether each `user` is in one of the spells at the time `day` of the same position."""
        # One number orders by user and then by time. A user is in a spell if more have begun than ended.
        starts, ends = (np.sort(self.user * 1e4 + times) for times in (self.start, self.end))
        moment = user * 1e4 + day
        return np.searchsorted(starts, moment, "right") > np.searchsorted(ends, moment, "right")


def draw_spells(network: Network, people: UserBlock) -> Spells:
    """Draw every spell that touches the logs or the week after. Some began before the logs did."""
    weeks = []
    for week in range(-_LONGEST_WEEKS, network.weeks + 1):
        random = network.random("spells", people.block, week + _LONGEST_WEEKS)
        user = np.flatnonzero((random.random(len(people)) < network.weekly_spells) & ~people.machine)
        is_random_topic = random.random(len(user)) < _RANDOM_TOPIC_SHARE
        topic = np.where(
            is_random_topic, random.integers(len(TOPICS), size=len(user)), people.favoured(random, user)
        )
        start = 7 * (week + random.random(len(user)))
        days = np.minimum(random.gamma(4, network.spell_days / 4, len(user)), 7 * _LONGEST_WEEKS)
        weeks.append((user, topic, start, start + days))
    return Spells(*map(np.concatenate, zip(*weeks, strict=True)))
