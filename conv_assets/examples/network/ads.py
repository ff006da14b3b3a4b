"""Simulated impressions, clicks and conversions, with the probabilities that they were drawn from."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from conv_assets.examples.network.campaigns import SimulatedCampaign
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import DEVICES, NEEDS_THE_AD, REGIONS, UserBlock, waking_hours
from conv_assets.examples.network.reach import BlockReach
from conv_assets.examples.network.words import zipf

PUBLISHERS = 60
CONTEXT = {
    "site_section": ["front", "news", "sport", "lifestyle", "business", "video", "mail", "forum"],
    "device": DEVICES,
    "ad_size": ["300x250", "728x90", "160x600"],
    "position": ["top", "middle", "bottom"],
    "region": REGIONS,
    "browser": ["chrome", "safari", "firefox", "edge"],
}
CONJUNCTION = ("device", "ad_size")
"""The pair of fields whose effect on clicks is more than the sum of their own."""
BRAND_CREATIVE = -1
"""The creative that an advertiser's campaigns share."""

_CLICK_SPREAD = {"site_section": 0.3, "device": 0.2, "ad_size": 0.2, "position": 0.35, "region": 0.1}
_POST_CLICK_DAYS = 30
_POST_VIEW_DAYS = 7
_CREATIVE_TURN_DAYS = 5
_BURST_DAYS = 2


