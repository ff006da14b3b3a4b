import threading
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest

from conv_assets.crawl.hosts import retry_after

PAGE = "<p>Hiking boots</p>"


def moved(to, **headers):
    return 302, {"Location": to, **headers}, ""


def in_turn(*replies):
    remaining = iter(replies)
    return lambda request: next(remaining)


@pytest.mark.parametrize(
    ("robots", "status"),
    [
        ((404, {}, "User-agent: *\nDisallow: /"), "ok"),
        ((403, {}, ""), "ok"),
        ((500, {}, ""), "robots_unavailable"),
        ((429, {}, ""), "robots_unavailable"),
        (lambda request: None, "robots_unavailable"),
        (moved("/rules.txt"), "robots_disallowed"),
        (moved("/robots.txt"), "ok"),
        ("\ufeffUser-agent: *\r\nDisallow: /shop", "robots_disallowed"),
        ("User-agent: *\nDisallow: /shop\nAllow: /shop/b", "ok"),
        ("User-agent: *\nAllow: /shop\nDisallow: /*boots$", "robots_disallowed"),
        ("User-agent: *\nDisallow: /shop\nAllow: /shop", "ok"),
        ("User-agent: *\nAllow: /\nUser-agent: Conv-Assets\nDisallow: /", "robots_disallowed"),
        ("User-agent: *\nAllow: /\nUser-agent: conv-assets/0.1\nDisallow: /", "robots_disallowed"),
        ("User-agent: conv\nAllow: /\nUser-agent: *\nDisallow: /", "robots_disallowed"),
        ("User-agent: other\nDisallow: /", "ok"),
        pytest.param(
            f"User-agent: *\n#{'x' * 500 * 1024}\nDisallow: /shop\n#{'x' * 200_000}",
            "robots_disallowed",
            id="long",
        ),
    ],
)
def test_robots(serve, crawl, robots, status):
    site = serve({"/robots.txt": robots, "/rules.txt": "User-agent: *\nDisallow: /", "/shop/boots": PAGE})
    assert crawl(f"{site.url}/shop/boots")[0].status == status
    assert ("/shop/boots" in site.paths) == (status == "ok")


def test_robots_is_obeyed_after_a_redirect(serve, crawl):
    closed = serve({"/robots.txt": "User-agent: *\nDisallow: /"})
    [row] = crawl(serve({"/": moved(closed.url)}).url)
    assert (row.status, closed.paths) == ("robots_disallowed", ["/robots.txt"])


def test_no_tracker_is_requested_on_any_hop(serve, crawl):
    tracker, site = serve({}), serve({"/p": PAGE})
    inner = f"{tracker.url}/ddm/clk/1;2?{site.url}/p"
    outer = f"{tracker.url}/pcs/click?xai=1&adurl={quote(inner, safe='')}"
    site.routes |= {
        "/robots.txt": moved(outer),
        "/redirect": moved(outer),
        "/refresh": f'<meta http-equiv="Refresh" content="0; URL=\'{outer}\'">',
        "/blind": moved(f"{tracker.url}/ddm/trackclk/N1/B2"),
    }
    rows = crawl(outer, *(f"{site.url}/{path}" for path in ("redirect", "refresh", "blind")))
    assert [row.text or row.status for row in rows] == [*["Hiking boots"] * 3, "tracker_without_target"]
    assert tracker.paths == []


