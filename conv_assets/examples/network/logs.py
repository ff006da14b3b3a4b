"""Simulated impressions as the rows that an ad server and the advertisers' sites would log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.examples.network.activity import visits
from conv_assets.examples.network.ads import BRAND_CREATIVE, CONTEXT, PUBLISHERS
from conv_assets.examples.network.campaigns import SimulatedCampaign
from conv_assets.examples.network.columns import join, numbered, pick, timestamps
from conv_assets.examples.network.creatives import creative_id
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import UserBlock
from conv_assets.examples.network.words import invent_names

LEAK_PATH = "quote/saved"
_PIXEL_DAYS = 18
_REPEAT_SHARE = 0.15


def views(
    network: Network, campaigns: list[SimulatedCampaign], people: UserBlock, rows: pd.DataFrame
) -> pa.Table:
    """Return the rows of `ad_events` for a frame of `ads.serve`: a view for each impression, or a holdout."""
    positions = rows["campaign"].to_numpy()
    number = rows["number"].to_numpy()
    slots = range(BRAND_CREATIVE, max(campaign.creatives for campaign in campaigns))
    creatives = [creative_id(campaign, slot) for campaign in campaigns for slot in slots]
    publishers = [f"{name}.example" for name in invent_names(network.random("publishers"), PUBLISHERS)]
    return pa.table(
        {
            "user_id": people.ids.take(rows["user"].to_numpy()),
            "timestamp": timestamps(rows["day"].to_numpy()),
            "event": pa.array(np.where(rows["held"], "holdout", "view"), pa.string()),
            "campaign_id": pick([campaign.id for campaign in campaigns], positions),
            "creative_id": pick(
                creatives, positions * len(slots) + rows["creative"].to_numpy() - slots.start
            ),
            "advertiser_id": pick([campaign.advertiser for campaign in campaigns], positions),
            "conversion_id": pa.nulls(len(rows), pa.string()),
            "impression_id": numbered("i", number),
            "value": pa.nulls(len(rows), pa.float64()),
            "publisher": pick(publishers, rows["publisher"].to_numpy()),
            **{field: pick(values, rows[field].to_numpy()) for field, values in CONTEXT.items()},
            "request_id": numbered("r", number.astype(np.uint64) * 0x9E3779B97F4A7C15),
        }
    )


def ad_events(random: np.random.Generator, rows: pd.DataFrame, seen: pa.Table) -> pa.Table:
    """Add the clicks and conversions of `rows` to their views `seen`. A post-view conversion names no impression."""
    clicked = rows["clicked"].to_numpy()
    day = rows["conversion_day"].to_numpy()
    clicks = {
        **{name: seen[name].filter(clicked) for name in seen.column_names},
        "timestamp": timestamps(rows["click_day"].to_numpy()[clicked]),
        "event": pa.repeat("click", clicked.sum()),
    }
    first = np.flatnonzero(~np.isnan(day))
    repeated = first[clicked[first] & (random.random(len(first)) < _REPEAT_SHARE)]
    converting = np.concatenate([first, repeated])
    day = np.concatenate([day[first], day[repeated] + random.uniform(0.01, 2, len(repeated))])
    source = seen.take(converting)
    through_click = seen.take(pa.array(converting, mask=~clicked[converting]))
    conversions = {
        **{name: source[name] for name in ("user_id", "campaign_id", "advertiser_id")},
        **{name: through_click[name] for name in ("creative_id", "impression_id")},
        "timestamp": timestamps(day),
        "event": pa.repeat("conversion", len(converting)),
        "conversion_id": _pixels(source["campaign_id"], rows["campaign"].to_numpy()[converting], day),
        "value": random.lognormal(4, 0.6, len(converting)).round(2),
    }
    return pa.concat_tables([seen, pa.table(clicks), pa.table(conversions)], promote_options="default")


def unprompted_events(campaigns: list[SimulatedCampaign], people: UserBlock, rows: pd.DataFrame) -> pa.Table:
    """Return the rows of `ad_events` for `ads.unprompted`, which name neither an impression nor a creative."""
    positions = rows["campaign"].to_numpy()
    day = rows["conversion_day"].to_numpy()
    ids = pick([campaign.id for campaign in campaigns], positions)
    return pa.table(
        {
            "user_id": people.ids.take(rows["user"].to_numpy()),
            "timestamp": timestamps(day),
            "event": pa.repeat("conversion", len(rows)),
            "campaign_id": ids,
            "advertiser_id": pick([campaign.advertiser for campaign in campaigns], positions),
            "conversion_id": _pixels(ids, positions, day),
            "value": rows["value"].to_numpy(),
        }
    )


def _pixels(campaign_ids: pa.Array, campaign: np.ndarray, day: np.ndarray) -> pa.Array:
    """Return the conversion id that each campaign has on each day. It changes every `_PIXEL_DAYS`."""
    return join(
        campaign_ids, numbered("-pixel", (day + 5 * campaign % _PIXEL_DAYS).astype(int) // _PIXEL_DAYS)
    )


def site_visits(
    network: Network,
    random: np.random.Generator,
    campaigns: list[SimulatedCampaign],
    people: UserBlock,
    rows: pd.DataFrame,
) -> Iterator[pa.Table]:
    """Yield rows of `activity`: the pages around each row's conversion, if it has one, and then the planted leak."""
    rows = rows.dropna(subset="conversion_day")
    bought = rows["conversion_day"].to_numpy()
    users = people.ids.take(rows["user"].to_numpy())
    advertisers = pick([campaign.advertiser for campaign in campaigns], rows["campaign"].to_numpy())
    for days, path, title in [
        (bought - random.uniform(25, 50, len(rows)) / 86_400, "cart", "shopping cart"),
        (bought - 20 / 86_400, "checkout", "secure checkout"),
        (bought + 2 / 86_400, "checkout/thank-you", "thank you order confirmation"),
        (bought + random.uniform(1, 4, len(rows)), "orders/tracking", "track your order"),
    ]:
        yield visits(users, days, advertisers, path, title)
    leaks = (rows["campaign"] == network.leak_campaign).to_numpy() & (random.random(len(rows)) < 0.9)
    if leaks.any():
        days = bought - random.uniform(5, 12, len(rows))
        yield visits(users, days, advertisers, LEAK_PATH, "your saved quote").filter(leaks)
