"""Extracts the title and the text of an HTML page, or the reason why it has none worth using."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any
from urllib.parse import urljoin, urlsplit

from bs4 import BeautifulSoup, Tag
from bs4.element import RubyTextString, Script, Stylesheet
from w3lib.encoding import html_to_unicode

from conv_assets.crawl.content import PLACEHOLDER, main_text
from conv_assets.crawl.gates import behind_gates
from conv_assets.crawl.page import OK, Page
from conv_assets.crawl.streamed import assemble

MAX_TEXT_CHARACTERS = 50_000
_MAX_TAGS = 200_000
_MAX_DEPTH = 1500
_MAX_REFRESH_SECONDS = 10
_SHORT = 600
_NOT_IN_TEXT = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_CODE = {"script": Script, "style": Stylesheet, "rt": RubyTextString}
_REFRESH = re.compile(r"\s*(\d{1,9})[\d.]*\s*[;,]\s*(?:url\s*=\s*)?[\"']?([^\"']+)", re.I)
_OFFERED = re.compile(r"Product\w*|Service|Course|Book|Vehicle|Car|Hotel|\w*Application|\w*Event")
_PRODUCT_FIELDS = ("name", "brand", "category", "color", "material", "description")
_NOT_FOUND = re.compile(
    r"(^|[|\u2013\u2014:-] )(error |oops\W+)?(404|not found)\W*( [|\u2013\u2014:-]|$)"
    r"|\b404\W+(error|not found|page)|error\W+404"
    r"|\b(page|product|item|offer|file) (\w+ ){0,5}?(not found|(not|cannot|can.t|couldn.t) be found|"
    r"no longer (exists|available)|does(n.t| not) exist|has expired|is(n.t| not) available)"
    r"|(can.t|cannot|couldn.t|could not) find (the|that|this) (page|product)|nicht gefunden|page (introuvable"
    r"|non trouvée)|p[aá]gina (no encontrada|não encontrada|non trovata|niet gevonden)|nie znaleziono strony"
    r"|страница не найдена|ページが見つかりません|页面不存在|找不到(页面|網頁)|페이지를 찾을 수 없",
    re.I,
)
_PARKED = re.compile(
    r"domain (name )?(is|may be) for sale|buy this domain|domain (has expired|is parked)", re.I
)
_BOT_CHECK = re.compile(
    r"^(just a moment|access denied|attention required|robot check|pardon our interruption)\b"
    r"|(verify|confirm) (that )?you are (a )?human|are you a (robot|human)|checking your browser",
    re.I,
)
_ASKS_FOR_SCRIPTS = re.compile(
    r"(enable|requires?|turn on|activ\w+|aktivier\w+|without|need) (\w+ ){0,2}javascript"
    r"|javascript (\w+ ){0,3}(required|disabled|enabled|aktiv)",
    re.I,
)


class _Soup(BeautifulSoup):
    """Refuses extreme nesting, on which parsing takes quadratic time."""

    def handle_starttag(self, *args: Any, **options: Any) -> Tag | None:
        if len(self.tagStack) > _MAX_DEPTH:
            raise RecursionError
        return super().handle_starttag(*args, **options)


def _plain(text: str) -> str:
    """Clean a text of markup, entities and lone surrogates, all of which occur in shops' product data."""
    text = re.sub(r"<[^<>]*>|[\x00-\x1f\ud800-\udfff]", " ", html.unescape(re.sub(r"&#\d{9,}", "", text)))
    return " ".join(text.split())


def _product_data(node: Any, depth: int = 0) -> Iterator[str]:
    """Yield the texts of schema.org products in JSON-LD, leaving out products that are only listed as related."""
    if depth > 8:
        return
    if isinstance(node, list):
        for item in node:
            yield from _product_data(item, depth + 1)
    elif isinstance(node, dict) and _OFFERED.search(str(node.get("@type"))):
        for value in map(node.get, _PRODUCT_FIELDS):
            value = value.get("name") if isinstance(value, dict) else value
            yield from (
                _plain(text)
                for text in (value if isinstance(value, list) else [value])
                if isinstance(text, str)
            )
    elif isinstance(node, dict):
        yield from _product_data([node.get("@graph"), node.get("mainEntity")], depth + 1)


