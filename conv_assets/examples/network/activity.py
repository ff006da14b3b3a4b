"""Simulated browsing: searches, page views, product views, purchases and ads seen elsewhere."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.examples.network.columns import join, numbered, pick, timestamps
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import People, waking_hours
from conv_assets.examples.network.words import (
    COMMON_WORDS,
    TOPIC_WORDS,
    TOPICS,
    TOPICS_PER_VERTICAL,
    VERTICALS,
    invent_names,
    zipf,
)

_KINDS = ["page_view", "search", "ad_view", "product_view", "purchase"]
_PAGE, _SEARCH, _AD, _PRODUCT, _PURCHASE = range(len(_KINDS))
_WORDS = [word for words in TOPIC_WORDS for word in words]
_CATEGORIES = [f"{VERTICALS[at // TOPICS_PER_VERTICAL]}/{topic}" for at, topic in enumerate(TOPICS)]
_PASSING_SHARE = 0.25
"""The share of events on a random topic, which say nothing of the user's interests."""
_NEWS_SHARE = 0.12
_PORTALS = 20


def browse(network: Network, people: People, week: int) -> pa.Table:
    """One week of these users' activity."""
    random = network.random("activity", people.block, week)
    busy = people.activity * random.gamma(4, 1 / 4, len(people))
    user = np.repeat(np.arange(len(people)), random.poisson(busy * network.weekly_events / network.users))
    count = len(user)

    def some(share: float | np.ndarray) -> np.ndarray:
        return random.random(count) < share

    day = waking_hours(7 * (week + random.random(count)))
    # Each user's interests sum to 1, so user u owns the stretch from u to u + 1 of their running total.
    topic = np.searchsorted(people.interests.cumsum(), user + random.random(count)) % len(TOPICS)
    topic = np.where(some(_PASSING_SHARE), random.integers(len(TOPICS), size=count), topic)
    kind = random.choice([_PAGE, _SEARCH, _AD], count, p=[0.55, 0.33, 0.12])
    shops = some(0.12 * np.exp(0.8 * people.shopping[user]))
    kind = np.where(shops, np.where(some(0.2), _PURCHASE, _PRODUCT), kind)
    news = (kind <= _SEARCH) & some(_NEWS_SHARE)

    def topic_word(keep: np.ndarray | None = None) -> pa.Array:
        each = len(TOPIC_WORDS[0])
        return pick(_WORDS, topic * each + zipf(random, each, count), keep)

    def common_word(keep: np.ndarray | None = None) -> pa.Array:
        return pick(COMMON_WORDS, zipf(random, len(COMMON_WORDS), count), keep)

    brands = network.brands_per_topic
    names = invent_names(network.random("brands"), _PORTALS + len(TOPICS) * brands)
    brand = _PORTALS + topic * brands + zipf(random, brands, count)
    site = np.where(news | ~shops & some(0.5), zipf(random, _PORTALS, count), brand)
    story_names = [invent_names(network.random("news", 7 * week + at), 1)[0] for at in range(7)]
    story = join("storm ", pick(story_names, day.astype(int) % 7, news))
    subject = pc.coalesce(story, topic_word())
    words = [
        common_word(some(0.6) & ~shops),
        pick(names, brand, (some(0.4) | (kind >= _AD)) & ~news),
        subject,
        topic_word(some(0.5) & ~news),
        common_word(some(0.4) & ~shops),
    ]
    has_page = (kind != _SEARCH) & (kind != _AD)
    folder = pick([*TOPICS, "news"], np.where(news, len(TOPICS), topic))
    slug = pc.replace_substring(subject, " ", "-")
    item = pick(["ad-", "sku-"], shops.astype(int), kind >= _AD)
    return pa.table(
        {
            "user_id": people.ids.take(user),
            "timestamp": timestamps(day),
            "kind": pick(_KINDS, kind),
            "text": pc.binary_join_element_wise(*words, " ", null_handling="skip"),
            "url": join("https://www.", pick(names, site, has_page), ".example/", folder, "/", slug),
            "category": pick(_CATEGORIES, topic, has_page & ~news & (shops | some(0.4))),
            "item_id": join(item, numbered("", brand * 10 + zipf(random, 4, count), 6)),
        }
    )


def visits(user_ids: pa.Array, days: np.ndarray, advertisers: pa.Array, path: str, title: str) -> pa.Table:
    """Views of one page on the advertisers' own sites."""
    blank = pa.nulls(len(days), pa.string())
    return pa.table(
        {
            "user_id": user_ids,
            "timestamp": timestamps(days),
            "kind": pa.repeat("page_view", len(days)),
            "text": join(advertisers, " ", title),
            "url": join("https://www.", advertisers, ".example/", path),
            "category": blank,
            "item_id": blank,
        }
    )
