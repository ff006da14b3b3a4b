"""The parameters of the simulated network, and its named sizes."""

from dataclasses import dataclass

import numpy as np

START = np.datetime64("2025-01-06T00:00:00", "s")
"""A Monday. Inside the simulation, time is a real number of days since this moment."""
LAUNCH_DAY = 56
"""Brand-new campaigns start on this day, so they have ad events from the ninth week on."""


@dataclass(frozen=True)
class Network:
    """The parameters of a simulated ad network.

    Volumes are weekly, so a larger `weeks` adds files and leaves the earlier weeks as they were.
    """

    users: int = 20_000
    campaigns: int = 14
    new_campaigns: int = 2
    """How many of `campaigns` are brand-new. The others are large, medium and small in turn."""
    weeks: int = 8
    weekly_events: int = 100_000
    weekly_impressions: int = 45_000
    """The count falls short when campaigns run out of users to reach."""
    frequency: float = 2.5
    """Mean impressions of a campaign for a user whom it reaches in a week."""
    conversion_rates: tuple[float, float, float] = (0.04, 0.014, 0.003)
    """The share of users who would convert on a large, a medium and a small campaign if it reached them once."""
    organic_share: float = 0.05
    """A user's chance of converting in a week with no ad to cause it, as a share of their chance once reached."""
    targeting: float = 1.0
    """How strongly campaigns favour some ages and the users with an interest in their vertical. 0 is not at all."""
    weekly_spells: float = 0.3
    """The share of users who begin a spell of intent in a week."""
    spell_days: float = 10.0
    """The mean length of a spell."""
    click_rate: float = 0.02
    drift: float = 0.08
    """Standard deviation of the daily step in each publisher's click logit."""
    delay_days: float = 0.3
    """The typical scale of the delay before a conversion. Each campaign has its own, around this."""
    delay_shape: float = 0.8
    """Weibull shape of the delays: 1 is exponential, and less has a longer tail."""
    brands_per_topic: int = 60
    chance_campaign: int | None = None
    """Position of a campaign on which all users are equally likely to convert."""
    leak_campaign: int | None = None
    """Position of a campaign whose converters visit one page in the days before they convert."""
    buy_anyway: float = 0.0
    """The share of users whom no ad moves, and who often convert without one. They tend to be keen shoppers."""
    put_off: float = 0.0
    """The share who convert as often, but not in a week in which the campaign reaches them. They tend to be older."""
    own_accord: float = 0.5
    """What `organic_share` is for those who need the ad, this is for the other two kinds."""
    holdout_share: float = 0.0
    """The share of users whom each campaign's own ads pass over at random, logging a `holdout` in place of the view."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.weeks < 1:
            raise ValueError("weeks must be at least 1")
        if not 0 <= self.new_campaigns < self.campaigns:
            raise ValueError("new_campaigns must be fewer than campaigns")
        if min(self.buy_anyway, self.put_off) < 0 or self.buy_anyway + self.put_off > 1:
            raise ValueError("buy_anyway and put_off are shares of the users, and must not exceed 1 together")
        for position in (self.chance_campaign, self.leak_campaign):
            if position is not None and position not in range(self.campaigns):
                raise ValueError(f"there is no campaign at position {position}")

    def random(self, stream: str, *numbers: int) -> np.random.Generator:
        """Return the generator for one purpose, named by `stream` and `numbers`.

        Each purpose has its own, so that a change to the draws of one leaves the others alone.
        """
        return np.random.default_rng([self.seed, int.from_bytes(stream.encode()), *numbers])


SIZES = {
    "tiny": Network(
        users=2_000,
        campaigns=5,
        new_campaigns=1,
        weekly_events=8_000,
        weekly_impressions=2_400,
        conversion_rates=(0.07, 0.04, 0.02),
        click_rate=0.04,
        brands_per_topic=8,
    ),
    "demo": Network(),
    "paper": Network(
        users=300_000,
        campaigns=10,
        new_campaigns=0,
        weekly_events=1_250_000,
        weekly_impressions=165_000,
        conversion_rates=(0.04, 0.018, 0.007),
        brands_per_topic=400,
    ),
}
