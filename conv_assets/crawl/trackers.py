"""Click trackers, recognised and unwrapped from the URL alone: requesting one would record a click."""

import re
from urllib.parse import unquote, urlsplit

from conv_assets.crawl.page import Unusable

# Each with its subdomains, except that www and the bare name of a vendor in _VENDORS are its own site.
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
_VENDORS = ("criteo.com", "flashtalking.com", "innovid.com", "tradedoubler.com", "pubmatic.com")
_TRACKER_PATH = re.compile(r"/(ddm/(track)?clk|pcs/click|(pagead/)?acl(ic)?k|clktrb)([/;]|$)|/clk;", re.I)
_REDIRECTOR = re.compile(
    r"^(click|clk|track|trk|ad|go|redir)\w*\.|/(c|r|go|out|url|clk|click\w*|track\w*|redir\w*)(\.\w+)?([/;]|$)",
    re.I,
)

_URL = r"(?=https?(?::|%(?:25)*3a))"
_SURE_TARGET = re.compile(
    rf"(?:\?|[?&;/](?:adurl|redir|ds_dest_url|clickenc|cpdir)=){_URL}",
    re.I,
)
_LIKELY_TARGET = re.compile(
    r"[?&;/](?:u|r|q|to|url|urllink|ued|murl|rurl|lp|lpurl|link|goto|target|maxdest|af_web_dp|af_r|fallback"
    rf"|\$?(?:fallback|desktop)_url|(?:redirect|dest|destination|landing|target|click)(?:_?ur[li])?)[=:]{_URL}",
    re.I,
)


def _is_tracker(host: str, path: str, own_hosts: tuple[str, ...]) -> bool:
    return (
        f".{host}".endswith(tuple(f".{name}" for name in (*_HOSTS, *own_hosts)))
        or host.removeprefix("www.").endswith(tuple(f".{name}" for name in _VENDORS))
        or bool(_TRACKER_PATH.match(path))
    )


def decoded(url: str) -> str:
    """A URL that was percent-encoded, once or more, to fit inside another."""
    while re.match(r"https?(%(25)*3a|:%(25)*2f)", url, re.I):
        url = unquote(url)
    return url


def target_of(url: str, own_hosts: tuple[str, ...]) -> str | None:
    """The URL that a tracker wraps, or None if `url` is no tracker. Raises for one that holds no target."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    known = _is_tracker(host, unquote(parts.path), own_hosts)
    patterns = (
        [_SURE_TARGET, _LIKELY_TARGET] if known or _REDIRECTOR.search(host + parts.path) else [_SURE_TARGET]
    )
    starts = [found.end() for pattern in patterns if (found := pattern.search(url))]
    if not starts:
        if known:
            raise Unusable("tracker_without_target")
        return None
    rest = url[min(starts) :]
    first = rest.partition("&")[0]
    # A target pasted in unencoded owns the parameters that follow its own question mark.
    return decoded(rest if "?" in first else first)
