"""Simulated campaigns, and the true probability that a user converts on one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from conv_assets.examples.network.parameters import LAUNCH_DAY, Network
from conv_assets.examples.network.people import AGES, UserBlock, draw_people
from conv_assets.examples.network.spells import Spells, draw_spells
from conv_assets.examples.network.words import TOPICS, TOPICS_PER_VERTICAL, VERTICALS, invent_names

CEILING = 0.6
"""Nobody is surer than this to convert."""
_SIZES = ["large", "medium", "small"]
_REACH = {"large": 1.3, "medium": 1.0, "small": 0.7, "new": 1.0}
_SIGNAL = {"large": 0.9, "medium": 1.1, "small": 1.3, "new": 1.1}
_NOISE = {"large": 1.2, "medium": 0.8, "small": 0.5, "new": 0.8}
_CREATIVES = {"large": 7, "medium": 4, "small": 2, "new": 2}
_INTENT_IN_VERTICAL, _INTENT_IN_TOPIC = 2.0, 1.5
"""What a spell adds to the logit when it is about the campaign's vertical, and further if about its topic."""
_TYPICAL_BIDS = {"cpa": 25.0, "cpc": 0.8, "cpm": 4.0}


@dataclass(frozen=True)
class SimulatedCampaign:
    """A simulated campaign, with the true model of who converts on it.

    Attributes:
        position: Its place among the network's campaigns.
        size: "large", "medium", "small" or "new".
        vertical: A position in `VERTICALS`.
        topic: A position in `TOPICS`.
        creatives: How many it has, besides its advertiser's shared one.
        first_day: When it starts, in days since `START`.
        last_day: When it stops, which may be infinite.
        weekly_reach: The share of users who see the campaign in a week that it runs.
        targeted_ages: Whether it favours each of `AGES`.
        delay_days: The scale of the delays before its conversions.
        topic_weights: The logit's weight on the root of the user's interest in each topic.
        age_weights: The logit's term for each of `AGES`.
        general_weight: The logit's weight on the user's general propensity to buy.
        noise: The standard deviation of the logit's term that no log shows.
        noise_key: Fixes that term for each user.
        chance: Whether all users are equally likely to convert.
        intercept: The logit's constant, which sets the conversion rate.
    """

    position: int
    id: str
    size: str
    vertical: int
    topic: int
    advertiser: str
    pricing: str
    bid: float | None
    creatives: int
    first_day: float
    last_day: float
    weekly_reach: float
    targeted_ages: np.ndarray
    delay_days: float
    topic_weights: np.ndarray
    age_weights: np.ndarray
    general_weight: float
    noise: float
    noise_key: int
    chance: bool
    intercept: float = 0.0

    @property
    def _in_vertical(self) -> np.ndarray:
        return np.arange(len(TOPICS)) // TOPICS_PER_VERTICAL == self.vertical

    def logit(self, people: UserBlock, spells: Spells, rows: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Return general propensity + interests + intent + age + noise, without the intercept.

        `rows` are positions in `people`, and `days` the time at which each is reached.
        """
        if self.chance:
            return np.zeros(len(rows))
        general = 0.4 * people.shopping[rows] + 0.2 * np.log(people.activity[rows])
        logit = (
            self.general_weight * general
            + np.sqrt(people.interests[rows]) @ self.topic_weights
            + _INTENT_IN_VERTICAL * spells.about(self._in_vertical).covers(rows, days)
            + _INTENT_IN_TOPIC * spells.about(np.arange(len(TOPICS)) == self.topic).covers(rows, days)
            + self.age_weights[people.age[rows]]
            + self.noise * _normal_of(people.number[rows], self.noise_key)
        )
        return np.where(people.machine[rows], -30.0, logit)

    def probability(
        self, people: UserBlock, spells: Spells, rows: np.ndarray, days: np.ndarray
    ) -> np.ndarray:
        """Return the probability that each of these users converts, if reached then. The arguments are those of
        `logit`.
        """
        return CEILING * expit(self.intercept + self.logit(people, spells, rows, days))

    def reach(self, network: Network, people: UserBlock) -> np.ndarray:
        """Return each user's chance of seeing the campaign in a week: more if active, of a chosen age, or
        interested.
        """
        favour = self.targeted_ages[people.age] + 2 * people.interests @ self._in_vertical
        appeal = np.sqrt(people.activity) * np.exp(network.targeting * favour)
        return np.minimum(self.weekly_reach * appeal / appeal.mean(), 1)


def draw_campaigns(network: Network) -> list[SimulatedCampaign]:
    """Draw the network's campaigns. Each vertical gets about three of mixed sizes, and an advertiser runs up to two."""
    mature = network.campaigns - network.new_campaigns
    sizes = [_SIZES[position % 3] for position in range(mature)] + ["new"] * network.new_campaigns
    verticals = int(np.clip(mature // 3, 2, len(VERTICALS)))
    advertisers = invent_names(network.random("advertisers"), network.campaigns + verticals)
    exposures = network.weekly_impressions / network.frequency
    unit_reach = exposures / network.users / sum(_REACH[size] for size in sizes[:mature])
    rates = dict(zip(_SIZES, network.conversion_rates, strict=True)) | {"new": network.conversion_rates[1]}
    sample = draw_people(network, 0, np.arange(4_000))
    spells = draw_spells(replace(network, weeks=1), sample)

    campaigns = []
    for position, size in enumerate(sizes):
        random = network.random("campaign", position)
        turn, seat = divmod(position, verticals)
        # With a multiple of three verticals, each would hold one size of campaign unless the seats shift.
        vertical = (seat + turn) % verticals if verticals % 3 == 0 else seat
        topic = vertical * TOPICS_PER_VERTICAL + int(random.integers(TOPICS_PER_VERTICAL))
        first_day, last_day = _flight(random, position, size)
        days = min(last_day, LAUNCH_DAY) - first_day if size != "new" else LAUNCH_DAY
        pricing = list(_TYPICAL_BIDS)[(position + position // 3) % 3]
        campaign = SimulatedCampaign(
            position=position,
            id=f"{TOPICS[topic]}-{position + 1:02}",
            size=size,
            vertical=vertical,
            topic=topic,
            advertiser=advertisers[turn // 2 * verticals + vertical],
            pricing=pricing,
            bid=None if position == 3 else round(_TYPICAL_BIDS[pricing] * random.lognormal(0, 0.3), 2),
            creatives=_CREATIVES[size],
            first_day=first_day,
            last_day=last_day,
            weekly_reach=unit_reach * _REACH[size] * LAUNCH_DAY / days,
            targeted_ages=random.random(len(AGES)) < 0.5,
            delay_days=network.delay_days * random.lognormal(0, 0.5),
            topic_weights=_SIGNAL[size] * _topic_weights(random, vertical, topic),
            age_weights=random.normal(0, 0.2, len(AGES)),
            general_weight=random.uniform(0.7, 1.3),
            noise=_NOISE[size],
            noise_key=int(random.integers(2**62)),
            chance=position == network.chance_campaign,
        )
        campaigns.append(_with_rate(campaign, sample, spells, rates[size]))
    return campaigns


def _flight(random: np.random.Generator, position: int, size: str) -> tuple[float, float]:
    """Draw a campaign's first and last day. Of every five campaigns, one starts late and one stops early."""
    if size == "new":
        return LAUNCH_DAY, np.inf
    shift = int(random.integers(4, 10))
    first_day = 2 * shift if position % 5 == 3 else 0
    last_day = LAUNCH_DAY - shift if position % 5 == 4 else np.inf
    return first_day, last_day


def _topic_weights(random: np.random.Generator, vertical: int, topic: int) -> np.ndarray:
    """Draw weights for the vertical and topic that the landing page shows, and for three topics that it does not."""
    inside = np.arange(len(TOPICS)) // TOPICS_PER_VERTICAL == vertical
    weights = np.where(inside, random.uniform(0.9, 1.3), 0)
    weights[topic] += 1.2
    weights[random.choice(np.flatnonzero(~inside), 3, replace=False)] = [2.2, 1.6, -1.6]
    return weights


def _with_rate(
    campaign: SimulatedCampaign, sample: UserBlock, spells: Spells, rate: float
) -> SimulatedCampaign:
    """Set the intercept at which the sampled users convert at `rate` on average."""
    logit = campaign.logit(sample, spells, np.arange(len(sample)), np.zeros(len(sample)))
    intercept = brentq(lambda shift: CEILING * expit(shift + logit).mean() - rate, -30, 20, xtol=1e-6)
    return replace(campaign, intercept=intercept)


def _normal_of(numbers: np.ndarray, key: int) -> np.ndarray:
    """Return a standard normal value that is fixed by each number and the key, through the SplitMix64 hash."""
    bits = (numbers.astype(np.uint64) + key) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return ndtri(((bits >> 12) + 0.5) / 2**52)