def _products(soup: BeautifulSoup) -> Iterator[str]:
    """Yield the texts of the page's product data, from microdata and from JSON-LD."""
    for tag in soup.find_all("meta")[:500]:
        if tag.get("itemprop") in _PRODUCT_FIELDS:
            scope = tag.find_parent(itemtype=True)
            if scope and str(scope["itemtype"]).endswith("/Product"):
                yield _plain(str(tag.get("content", "")))
    for script in soup.find_all("script"):
        if script.get("type") != "application/ld+json":
            continue
        try:
            yield from _product_data(json.loads(script.string or "", strict=False))
        except (ValueError, RecursionError):
            continue


def _fault(soup: BeautifulSoup, headings: list[str], body: str, has_product: bool) -> str | None:
    """Return the status of a page that answered 200 but is a bot check, parked, missing or empty without scripts.

    Only short pages are judged so, because a long one may merely discuss such things.
    """
    short = body if len(body) < _SHORT else ""
    if short == body and any(map(_BOT_CHECK.search, (*headings, short))):
        return "bot_check"
    if has_product or len(body) > 4 * _SHORT:
        return None
    if any(map(_PARKED.search, (*headings, short))):
        return "parked_domain"
    opening = [line for line in short.splitlines()[:3] if not re.search(r"product|item", line, re.I)]
    if any(map(_NOT_FOUND.search, (*headings, *opening))):
        return "soft_404"
    lines = body.splitlines()
    words = [line for line in lines if not (_ASKS_FOR_SCRIPTS.search(line) or PLACEHOLDER.fullmatch(line))]
    asked = words != lines and sum(map(len, words)) < 80
    return "needs_javascript" if asked or (not lines and soup.find(("script", "noscript"))) else None


def _page(soup: BeautifulSoup, meta: dict[str, str]) -> Page:
    named = soup.title if soup.title and soup.title.find_parent("svg") is None else None
    title, heading = (_plain(tag.get_text(" "))[:500] if tag else "" for tag in (named, soup.h1))
    title = title or _plain(meta.get("og:title", ""))[:500] or heading
    text = main_text(soup)[:MAX_TEXT_CHARACTERS]
    products = list(islice(_products(soup), 100))
    if fault := _fault(soup, [title, heading], text, any(products)):
        return Page(fault)
    text, gate = behind_gates(soup, text)
    if gate and not any(products):
        return Page(gate)
    text = "\n".join(line for line in text.splitlines() if not PLACEHOLDER.fullmatch(line))
    for extra in (_plain(meta.get("description") or meta.get("og:description", "")), *products):
        if extra not in text.replace("\n", " "):
            text = f"{extra[:5000]}\n{text}"
    text = text[:MAX_TEXT_CHARACTERS].strip()
    return Page(OK, title=title, text=text) if text else Page("empty")


def read_html(content: bytes, content_type: str | None = None, refresh: str = "") -> Page:
    """Parse a page. One that cannot be used gets a status other than `OK`, and no text.

    Args:
        content: The page's bytes.
        content_type: The Content-Type header, which may name the encoding.
        refresh: The Refresh header. A prompt refresh, there or in the page, sets `moved_to`.
    """
    markup = html_to_unicode(content_type, content)[1]
    start = markup[:1024]
    # One byte in ten of a compressed or binary file is such a character.
    if start.startswith("%PDF") or len(_NOT_IN_TEXT.findall(start)) > max(2, len(start) // 50):
        return Page("not_html")
    if markup.count("<") > _MAX_TAGS:
        return Page("too_large")
    try:
        # With a doctype in front, BeautifulSoup does not take a page for XML, a file name or a URL.
        # Text in a template must be ordinary text, since it may be part of a streamed page.
        soup = _Soup(f"<!doctype html>{markup}", "lxml", string_containers=_CODE)
    except RecursionError:
        return Page("too_large")
    assemble(soup)
    meta = {
        str(tag.get("name") or tag.get("property") or tag.get("http-equiv")).lower(): str(
            tag.get("content", "")
        )
        for tag in reversed(soup.find_all("meta")[:500])
        if tag.find_parent("noscript") is None
    }
    page = _page(soup, meta)
    moved = _REFRESH.match(refresh or meta.get("refresh", ""))
    if moved and int(moved[1]) <= _MAX_REFRESH_SECONDS:
        with suppress(ValueError):
            link = urljoin(str(soup.base.get("href", "")) if soup.base else "", moved[2].strip())
            if urlsplit(link).scheme in ("", "http", "https"):  # Not a link that opens an app.
                return replace(page, moved_to=link)
    return page
