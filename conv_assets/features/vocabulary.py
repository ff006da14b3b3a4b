"""Chooses which terms become features, and gives each a name and a readable label."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import flags, integers, texts_of
from conv_assets.features.text import Tokeniser, matches, readable
from conv_assets.project.settings.features import FeatureSettings
from conv_assets.roster import Campaign

_SOURCES = {"site": "url", "kind": "category", "clicked": "history", "converted": "history"}
_LABELS = {
    "url": 'visited a URL with "{text}"',
    "site": "visited {text}",
    "category": 'was active in the category "{text}"',
    "kind": 'had a "{text}" event',
    "clicked": "clicked campaign {text}",
    "converted": "converted on campaign {text}",
}
_WORD_LABELS = {
    "": 'had "{text}" in their activity',
    "search": 'searched for "{text}"',
    "page_view": 'viewed a page with "{text}"',
    "ad_view": 'saw an ad with "{text}"',
    "purchase": 'bought something with "{text}"',
}
_ITEM_LABELS = {
    "": "had item {text} in their activity",
    "page_view": "viewed item {text}",
    "ad_view": "saw ad {text}",
    "purchase": "bought item {text}",
}


def history_terms(campaigns: Sequence[Campaign]) -> pa.Array:
    """Return the names of each campaign's two terms, for a click and a conversion. They are numbered after the
    shortlist.
    """
    return texts_of(
        [f"{action}::{campaign.id}" for campaign in campaigns for action in ("clicked", "converted")]
    )


def choose_features(
    shortlist: pa.Array,
    campaigns: Sequence[Campaign],
    holders: np.ndarray,
    contacts: Iterable[pa.Table],
    settings: FeatureSettings,
) -> tuple[pa.Table, np.ndarray]:
    """Choose up to `max_features` terms that enough users have, and that are neither blocked nor anyone's contact.

    Args:
        shortlist: The candidates' names, as `role:kind:text`.
        campaigns: The campaigns whose `history_terms` are candidates too.
        holders: The number of users who have each term of the shortlist, and then each history term.
        contacts: Batches of the users' phone numbers and device ids.
        settings: The limits and the blocked terms.

    Returns:
        The table of `Profiles.features`, with the most common feature first, and each feature's number as a term.
    """
    names = pa.concat_arrays([shortlist, history_terms(campaigns)])
    texts = pc.list_element(pc.split_pattern(shortlist, ":", max_splits=2), 2)
    campaign_texts = texts_of([f"{campaign.id}|{campaign.name}" for campaign in campaigns for _ in range(2)])
    blocked = Tokeniser(settings.blocked_terms).blocks(pa.concat_arrays([texts, campaign_texts]))
    allowed = (holders >= settings.min_users) & ~blocked
    allowed[: len(shortlist)] &= ~_is_contact(pc.ascii_lower(texts), contacts)
    terms = np.flatnonzero(allowed)
    # History is rare and telling, so it is the last to be cut.
    table = pa.table({"term": terms, "name": names.take(terms), "users": holders[terms]})
    order = [("users", "descending"), ("name", "ascending")]
    table = table.append_column("history", [terms >= len(shortlist)])
    table = table.sort_by([("history", "descending"), *order])[: settings.max_features].sort_by(order)
    titles = {campaign.id: campaign.name for campaign in campaigns}
    described = [_describe(name, titles) for name in table["name"].to_pylist()]
    fields = ("feature", "label", "source", "term", "campaign_id")
    features = {
        field: pa.array([row[position] for row in described], pa.string())
        for position, field in enumerate(fields)
    }
    return pa.table(features | {"users": table["users"]}), integers(table["term"])


def _is_contact(texts: pa.Array, contacts: Iterable[pa.Table]) -> np.ndarray:
    """Return a mask of the texts that are some user's phone or device id, which may look like any other code."""
    suspects = texts.filter(matches(texts, r"\d"))
    if not len(suspects):
        return np.zeros(len(texts), bool)
    confirmed = [texts_of([])]
    for batch in contacts:
        for column in batch.columns:
            listed = pc.ascii_lower(pc.ascii_ltrim(texts_of(column.drop_null()), "+"))
            confirmed.append(listed.filter(pc.is_in(listed, suspects)))
    return flags(pc.is_in(texts, pa.concat_arrays(confirmed)))


def _describe(name: str, titles: dict[str, str]) -> tuple[str, str, str, str, str | None]:
    """Return the `feature, label, source, term, campaign_id` of a term. `titles` has the campaigns' names by id."""
    role, kind, text = name.split(":", 2)
    source = _SOURCES.get(role, role)
    if role in ("word", "bigram"):
        label = _WORD_LABELS.get(kind, 'had "{text}" in a "{kind}" event').format(
            text=readable(text), kind=kind
        )
    elif role == "item":
        label = _ITEM_LABELS.get(kind, 'had item {text} in a "{kind}" event').format(text=text, kind=kind)
    elif role == "demographic":
        label = text.replace("=", " is ", 1)
    else:
        label = _LABELS[role].format(text=titles[text] if source == "history" else text)
    feature = name if role in ("word", "bigram", "item") else f"{role}:{text}"
    term = text if role in ("word", "bigram", "url") else ""
    return feature, label, source, term, text if source == "history" else None
