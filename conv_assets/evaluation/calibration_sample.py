"""A weighted sample of today's users, on which scores are shifted until they add up to the forecast.

On a browsing log a few hundred visitors hold most of a campaign's probability, and a uniform sample has a handful of
them by luck. So active and recent users are drawn more often, and weigh less.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.seeds.candidates import draws_of
from conv_assets.training.encoder import Encoder, Users

SAMPLE_SIZE = 4000
_FEWEST_DAYS_KNOWN = 3


@dataclass(frozen=True)
class CalibrationSample:
    """About `SAMPLE_SIZE` of the users who are known on the as-of day, or all of them if they are no more.

    Attributes:
        users: Their encoded profiles.
        weights: How many users each stands for.
        draws: Their `Candidates.draws`, by which a campaign's earlier converters are recognised.
    """

    users: Users
    weights: np.ndarray
    draws: np.ndarray


def _sizes(users: pd.DataFrame, as_of: int) -> np.ndarray:
    """Return (users, 3): the measures that a third of the sample each is drawn in proportion to.

    They are a constant, the user's events, and their events for each day since they became known.
    """
    events = users["events"].to_numpy(float) + 1
    days_known = as_of - users["known_from"].to_numpy(float) + _FEWEST_DAYS_KNOWN
    return np.column_stack([np.ones(len(users)), events, events / days_known])


def draw_calibration_sample(scope: Scope, profiles: Profiles, encoder: Encoder) -> CalibrationSample:
    """Draw the sample, one shard at a time. It is the same in every run on the same input."""
    as_of, people = profiles.facts.as_of, People.open(scope)
    opt_outs = tables.read_small_table(scope, "opt_outs")["user_id"]

    def known_users(shard: int) -> pd.DataFrame:
        users = profiles.users(shard)
        return users[(users["known_from"] <= as_of) & ~is_in(users["user_id"], opt_outs)]

    shards = range(profiles.shards)
    totals = np.sum([_sizes(known_users(shard), as_of).sum(axis=0) for shard in shards], axis=0)
    parts = []
    for users in map(known_users, shards):
        chances = np.ones(len(users))
        if totals[0] > SAMPLE_SIZE:
            # Rounded, since the last digits of the totals depend on the number of shards.
            chances = np.minimum(SAMPLE_SIZE * (_sizes(users, as_of) / totals).mean(axis=1), 1).astype(
                np.float32
            )
        draws = draws_of(people.person_ids(users["user_id"]))
        parts.append(users[["user_id"]].assign(draw=draws, weight=1 / chances)[draws < chances])
    sample = pd.concat(parts).sort_values("user_id")
    encoded = encoder.encode(profiles.at(sample["user_id"].to_numpy(), as_of))
    return CalibrationSample(encoded, sample["weight"].to_numpy(float), sample["draw"].to_numpy())
