"""Extracts from a visited URL its site, its path, and what was searched for."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.arrays import from_raw, raw
from conv_assets.maths.jit import kernel

NOISE = ("amp", "asp", "aspx", "cgi", "com", "htm", "html", "http", "https", "index", "jsp", "php", "www")
_SEARCH = r"(?i)[?&](?:q|k|s|wd|query|search|search_?(?:query|term)|keywords?|term|text)=(?P<words>[^&#]*)"
_HOST = re.compile(r"[^\x00-,/:-@\[-^`{-\x7f]+")


def split_urls(urls: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each URL's authority, and its path followed by any search text. The rest of a query is tracking."""
    offsets, content = raw(pc.ascii_trim_whitespace(urls))
    sections = from_raw(_cuts(offsets, content), content)
    authority, path, query = (sections.take(np.arange(section, len(sections), 4)) for section in (1, 2, 3))
    searched = pc.match_substring_regex(query, _SEARCH)
    if searched.true_count:
        words = pc.extract_regex(query.filter(searched), _SEARCH).field("words")
        joined = pc.binary_join_element_wise(path.filter(searched), words, pa.scalar("|", path.type))
        path = pc.replace_with_mask(path, searched, joined)
    return authority, path


@lru_cache(1 << 15)
def site(authority: str) -> str:
    """Return the host in lower case and in its own script, without `www.`, or "" if there is no valid host."""
    host = authority.partition(":")[0].lower().strip(".").removeprefix("www.")
    if "xn--" in host:
        with suppress(UnicodeError):
            host = host.encode().decode("idna")
    return host if "@" not in authority and _HOST.fullmatch(host) else ""


@lru_cache(1 << 15)
def domains(host: str) -> list[str]:
    """Return the host and its parent domains, without the top-level domain."""
    labels = [host] if host[-1:].isdigit() else host.split(".")
    return [".".join(labels[start:]) for start in range(max(len(labels) - 1, 1))] if host else []


@kernel
def _cuts(offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    """Return offsets that cut each URL up: scheme and login, authority, path (with a `#/route`), and the rest."""
    cuts = np.empty(4 * len(offsets) - 3, np.int64)
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        host = at = start
        while at < end and content[at] != ord("?") and content[at] != ord("#"):
            if content[at] == ord("/"):
                doubled = host == start and at + 1 < end and content[at + 1] == ord("/")
                if not doubled or (at > start and content[at - 1] != ord(":")):
                    break
                at += 1
                host = at + 1
            elif content[at] == ord("@") and host > start:
                host = at + 1
            at += 1
        cuts[4 * row], cuts[4 * row + 1], cuts[4 * row + 2] = start, host, at
        while at < end and content[at] != ord("?"):
            route = at + 1 < end and (content[at + 1] == ord("/") or content[at + 1] == ord("!"))
            if content[at] == ord("#") and not route:
                break
            at += 1
        cuts[4 * row + 3] = at
    cuts[-1] = offsets[-1]
    return cuts
