"""Normalises landing URLs, removing what typing, spreadsheets and ad servers have added to them."""

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit, urlunsplit

from requests import PreparedRequest, RequestException

from conv_assets.crawl.page import Unusable
from conv_assets.crawl.trackers import target_of

MAX_LENGTH = 16_384
_MAX_NESTING = 20
_MACRO = re.compile(
    r"\$?\{\{?[\w.:| -]+(?:\{\w+\})?\}\}?|%%[\w:]+%%|\[%?[A-Za-z][\w .-]+%?\]|__[A-Z][A-Z_]+__|%e[a-z]+!"
)
_LEADING_MACROS = re.compile(rf"^(?>{_MACRO.pattern}|%[cu]|\s)+(?=(?i:https?[:%]|www\.))")
_CACHE_BUSTER = re.compile(r"cache_?bust|timestamp|random", re.I)
_TRACKING = re.compile(
    r"(utm|mtm|pk|hsa|gad|mc|dc)_\w+|(g|d|fb|ms|tt|tw|y)cl[k]?id|[gw]braid|gclsrc|srsltid|li_fat_id|epik"
    r"|igshid|sccid|rdt_cid|ef_id|s_kwcid|irclickid|cjevent|awc|tblci|dicbo|mkt_tok|_ga|_gl|_hsenc|_hsmi"
    r"|cachebuster",
    re.I,
)
_SCHEME = re.compile(r"([a-z][a-z0-9+-]+):(?!\d+([/?#]|$))", re.I)


def tidy(typed: str) -> str:
    """Strip the quotes, spaces and click macros around a URL, and decode it if it was percent-encoded whole."""
    text = re.sub(r"[\t\r\n\u200b\ufeff]", "", typed).strip().strip("\"'<>“”").strip()
    text = _LEADING_MACROS.sub("", text.replace("&amp;", "&"))
    while re.match(r"https?(%(25)*3a|:%(25)*2f)", text, re.I):
        text = unquote(text)
    return text


def has_scheme(url: str) -> bool:
    """Tell whether a URL starts with a scheme. `shop.example:8080` does not."""
    return bool(_SCHEME.match(url))


def has_macro(text: str) -> bool:
    """Tell whether a text holds an ad server's unfilled macro, such as `{campaignid}`, even if percent-encoded."""
    return bool(_MACRO.search(text) or _MACRO.search(unquote(text)))


def _standard(url: str) -> str:
    """Return the URL as it goes on the wire, so that what is checked is what is requested."""
    if not has_scheme(url):
        other_port = re.match(r"/*[^/?#]+:(?!443\b)\d+([/?#]|$)", url)
        url = f"{'http' if other_port else 'https'}://{url}"
    match = re.fullmatch(r"(https?):[/\\]*([^/\\?#]*)([^?#]*)([^#]*).*", url, re.I | re.S)
    if not match:
        raise Unusable("invalid_url")
    scheme, authority, path, query = match.groups()
    return _origin(scheme, authority) + (path.replace("\\", "/") or "/") + query


@lru_cache(maxsize=4096)
def _origin(scheme: str, authority: str) -> str:
    """Return the scheme and host in standard form, without a login or a default port."""
    if _MACRO.search(authority):
        raise Unusable("unfilled_macro")
    request = PreparedRequest()
    try:
        request.prepare_url(f"{scheme}://{unquote(authority.rpartition('@')[2]).replace('。', '.')}", None)
        parsed = urlsplit(request.url or "")
        host, port = (parsed.hostname or "").rstrip("."), parsed.port
    except (RequestException, ValueError):
        raise Unusable("invalid_url") from None
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*|[0-9a-f:.]+:[0-9a-f:.]*", host, re.A):
        raise Unusable("invalid_url")
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, {"http": 80, "https": 443}[parsed.scheme]) else f":{port}"
    return f"{parsed.scheme}://{host}{suffix}"


@lru_cache(maxsize=4096)
def _quoted(url: str) -> str:
    request = PreparedRequest()
    request.prepare_url(re.sub("(?i)%2e", ".", url), None)
    return request.url or ""


def destination(url: str, tracker_hosts: tuple[str, ...] = ()) -> str:
    """Unwrap click trackers without requesting them, and return the URL that a click would reach.

    `tracker_hosts` names trackers besides the built-in ones. Raises `Unusable` if the URL is invalid, or is a
    tracker that does not show its target.
    """
    if len(url) > MAX_LENGTH:
        raise Unusable("invalid_url")
    for _ in range(_MAX_NESTING):
        url = _standard(url)
        target = target_of(url, tracker_hosts)
        if target is None and ("%" in url or "/." in url):
            target = target_of(_quoted(url), tracker_hosts)
        if target is None:
            return url
        url = tidy(target)
        if not url or _MACRO.match(url):
            break
    raise Unusable("tracker_without_target")


def page_url(url: str, tracker_hosts: tuple[str, ...] = ()) -> str:
    """Return the `destination` without tracking parameters and macros. All spellings of one page give the same URL."""
    scheme, host, path, query, _ = urlsplit(destination(url, tracker_hosts))
    path = re.sub(r";jsessionid=[^/]*", "", path, flags=re.I)
    path = _MACRO.sub(lambda macro: "" if _CACHE_BUSTER.search(macro[0]) else macro[0], path)
    if has_macro(re.sub(r"%5[bd]", "", path, flags=re.I)):
        raise Unusable("unfilled_macro")
    # Tags are often appended with a second question mark.
    pairs = [pair.partition("=") for pair in re.split(r"&|\?(?=utm_)", query) if pair]
    kept = [
        pair
        for pair in pairs
        if not _TRACKING.fullmatch(pair[0]) and not has_macro(pair[2] if pair[1] else pair[0])
    ]
    query = "&".join("".join(pair) for pair in sorted(kept, key=lambda pair: pair[0]))
    return _quoted(urlunsplit((scheme, host, path, query, "")))
