"""Simulated users: how active they are, what interests them and how to reach them."""

from dataclasses import dataclass
from uuid import UUID

import numpy as np
import pyarrow as pa

from conv_assets.examples.network.columns import join, numbered, pick
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.words import TOPICS, TOPICS_PER_VERTICAL, VERTICALS

AGES = ["18-24", "25-34", "35-44", "45-54", "55-64", "65+"]
GENDERS = ["female", "male"]
REGIONS = ["northeast", "southeast", "midwest", "southwest", "mountain", "pacific"]
DEVICES = ["phone", "desktop", "tablet"]
KINDS = ["needs_the_ad", "buys_anyway", "put_off"]
NEEDS_THE_AD, BUYS_ANYWAY, PUT_OFF = range(len(KINDS))
_AREA_CODES = [202, 206, 212, 213, 214, 215, 303, 305, 312, 313, 404, 415, 503, 512, 602, 612, 617, 702]
# 555-0100 to 555-0199 are set aside for fiction.
_PHONES = [f"+1{area}55501{line:02}" for line in range(100) for area in _AREA_CODES]
_MACHINE_EVERY = 997
_MACHINE_ACTIVITY = 60
_OPT_OUT_EVERY = 211
_HOURLY_SHARE = np.cumsum([0, 3, 2, 1, 1, 1, 2, 3, 5, 6, 6, 6, 7, 8, 7, 6, 6, 6, 7, 8, 9, 10, 9, 7, 5]) / 131


@dataclass(frozen=True)
class UserBlock:
    """A block of consecutive simulated users. Every array has a row for each.

    Attributes:
        block: The block's number, which seeds its draws.
        number: The user's number in the whole network.
        ids: The user's id in the logs.
        activity: Events relative to the average user.
        machine: Whether the user is a bot, which never converts.
        interests: (users, topics). The share of attention that each topic gets.
        shopping: A standard normal taste for buying online, which shows in product views and purchases.
        age: A position in `AGES`.
        gender: A position in `GENDERS`.
        region: A position in `REGIONS`.
        device: The usual device, as a position in `DEVICES`.
        kind: What an ad does to the user, as a position in `KINDS`.
    """

    block: int
    number: np.ndarray
    ids: pa.Array
    activity: np.ndarray
    machine: np.ndarray
    interests: np.ndarray
    shopping: np.ndarray
    age: np.ndarray
    gender: np.ndarray
    region: np.ndarray
    device: np.ndarray
    kind: np.ndarray

    def __len__(self) -> int:
        return len(self.number)

    def favoured(self, random: np.random.Generator, user: np.ndarray) -> np.ndarray:
        """Draw a topic for the user at each of these positions, by their lasting interests."""
        # Each user's interests sum to 1, so user u owns the stretch from u to u + 1 of their running total.
        return np.searchsorted(self.interests.cumsum(), user + random.random(len(user))) % len(TOPICS)


def _kinds(network: Network, block: int, shopping: np.ndarray, age: np.ndarray) -> np.ndarray:
    """Draw what an ad does to each user.

    The keenest shoppers buy anyway, and the oldest of the rest are put off, both by a measure with noise in it.
    """
    noise = network.random("kinds", block).normal(0, 0.5, (2, len(age)))
    kind = np.full(len(age), NEEDS_THE_AD)
    kind[np.argsort(-shopping - noise[0])[: round(network.buy_anyway * len(age))]] = BUYS_ANYWAY
    by_age = np.argsort(-age / np.arange(len(AGES)).std() - noise[1])
    kind[by_age[kind[by_age] == NEEDS_THE_AD][: round(network.put_off * len(age))]] = PUT_OFF
    return kind


def draw_people(network: Network, block: int, number: np.ndarray) -> UserBlock:
    """Draw the block of the users with these numbers."""
    random = network.random("people", block)
    count = len(number)
    age = random.integers(len(AGES), size=count)
    gender = random.integers(len(GENDERS), size=count)
    leaning = network.random("leaning").lognormal(0, 0.35, (len(AGES), len(GENDERS), len(VERTICALS)))
    verticals = random.gamma(0.25 * leaning[age, gender]) + 1e-9
    verticals /= verticals.sum(axis=1, keepdims=True)
    within = random.dirichlet([0.6] * TOPICS_PER_VERTICAL, verticals.shape)
    interests = (verticals[:, :, None] * within).reshape(count, len(TOPICS))
    machine = number % _MACHINE_EVERY == _MACHINE_EVERY - 1
    interests[machine] = 1 / len(TOPICS)
    activity = np.where(machine, _MACHINE_ACTIVITY, random.lognormal(-0.405, 0.9, count))
    shopping = random.standard_normal(count)
    return UserBlock(
        block=block,
        number=number,
        ids=numbered("u", number, 7),
        activity=activity / activity.mean(),
        machine=machine,
        interests=interests,
        shopping=shopping,
        age=age,
        gender=gender,
        region=random.integers(len(REGIONS), size=count),
        device=random.choice(len(DEVICES), count, p=[0.5, 0.35, 0.15]),
        kind=_kinds(network, block, shopping, age),
    )


def waking_hours(days: np.ndarray) -> np.ndarray:
    """Move evenly spread times within their day, in order, so that few fall at night."""
    return np.floor(days) + np.interp(days % 1, _HOURLY_SHARE, np.linspace(0, 1, 25))


def users_table(network: Network, people: UserBlock) -> pa.Table:
    """Return the block's rows of the input table `users`, in which some contacts and demographics are missing."""
    random = network.random("contacts", people.block)
    count = len(people)

    def bernoulli(share: float) -> np.ndarray:
        return random.random(count) < share

    hosts = pick(["@example.com", "@example.net", "@example.org"], people.number % 3, bernoulli(0.8))
    stride = max(network.users // len(_PHONES) + 1, 3)
    bits = random.bytes(16 * count)
    devices = [str(UUID(bytes=bits[start : start + 16], version=4)) for start in range(0, len(bits), 16)]
    return pa.table(
        {
            "user_id": people.ids,
            "email": join(numbered("person", people.number), hosts),
            "phone": pick(_PHONES, people.number // stride, people.number % stride == 0),
            "device_id": pick(devices, np.arange(count), bernoulli(0.6)),
            "age": pick(AGES, people.age, bernoulli(0.7)),
            "gender": pick(GENDERS, people.gender, bernoulli(0.7)),
            "region": pick(REGIONS, people.region),
        }
    )


def opt_outs_table(people: UserBlock) -> pa.Table:
    """Return the block's rows of the input table `opt_outs`."""
    return pa.table({"user_id": people.ids.filter(people.number % _OPT_OUT_EVERY == _OPT_OUT_EVERY - 1)})