def serve(campaigns: list[SimulatedCampaign], reach: BlockReach) -> Iterator[pd.DataFrame]:
    """Yield the impressions of each week's exposures, as a frame with one row per impression.

    `user` and `campaign` are positions. `conversion_day` is empty unless a conversion follows, however late. A row
    that is `held` was never shown, and has neither a click nor a conversion.
    """
    network, people = reach.network, reach.people
    exposures = pd.concat([_exposures(campaign, reach) for campaign in campaigns])
    for week in range(network.weeks):
        random = network.random("ads", people.block, week)
        rows = _impressions(network, random, people, exposures[exposures["day"] // 7 == week])
        rows["p_click"] = _click_probability(network, campaigns, rows)
        rows["clicked"] = (random.random(len(rows)) < rows["p_click"]) & ~rows["held"]
        _add_conversions(network, random, rows)
        is_moved = (people.kind[rows["user"]] == NEEDS_THE_AD) & ~rows["held"]
        rows["p_conversion"] = rows["p_conversion"].where(is_moved, 0)
        rows["conversion_day"] = rows["conversion_day"].where(is_moved)
        rows["number"] = (people.block * 100 + week) * 10**8 + np.arange(len(rows))
        yield rows


def unprompted(campaigns: list[SimulatedCampaign], reach: BlockReach) -> pd.DataFrame:
    """Return the conversions that no ad caused, with the columns `user, campaign, conversion_day, value`."""
    rows = pd.concat(map(reach.unprompted, campaigns), ignore_index=True)
    value = np.exp(4 + 0.6 * ndtri(rows["uniform"].clip(1e-6, 1 - 1e-6))).round(2)
    return rows[["user", "campaign"]].assign(conversion_day=waking_hours(rows["day"].to_numpy()), value=value)


def _exposures(campaign: SimulatedCampaign, reach: BlockReach) -> pd.DataFrame:
    """Return a campaign's exposures, with `p_user`, the probability that the exposure makes its user convert."""
    rows = reach.exposures(campaign)
    return rows.drop(columns="uniform").assign(
        p_user=reach.probability(campaign, rows),
        interest=reach.people.interests[rows["user"], campaign.topic],
        creatives=campaign.creatives,
        first_day=campaign.first_day,
        delay_days=campaign.delay_days,
    )


def _impressions(
    network: Network, random: np.random.Generator, people: UserBlock, exposures: pd.DataFrame
) -> pd.DataFrame:
    """Draw each exposure's impressions and their context. They come within `_BURST_DAYS` of the first.

    `pair` is the position of the exposure, and `first` marks its first impression.
    """
    pair = np.repeat(np.arange(len(exposures)), 1 + random.poisson(network.frequency - 1, len(exposures)))
    rows = exposures.iloc[pair].reset_index(drop=True)
    count = len(pair)
    rows["pair"] = pair
    rows["first"] = np.diff(pair, prepend=-1) > 0
    delay_after_first = np.where(rows["first"], 0, random.uniform(0, _BURST_DAYS, count))
    rows["day"] = waking_hours(rows["day"].to_numpy() + delay_after_first)
    rows["publisher"] = zipf(random, PUBLISHERS, count)
    for field, values in CONTEXT.items():
        rows[field] = random.integers(len(values), size=count, dtype=np.int8)
    rows["device"] = np.where(random.random(count) < 0.8, people.device[rows["user"]], rows["device"])
    rows["region"] = people.region[rows["user"]]
    turn = ((rows["day"] - rows["first_day"]) // _CREATIVE_TURN_DAYS).astype(int)
    rotating_creative = (turn + random.integers(2, size=count)) % rows["creatives"]
    rows["creative"] = np.where(random.random(count) < 0.1, BRAND_CREATIVE, rotating_creative)
    return rows


def _click_probability(
    network: Network, campaigns: list[SimulatedCampaign], rows: pd.DataFrame
) -> np.ndarray:
    """Return each impression's true click probability. The model's effects are the same in every week and block."""
    random = network.random("click model")
    day = rows["day"].to_numpy()
    publisher = rows["publisher"].to_numpy()
    total = random.normal(0, 0.4, PUBLISHERS)[publisher]
    for field, spread in _CLICK_SPREAD.items():
        effects = random.normal(0, spread, len(CONTEXT[field]))
        total += (effects - effects.mean())[rows[field]]
    # Each device has one ad size that suits it.
    total += np.where(rows[CONJUNCTION[0]] == rows[CONJUNCTION[1]], 0.8, -0.4)
    total += random.normal(0, 0.25, len(campaigns))[rows["campaign"]]
    creatives = random.normal(
        0, 0.25, (len(campaigns), 1 + max(campaign.creatives for campaign in campaigns))
    )
    total += creatives[rows["campaign"], rows["creative"]]
    total += 0.15 * np.sin(2 * np.pi * day) + np.sqrt(rows["interest"].to_numpy())
    steps = random.normal(0, network.drift, (7 * network.weeks + _BURST_DAYS, PUBLISHERS))
    total += steps.cumsum(axis=0)[day.astype(int), publisher]
    # The effects above raise the mean rate by about e^0.6.
    return expit(logit(network.click_rate) - 0.6 + total)


def _add_conversions(network: Network, random: np.random.Generator, rows: pd.DataFrame) -> None:
    """Share each user's probability `p_user` between the two ways to convert, so that both truths hold.

    A click converts with `p_conversion`. A user who never clicks converts after the first view, with the
    probability that brings the total to `p_user`.
    """
    pair, p_user, p_click = (rows[name].to_numpy() for name in ("pair", "p_user", "p_click"))

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(pair, values)[pair]

    quality = network.random("conversion model").normal(0, 0.3, PUBLISHERS)[rows["publisher"]]
    p_conversion = expit(logit(p_user) + 1.4 + quality + np.array([-0.3, 0.4, 0.0])[rows["device"]])
    p_conversion *= np.minimum(1, p_user / total(p_click * p_conversion))
    p_by_click = -np.expm1(total(np.log1p(-p_click * p_conversion)))
    p_by_view = (p_user - p_by_click) / np.exp(total(np.log1p(-p_click)))
    clicked = rows["clicked"].to_numpy()
    uniforms = random.random(len(rows))
    converts = np.where(
        clicked, uniforms < p_conversion, rows["first"] & (total(clicked) == 0) & (uniforms < p_by_view)
    )

    # Weibull delays, cut off at the usual attribution windows.
    scale = rows["delay_days"].to_numpy()
    shape = network.delay_shape
    longest = np.where(clicked, _POST_CLICK_DAYS, _POST_VIEW_DAYS) - 0.01
    within = -np.expm1(-((longest / scale) ** shape))
    delay = scale * (-np.log1p(-within * random.random(len(rows)))) ** (1 / shape)
    rows["p_conversion"] = p_conversion
    rows["click_day"] = rows["day"] + random.uniform(2, 40, len(rows)) / 86_400
    rows["conversion_day"] = (rows["click_day"] + 30 / 86_400 + delay).where(converts)
