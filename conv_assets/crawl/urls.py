"""Landing URLs as people type them and ad servers decorate them, reduced to the page that they mean."""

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
    """Without what spreadsheets, mail and ad tags put around a URL, and not percent-encoded whole."""
    text = re.sub(r"[\t\r\n\u200b\ufeff]", "", typed).strip().strip("\"'<>“”").strip()
    text = _LEADING_MACROS.sub("", text.replace("&amp;", "&"))
    while re.match(r"https?(%(25)*3a|:%(25)*2f)", text, re.I):
        text = unquote(text)
    return text


def has_scheme(url: str) -> bool:
    return bool(_SCHEME.match(url))


def has_macro(text: str) -> bool:
    return bool(_MACRO.search(text) or _MACRO.search(unquote(text)))


def _standard(url: str) -> str:
    """The URL in the one spelling that goes on the wire, so that what is checked is what is requested."""
    if not has_scheme(url):
        other_port = re.match(r"/*[^/?#]+:(?!443\b)\d+([/?#]|$)", url)
        url = f"{'http' if other_port else 'https'}://{url}"
    found = re.fullmatch(r"(https?):[/\\]*([^/\\?#]*)([^?#]*)([^#]*).*", url, re.I | re.S)
    if not found:
        raise Unusable("invalid_url")
    scheme, authority, path, query = found.groups()
    return _origin(scheme, authority) + (path.replace("\\", "/") or "/") + query


@lru_cache(maxsize=4096)
def _origin(scheme: str, authority: str) -> str:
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
    """Where a click on `url` ends up, as far as the URL itself says: never a click tracker."""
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
    """The destination without tracking parameters or macros: equal for all spellings of one page."""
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
