"""Turns rows of `activity` into tokens."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features import term_keys, urls
from conv_assets.features.arrays import (
    Lists,
    distinct,
    distinct_if_repetitive,
    flags,
    integers,
    offsets_of,
    texts_of,
)
from conv_assets.features.kinds import plain_kind
from conv_assets.features.taxonomy import Taxonomy
from conv_assets.features.terms import Tokens
from conv_assets.features.text import EMAIL, Tokeniser, holds_contact, matches, normalise

COLUMNS = ["kind", "text", "url", "category", "item_id"]


def without_domains(events: pa.Table, domains: tuple[str, ...]) -> pa.Table:
    """Return the events that did not happen on these domains or their subdomains."""
    if not domains:
        return events
    rows, authorities = distinct(urls.split_urls(texts_of(events["url"]))[0])
    excluded = {urls.site(domain) for domain in domains}
    keep = np.array(
        [excluded.isdisjoint(urls.domains(urls.site(authority))) for authority in authorities.to_pylist()],
        bool,
    )
    return events.filter(keep[rows])


def tokenise(events: pa.Table, tokeniser: Tokeniser, taxonomy: Taxonomy) -> Tokens:
    """Return each event's tokens: its kind, the words of its text and URL, its sites, its categories and its item.

    Contact data and blocked terms give no token. `events` must have the `COLUMNS`.
    """
    tokens = Tokens()

    def allowed(names: pa.Array, is_code: bool = False) -> np.ndarray:
        """Return a mask of the names that may become tokens.

        The code of an item or a category may well be a long number or a UUID, so with `is_code` only emails and
        international phone numbers count as personal.
        """
        personal = matches(normalise(names), rf"{EMAIL}|^\+\d") if is_code else holds_contact(names)
        return ~(personal | tokeniser.blocks(names))

    def add_words(role: int, rows: np.ndarray, texts: pa.Array) -> None:
        lists, words = tokeniser.split(texts)
        if taxonomy.phrases and len(words):
            nodes, names = taxonomy.mentioned(lists, words)
            tokens.add(term_keys.CATEGORY, rows, nodes.where(allowed(names)[nodes.values]), names)
        if role == term_keys.URL:
            noise = flags(pc.is_in(words, texts_of(["", *urls.NOISE])))
            lists = lists.where(~noise[lists.values])
        tokens.add(role, rows, lists, words)

    def add_names(role: int, rows: np.ndarray, cells: pa.Array, expand: Callable[[str], list[str]]) -> None:
        expanded = [expand(cell) for cell in cells.to_pylist()]
        positions, names = distinct(texts_of([name for group in expanded for name in group]))
        lists = Lists(offsets_of([len(group) for group in expanded]), positions)
        tokens.add(role, rows, lists.where(allowed(names, is_code=role != term_keys.SITE)[positions]), names)

    rows, kinds = distinct(events["kind"])
    plain = texts_of([plain_kind(kind) for kind in kinds.to_pylist()])
    tokens.add_single(term_keys.KIND, rows, plain, allowed(kinds))
    add_words(term_keys.WORD, *distinct_if_repetitive(events["text"]))

    rows, addresses = distinct(events["url"])
    authorities, paths = urls.split_urls(addresses)
    add_words(term_keys.URL, rows, paths)
    host_rows, authorities = distinct(authorities)
    hosts = texts_of([urls.site(authority) for authority in authorities.to_pylist()])
    add_names(term_keys.SITE, host_rows[rows], hosts, urls.domains)
    add_words(term_keys.URL, host_rows[rows], pc.replace_substring_regex(hosts, r"(\.com?)?\.[^.]*$", ""))

    add_names(term_keys.CATEGORY, *distinct(events["category"]), taxonomy.expand)
    rows, items = distinct(events["item_id"])
    tokens.add_single(term_keys.ITEM, rows, items, allowed(items, is_code=True))
    return tokens


def days_of(events: pa.Table) -> np.ndarray:
    """Return the day of each event's `timestamp`, in days since 1970-01-01."""
    return (integers(events["timestamp"].cast(pa.int64())) // 86_400_000_000).astype(np.int32)