def test_redirects(serve, crawl):
    site = serve(
        {
            "/loop": moved("/loop"),
            "/cookie": lambda r: PAGE if r.headers["Cookie"] else moved("/cookie", **{"Set-Cookie": "a=1"}),
            "/tag": moved("/tag?utm_source=site"),
            "/tag?utm_source=site": PAGE,
            "/utf8": moved("/grün".encode().decode("latin-1")),
            "/latin": moved("/grün"),
            "/gr%C3%BCn": PAGE,
            "/gr%FCn": PAGE,
            "/base": '<base href="/a/"><meta http-equiv=refresh content="0;url=b">',
            "/a/b": PAGE,
            "/logout": f'<meta http-equiv=refresh content="900;url=/loop">{PAGE}',
            "/reload": f'<meta http-equiv=refresh content="5;url=/reload">{PAGE}',
            "/noscript": f'<noscript><meta http-equiv=refresh content="0;url=/loop"></noscript>{PAGE}',
        }
    )
    paths = ("loop", "cookie", "tag", "utf8", "latin", "base", "logout", "reload", "noscript")
    rows = crawl(*(f"{site.url}/{path}" for path in paths))
    assert [row.text or row.status for row in rows] == ["too_many_redirects", *["Hiking boots"] * 8]


def test_retries_are_bounded_and_only_for_passing_faults(serve, crawl):
    site = serve(
        {"/flaky": in_turn((502, {}, ""), None, PAGE), "/down": (500, {}, ""), "/gone": (410, {}, "")}
    )
    rows = crawl(*(site.url + path for path in site.routes))
    assert [row.status for row in rows] == ["ok", "http_500", "http_410"]
    assert [site.paths.count(path) for path in site.routes] == [3, 3, 1]


def test_retry_after_is_waited_for(serve, crawl):
    site = serve({"/": in_turn((429, {"Retry-After": "1"}, ""), PAGE)})
    assert crawl(site.url)[0].status == "ok"
    assert site.requests[2][2] - site.requests[1][2] >= 1


def test_retry_after_as_a_date_or_as_nonsense():
    assert retry_after(formatdate(time.time() + 1000, usegmt=True)) == pytest.approx(1000, abs=30)
    assert retry_after("soon") == retry_after("") == 0


def test_a_host_that_asks_for_an_hour_is_left_alone(serve, crawl):
    site = serve({f"/{n}": (429, {"Retry-After": "3600"}, "") for n in range(5)})
    rows = crawl(*(site.url + path for path in site.routes), connections_per_host=1)
    assert [row.status for row in rows] == ["http_429"] * 2 + ["postponed"] * 3
    assert site.paths == ["/robots.txt", "/0", "/1"]


@pytest.mark.parametrize(("robots", "delay"), [("User-agent: *\nCrawl-delay: 0.2", 0), ("", 0.2)])
def test_delays_space_the_requests(serve, crawl, robots, delay):
    site, start = serve({"/robots.txt": robots}), time.monotonic()
    crawl(f"{site.url}/a", f"{site.url}/b", delay_seconds=delay)
    assert site.requests[1][2] - start >= 0.2
    assert site.requests[2][2] - start >= 0.4


def test_a_long_crawl_delay_is_obeyed_without_holding_up_the_run(serve, crawl):
    site = serve({"/robots.txt": "User-agent: *\nCrawl-delay: 86400", "/": PAGE})
    assert (crawl(site.url)[0].status, site.paths) == ("postponed", ["/robots.txt"])


def test_unread_pages_go_first(serve, crawl):
    site = serve({"/a": PAGE, "/b": PAGE})
    crawl(f"{site.url}/a")
    crawl(f"{site.url}/a", f"{site.url}/b", connections_per_host=1)
    assert site.paths[-2:] == ["/b", "/a"]


def test_hosts_run_together_and_keep_their_limit_even_through_redirects(serve, crawl):
    together, lock, busy, peaks = threading.Barrier(4, timeout=10), threading.Lock(), [], []

    def page(request):
        with lock:
            busy.append(request.server)
            peaks.append(busy.count(request.server))
        together.wait()
        time.sleep(0.03)
        with lock:
            busy.remove(request.server)
        return PAGE

    shops = [serve({f"/{n}": page for n in range(4)}) for _ in range(2)]
    urls = [serve({"/": moved(shop.url + path)}).url for shop in shops for path in shop.routes]
    assert {row.status for row in crawl(*urls)} == {"ok"}
    assert max(peaks) == 2
