"""The parameters of the simulated network, and its named sizes."""

from dataclasses import dataclass

import numpy as np

START = np.datetime64("2025-01-06T00:00:00", "s")
"""A Monday. Inside the simulation, time is a real number of days since this moment."""
FIRST_AD_DAY = 28
LAUNCH_DAY = 56
"""Brand-new campaigns start on this day, so they have ad events from the ninth week on."""


@dataclass(frozen=True)
class Network:
    """Volumes are weekly, so a larger `weeks` adds files and leaves the earlier weeks as they were."""

    users: int = 20_000
    campaigns: int = 14
    new_campaigns: int = 2
    """How many of `campaigns` are brand-new. The others are large, medium and small in turn."""
    weeks: int = 8
    weekly_events: int = 100_000
    weekly_impressions: int = 45_000
    """Ads run from the fifth week. The count falls short when campaigns run out of users to reach."""
    frequency: float = 2.5
    """Mean impressions per exposed user and campaign."""
    conversion_rates: tuple[float, float, float] = (0.09, 0.03, 0.0065)
    """The share of users who would convert if exposed to a large, a medium and a small campaign."""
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
    """Position of a campaign whose converters visit one page in the days before their first exposure."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.weeks * 7 <= FIRST_AD_DAY:
            raise ValueError("weeks must be at least 5, since ads start in the fifth week")
        if not 0 <= self.new_campaigns < self.campaigns:
            raise ValueError("new_campaigns must be fewer than campaigns")
        for position in (self.chance_campaign, self.leak_campaign):
            if position is not None and position not in range(self.campaigns):
                raise ValueError(f"there is no campaign at position {position}")

    def random(self, stream: str, *numbers: int) -> np.random.Generator:
        """A generator of its own for each purpose, so that changing one part leaves the others alone."""
        return np.random.default_rng([self.seed, int.from_bytes(stream.encode()), *numbers])


SIZES = {
    "tiny": Network(
        users=2_000,
        campaigns=5,
        new_campaigns=1,
        weekly_events=8_000,
        weekly_impressions=2_800,
        conversion_rates=(0.15, 0.08, 0.04),
        click_rate=0.04,
        brands_per_topic=8,
    ),
    "demo": Network(),
    "paper": Network(
        users=300_000,
        campaigns=10,
        new_campaigns=0,
        weekly_events=1_250_000,
        weekly_impressions=330_000,
        conversion_rates=(0.08, 0.035, 0.015),
        brands_per_topic=400,
    ),
}
