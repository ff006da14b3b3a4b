"""Builds the artifact `landing_pages`, from saved files and from the web."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from urllib.request import getproxies

import pandas as pd

from conv_assets.crawl.page import OK, Page, Unusable
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import log, tracked
from conv_assets.project.store import Artifact, Facts, Folder

COLUMNS = ["url", "status", "title", "text", "page"]
_FORBIDDEN = {"robots_disallowed", "private_address"}


class PageFacts(Facts):
    """The counts of a crawl.

    Attributes:
        rows: The number of distinct landing URLs.
        pages: The number of distinct pages that they lead to.
        statuses: The number of URLs with each status.
        last_good_text: The number of URLs that failed, and kept their text from an earlier crawl.
    """

    rows: int
    pages: int
    statuses: dict[str, int]
    last_good_text: int


def build_landing_pages(scope: StageScope, landing_urls: Iterable[str]) -> Artifact:
    """Read the page of each distinct URL, and store a row for it with the `COLUMNS`.

    The column `page` names the page that a URL leads to, and is the same for URLs that give the same text.
    """
    urls = sorted(set(landing_urls))
    pages = _read_all(scope, urls) if urls else {}
    # Addresses that give the same words are one page, whatever parameter or alias sets them apart.
    names: dict[tuple[str, str], str] = {}
    for page in sorted(set(pages.values()), key=lambda page: (len(page.url), page.url)):
        names.setdefault((page.title, page.text), page.url)
    rows = [
        (
            url,
            page.status,
            page.title,
            page.text,
            names[page.title, page.text] if page.text else page.url or url,
        )
        for url, page in sorted(pages.items())
    ]

    def write(folder: Folder) -> PageFacts:
        folder.write_table(tables.ROWS, pd.DataFrame(rows, columns=COLUMNS, dtype="str"))
        return PageFacts(
            rows=len(rows),
            pages=len({row[-1] for row in rows}),
            statuses=dict(Counter(row[1] for row in rows).most_common()),
            last_good_text=sum(page.status != OK and page.text != "" for page in pages.values()),
        )

    digests = {text: fingerprint(text) for _, text in names}
    content = [(url, status, title, digests[text], page) for url, status, title, text, page in rows]
    return scope.build(write, params=content)


def _read_all(scope: Scope, urls: list[str]) -> dict[str, Page]:
    """Return the page of each URL, whether it is a saved file, a web address or unusable."""
    # Imported here so that commands which crawl nothing start quickly.
    from conv_assets.crawl.saved import SavedPages, read_saved
    from conv_assets.crawl.urls import MAX_LENGTH, has_scheme, page_url, tidy

    settings = scope.settings.crawl
    saved = SavedPages(scope.input)
    pages: dict[str, Page] = {}
    files: dict[str, str] = {}
    addresses: dict[str, tuple[str, str]] = {}
    for url in urls:
        try:
            if len(url) > MAX_LENGTH:
                raise Unusable("invalid_url")
            typed = tidy(url)
            if name := saved.find(typed):
                files[url] = name
            else:
                first = page_url(typed, settings.tracker_hosts)
                addresses[url] = first, first if has_scheme(typed) else re.sub("^https", "http", first)
        except Unusable as fault:
            pages[url] = Page(fault.status)
    names = sorted(set(files.values()))
    read = scope.engine.map_in_processes(partial(read_saved, scope.input, settings.max_page_bytes), names)
    by_name = dict(zip(names, tracked(read, len(names), "Saved pages"), strict=True))
    pages |= {url: replace(by_name[name], url=name) for url, name in files.items()}
    return pages | (_crawl(scope, addresses) if addresses else {})


def _crawl(scope: Scope, addresses: dict[str, tuple[str, str]]) -> dict[str, Page]:
    """Fetch the page of each URL, and update the cache. One that fails keeps its last good text, unless forbidden.

    `addresses` has for each URL the address to fetch, and another to try if that one has no working HTTPS.
    """
    from conv_assets.crawl.cache import read_cache, write_cache
    from conv_assets.crawl.crawler import Crawler

    replies, good = read_cache(scope.store)
    crawler = Crawler(scope.settings.crawl, replies)
    # Unread pages first, so that a host that allows only a few a run is covered in time.
    preferred_addresses = {preferred for preferred, _ in addresses.values()}
    fetched = crawler.crawl(sorted(preferred_addresses, key=lambda address: (address in good, address)))
    insecure = {
        pair for pair in addresses.values() if fetched[pair[0]].status in ("unreachable", "tls_error")
    }
    fetched |= crawler.crawl(sorted({fallback for _, fallback in insecure} - fetched.keys()))

    pages = {}
    still_good = {}
    for url, (preferred, fallback) in addresses.items():
        page = fetched[preferred]
        if (preferred, fallback) in insecure and fetched[fallback].status == OK:
            page = fetched[fallback]
        if page.status == OK:
            still_good[preferred] = page
        elif preferred in good and page.status not in _FORBIDDEN:
            still_good.setdefault(preferred, good[preferred])
            page = replace(good[preferred], status=page.status)
        pages[url] = page
    kept = {page.url: replies[page.url] for page in still_good.values() if page.url in replies}
    write_cache(scope.store, kept | crawler.replies, still_good)
    if all(page.status == "unreachable" for page in fetched.values()):
        advice = " Proxy variables are not used: set `proxy` under [crawl]." if getproxies() else ""
        log.warning(
            "No landing page could be reached, so earlier text or the creatives' text is used.%s", advice
        )
    return pages
