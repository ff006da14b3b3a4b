"""Recognises and unwraps click trackers from the URL alone, because requesting one would record a click."""

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

# Each with its subdomains.
_HOSTS = """
    doubleclick.net googleadservices.com googlesyndication.com dartsearch.net adservice.google.com adnxs.com
    adnxs-simple.com adsrvr.org adform.net serving-sys.com mathtag.com everesttech.net amazon-adsystem.com
    atdmt.com xg4ken.com agkn.com zemanta.com smartadserver.com adfarm1.adition.com bidr.io w55c.net turn.com
    rfihub.com 3lift.com casalemedia.com srv.stackadapt.com paid.outbrain.com traffic.outbrain.com
    trc.taboola.com awin1.com linksynergy.com anrdoezrs.net dpbolvw.net jdoqocy.com kqzyfj.com tkqlhce.com
    prf.hn sjv.io pxf.io redirectingat.com go.skimresources.com redirect.viglink.com onelink.me app.link
    app.appsflyer.com app.adjust.com adj.st go.link sng.link control.kochava.com smart.link l.facebook.com
    lm.facebook.com l.instagram.com r.search.yahoo.com r.msn.com r.bing.com
""".split()  # noqa: SIM905
# Subdomains only: www and the bare name are the vendor's own site, which may be a landing page.
_VENDORS = ("criteo.com", "flashtalking.com", "innovid.com", "tradedoubler.com", "pubmatic.com")
_TRACKER_PATH = re.compile(r"/(ddm/(track)?clk|pcs/click|(pagead/)?acl(ic)?k|clktrb)([/;]|$)|/clk;", re.I)
_REDIRECTOR = re.compile(
    r"^(click|clk|track|trk|ad|go|redir)\w*\.|/(c|r|go|out|url|clk|click\w*|track\w*|redir\w*)(\.\w+)?([/;]|$)",
    re.I,
)

_URL = r"(?=https?(?::|%(?:25)*3a))"
_SURE_TARGET = re.compile(
    rf"\?{_URL}|[?&;/](?:adurl|ds_dest_url|clickenc|cpdir)=|[?&;]redir=(?=[$%\[{{]|www\.|{_URL})", re.I
)
_BARE_TARGET = re.compile(r"[?&;](?:redir|url)=(?=[\w-]+\.[a-z])", re.I)
_LIKELY_TARGET = re.compile(
    r"[?&;/](?:u|r|q|to|url|urllink|ued|murl|rurl|lp|lpurl|link|goto|target|maxdest|af_web_dp|af_r|fallback"
    rf"|\$?(?:fallback|desktop)_url|(?:redirect|dest|destination|landing|target|click)(?:_?ur[li])?)[=:]{_URL}",
    re.I,
)


@lru_cache(maxsize=4096)
def _is_tracker(host: str, extra_hosts: tuple[str, ...]) -> bool:
    listed = any(f".{host}".endswith(f".{name}") for name in (*_HOSTS, *extra_hosts))
    return listed or any(host.removeprefix("www.").endswith(f".{name}") for name in _VENDORS)


def target_of(url: str, extra_hosts: tuple[str, ...]) -> str | None:
    """Return the URL that a tracker wraps, "" if it shows none, or None if `url` is no tracker.

    `extra_hosts` names trackers besides the built-in ones.
    """
    parsed = urlsplit(url)
    host = parsed.hostname or ""
    known = _is_tracker(host, extra_hosts) or bool(_TRACKER_PATH.match(unquote(parsed.path)))
    likely = known or bool(_REDIRECTOR.search(host + parsed.path))
    patterns = [_SURE_TARGET]
    if likely:
        patterns.append(_LIKELY_TARGET)
    if known:
        patterns.append(_BARE_TARGET)
    starts = [match.end() for pattern in patterns if (match := pattern.search(url))]
    if not starts:
        return "" if known else None
    rest = url[min(starts) :]
    first = rest.partition("&")[0]
    # A target pasted in unencoded owns the parameters that follow its own question mark.
    if "?" in first:
        return rest
    return first if first.startswith("%%") else unquote(first)
