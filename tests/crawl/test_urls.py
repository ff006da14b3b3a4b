"""URL handling is pure text: nothing here opens a connection or looks a name up."""

from contextlib import suppress
from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_assets.crawl.page import Unusable
from conv_assets.crawl.urls import page_url, tidy

PAGE = "https://shop.example/p?color=red&id=1"
ONCE = quote(PAGE, safe="")
WRAPPERS = [
    "https://adclick.g.doubleclick.net/pcs/click?xai=AK&sig=C&adurl={}",
    "https://ad.doubleclick.net/ddm/clk/1;2;x?{}",
    "https://ad.doubleclick.net/ddm/trackclk/N1.2/B3;dc_trk_aid=4;dc_lat=;tfua=?{}",
    "https://ib.adnxs.com/clktrb?id=1&redir={}",
    "https://ams1-ib.adnxs.com/click?AAAA/bn=1/clickenc={}",
    "https://clickserve.dartsearch.net/link/click?lid=1&ds_dest_url={}",
    "https://track.adform.net/C/?bn=1;cpdir={}",
    "https://pixel.everesttech.net/1/cq?ev_sid=3&url={}",
    "https://www.awin1.com/cread.php?awinmid=1&ued={}",
    "https://www.google.com/url?q={}",
    "https://click.agency.example/x?id=1&url={}",
]


def clean(typed, *trackers):
    return page_url(tidy(typed), trackers)


@pytest.mark.parametrize(
    "typed",
    [
        " HTTPS://Shop.Example.:443/p?id=1&color=red#reviews\n",
        "shop.example/p?id=1&amp;color=red",
        "//shop.example/a/../p?id=1&color=red&",
        '"https:\\\\shop.example\\p?id=1&color=red"',
        "https://name:password@shop.example/p;jsessionid=A1?id=1&color=red?utm_source=x",
        f"{PAGE}&UTM_Source=a&gclid=1&dclid=2&fbclid=3&msclkid=4&ttclid=5&wbraid=6",
        f"{PAGE}&a={{creative}}&b=[CACHEBUSTER]&c=${{USER_ID}}&d=%%SITE%%&e={{{{ad.name}}}}&f=__CID__&g=%ebuy!",
        f"{PAGE}&a=%7Bcreative%7D&b={{ifmobile:m}}&[timestamp]",
        f"${{CLICK_URL}}{PAGE}",
        f"%%CLICK_URL_ESC%%{ONCE}",
        f"https://ib.adnxs.com/clktrb?redir={ONCE}&id=1",
        "https://www.googleadservices.com/pagead/aclk?adurl=https://shop.example/p%3Fid%3D1%26color%3Dred",
        f"https://ib.adnxs.com/clktrb?redir={quote(ONCE)}",
        "https://ib.adnxs.com/clktrb?redir=shop.example%2Fp%3Fid%3D1%26color%3Dred",
        f"https://ib.adnxs.com/clktrb?redir=${{CLICK_URL}}{ONCE}",
        f"https://ad.doubleclick.net/ddm/clk/1;ord=[timestamp]?{PAGE}",
        f"https://www.awin1.com/cread.php?referrer=https%3A%2F%2Fblog.example&ued={ONCE}",
    ],
)
def test_spellings_of_one_page(typed):
    assert clean(typed) == PAGE


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(WRAPPERS), min_size=1, max_size=4), st.integers(0, 4))
def test_trackers_nest(wrappers, encoded):
    url = PAGE
    for depth, wrapper in enumerate(wrappers):
        url = wrapper.format(quote(url, safe="") if depth < encoded else url)
    assert clean(url) == PAGE


@pytest.mark.parametrize(
    "url",
    [
        "https://shop.example/p?filter%5Bcolor%5D=red&ids=%5B1,2%5D&sale",
        "https://shop.example/P/Boots?ref=https://blog.example/",
        "https://seo.example/analyse?url=https://other.example/",
        "https://go.shop.example/click-and-collect",
        "https://www.criteo.com/products",
        "https://notdoubleclick.net/",
        "http://[2001:db8::1]:8080/",
    ],
)
def test_what_identifies_a_page_is_kept(url):
    assert clean(url) == url


def test_other_scripts_and_spaces():
    assert clean("Bücher.example/grüne tees") == "https://xn--bcher-kva.example/gr%C3%BCne%20tees"


@pytest.mark.parametrize(
    ("url", "status"),
    [
        ("https://ad.doubleclick.net/ddm/trackclk/N1/B2;dc_trk_aid=3", "tracker_without_target"),
        ("AD.DoubleClick.net./x", "tracker_without_target"),
        ("https://ad%2Edoubleclick。net/x", "tracker_without_target"),
        ("https://shop.example@ib.adnxs.com/x", "tracker_without_target"),
        ("https://www.google.de/aclk?sa=l&adurl=", "tracker_without_target"),
        ("https://ads.example/x/%2e%2e/%70cs/click?xai=1", "tracker_without_target"),
        ("https://ads.example/go?adurl=%%DEST_URL%%", "tracker_without_target"),
        ("https://ads.example/t?id=1&adurl=", "tracker_without_target"),
        ("https://cat.da.us.criteo.com/delivery/ck.php", "tracker_without_target"),
        ("https://a.house.example/1", "tracker_without_target"),
        ("https://{domain}/p", "unfilled_macro"),
        ("https://shop.example/p/{product_id}", "unfilled_macro"),
        ("https://shop.example/p/%7Bproduct_id%7D", "unfilled_macro"),
        ("ftp://shop.example/", "invalid_url"),
        ("https://shop.example:99999/", "invalid_url"),
        ("https://shop..example/", "invalid_url"),
    ],
)
def test_refused(url, status):
    with pytest.raises(Unusable, match=status):
        clean(url, "house.example")


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.lists(st.sampled_from([*"/\\?#&@:.[]%{} é℀\0a1", "http://", "ib.adnxs.com", "adurl=", "%2e", "::"]))
)
def test_any_text_gives_a_status_or_an_address_that_is_no_tracker(parts):
    with suppress(Unusable):
        host = urlsplit(clean("".join(parts))).hostname
        assert host
        assert not host.rstrip(".").endswith(".adnxs.com")
