"""Simulated browsing: searches, page views, product views, purchases and ads seen elsewhere."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.examples.network.columns import join, numbered, pick, timestamps
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.people import UserBlock, waking_hours
from conv_assets.examples.network.spells import Spells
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
_CATEGORIES = [
    f"{VERTICALS[position // TOPICS_PER_VERTICAL]}/{topic}" for position, topic in enumerate(TOPICS)
]
_PASSING_SHARE = 0.25
"""The share of events on a random topic, which say nothing of the user's interests."""
_NEWS_SHARE = 0.12
_PORTALS = 20
_SPELL_PACE = 0.8
"""A spell adds events on its topic, at this share of the user's usual pace."""


def _draw_events(
    network: Network, random: np.random.Generator, people: UserBlock, spells: Spells, week: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the user, time and topic of each of the week's events: the usual ones, then those that spells add."""
    in_spells = _SPELL_PACE * network.weekly_spells * network.spell_days / 7
    pace = people.activity * network.weekly_events / network.users / (1 + in_spells)
    user = np.repeat(np.arange(len(people)), random.poisson(pace * random.gamma(4, 1 / 4, len(people))))
    is_off_topic = random.random(len(user)) < _PASSING_SHARE
    topic = np.where(
        is_off_topic, random.integers(len(TOPICS), size=len(user)), people.favoured(random, user)
    )
    day = 7 * (week + random.random(len(user)))

    first = np.maximum(spells.start, 7 * week)
    last = np.minimum(spells.end, 7 * week + 7)
    spell = np.flatnonzero(first < last)
    spell = np.repeat(
        spell, random.poisson(_SPELL_PACE * pace[spells.user[spell]] * (last - first)[spell] / 7)
    )
    return (
        np.concatenate([user, spells.user[spell]]),
        waking_hours(np.concatenate([day, random.uniform(first[spell], last[spell])])),
        np.concatenate([topic, spells.topic[spell]]),
    )


def browse(network: Network, people: UserBlock, spells: Spells, week: int) -> pa.Table:
    """Draw one week of these users' activity, as rows of the input table `activity`."""
    random = network.random("activity", people.block, week)
    user, day, topic = _draw_events(network, random, people, spells, week)
    count = len(user)

    def bernoulli(share: float | np.ndarray) -> np.ndarray:
        return random.random(count) < share

    kind = random.choice([_PAGE, _SEARCH, _AD], count, p=[0.55, 0.33, 0.12])
    shops = bernoulli(0.12 * np.exp(0.8 * people.shopping[user]))
    kind = np.where(shops, np.where(bernoulli(0.2), _PURCHASE, _PRODUCT), kind)
    news = (kind <= _SEARCH) & bernoulli(_NEWS_SHARE)

    def topic_word(keep: np.ndarray | None = None) -> pa.Array:
        words_per_topic = len(TOPIC_WORDS[0])
        return pick(_WORDS, topic * words_per_topic + zipf(random, words_per_topic, count), keep)

    def common_word(keep: np.ndarray | None = None) -> pa.Array:
        return pick(COMMON_WORDS, zipf(random, len(COMMON_WORDS), count), keep)

    brands = network.brands_per_topic
    names = invent_names(network.random("brands"), _PORTALS + len(TOPICS) * brands)
    brand = _PORTALS + topic * brands + zipf(random, brands, count)
    site = np.where(news | ~shops & bernoulli(0.5), zipf(random, _PORTALS, count), brand)
    story_names = [invent_names(network.random("news", 7 * week + position), 1)[0] for position in range(7)]
    story = join("storm ", pick(story_names, day.astype(int) % 7, news))
    subject = pc.coalesce(story, topic_word())
    words = [
        common_word(bernoulli(0.6) & ~shops),
        pick(names, brand, (bernoulli(0.4) | (kind >= _AD)) & ~news),
        subject,
        topic_word(bernoulli(0.5) & ~news),
        common_word(bernoulli(0.4) & ~shops),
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
            "category": pick(_CATEGORIES, topic, has_page & ~news & (shops | bernoulli(0.4))),
            "item_id": join(item, numbered("", brand * 10 + zipf(random, 4, count), 6)),
            "value": pa.array(random.lognormal(3.5, 0.7, count).round(2), mask=kind != _PURCHASE),
        }
    )


def visits(user_ids: pa.Array, days: np.ndarray, advertisers: pa.Array, path: str, title: str) -> pa.Table:
    """Return rows of `activity` for views of one page on the advertisers' own sites, one for each of `days`."""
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
            "value": pa.nulls(len(days), pa.float64()),
        }
    )
