"""Stores the pages of one crawl for the next, as the artifact `crawl_cache`."""

import html
from collections.abc import Mapping
from dataclasses import astuple, fields

import pandas as pd

from conv_assets.crawl.extract import read_html
from conv_assets.crawl.page import OK, Page
from conv_assets.project.basics.code import code_version
from conv_assets.project.store import Facts, Folder, Store

_NAME = "crawl_cache"
_READER = "conv_assets.crawl.crawler"
_COLUMNS = ["key", *(field.name for field in fields(Page))]


class _CacheFacts(Facts):
    read_by: str | None = None
    """The version of the code that turned the replies into pages."""


def read_cache(store: Store) -> tuple[dict[str, Page], dict[str, Page]]:
    """Return the replies that can be revalidated, by requested URL, and the last good pages, by landing URL."""
    cache = store.find(_NAME)
    if cache is None:
        return {}, {}
    replies, good = (
        {key: Page(*values) for key, *values in cache.folder.read_frame(name).itertuples(index=False)}
        for name in ("replies.parquet", "good.parquet")
    )
    if _CacheFacts.of(cache).read_by == code_version(_READER):
        return replies, good
    # Other code may extract other text from an unchanged page, or have taken a gate for the page.
    return {}, {url: page for url, page in good.items() if _still_passes(page)}


def _still_passes(page: Page) -> bool:
    """Tell whether the current code would accept a page's stored text."""
    markup = html.escape(page.text).replace("\n", "<p>")
    return read_html(f"<p>{markup}".encode()).status == OK


def write_cache(store: Store, replies: Mapping[str, Page], good: Mapping[str, Page]) -> None:
    """Replace the cache. The arguments are the two mappings that `read_cache` returns."""
    tables = {
        name: sorted((key, *astuple(page)) for key, page in pages.items())
        for name, pages in (("replies.parquet", replies), ("good.parquet", good))
    }

    def write(folder: Folder) -> _CacheFacts:
        for name, rows in tables.items():
            folder.write_table(name, pd.DataFrame(rows, columns=_COLUMNS, dtype="str"))
        return _CacheFacts(read_by=code_version(_READER))

    store.build(_NAME, write, params=tables, code=code_version(_READER))
