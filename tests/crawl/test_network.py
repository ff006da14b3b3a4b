"""Other address ranges are checked as text, or behind the `wire` guard, which lets nothing out."""

import bz2
import gzip
import socket
import ssl
import threading
import time
import tracemalloc

import cramjam
import pytest
import trustme
import urllib3
from pydantic import ValidationError

from conv_assets.crawl import network
from conv_assets.crawl.page import Unusable
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.crawl import CrawlSettings

PAGE = "<p>Hiking boots</p>"
HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n"


@pytest.mark.parametrize(
    "addresses",
    [
        "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1",
        "198.18.0.1 224.0.0.1 240.0.0.1",
        ":: ::1 fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::",
    ],
)
def test_special_ranges_are_not_public(addresses):
    assert [address for address in addresses.split() if network.is_public(address)] == []


def test_public_ranges():
    assert all(map(network.is_public, ["100.128.0.1", "172.32.0.1", "2a00::1", "::ffff:172.32.0.1"]))


def test_allow_hosts_takes_names_addresses_and_ranges(wire):
    wire.names = {"staging.example": "192.168.0.1", "a.example": "10.1.2.3", "b.example": "10.2.0.1"}
    allowed = network.Network(
        CrawlSettings(allow_hosts=["https://Staging.example:8443/", "10.1.0.0/16", "::1"])
    )
    assert [allowed.addresses(h) for h in ("staging.example", "a.example", "::1")] == [
        ["192.168.0.1"],
        ["10.1.2.3"],
        ["::1"],
    ]
    with pytest.raises(Unusable, match="private_address"):
        allowed.addresses("b.example")
    with pytest.raises(ValidationError, match="not a host name"):
        CrawlSettings(allow_hosts=["*"])


def test_loopback_is_refused_by_default(serve, crawl, wire):
    site = serve({"/": PAGE})
    wire.names["shop.example"] = "127.0.0.1"
    rows = crawl(site.url, f"shop.example:{site.server_port}", allow_hosts=[])
    assert ([row.status for row in rows], site.paths) == (["private_address"] * 2, [])


def test_private_addresses_are_refused_on_every_hop(serve, crawl, wire):
    inner = serve({"/": PAGE})
    site = serve(
        {"/a": (302, {"Location": inner.url}, ""), "/b": (200, {"Refresh": f"0;url={inner.url}"}, "")}
    )
    robots = serve({"/robots.txt": (302, {"Location": inner.url}, "")})
    wire.names["shop.example"] = "127.0.0.1"
    urls = [f"shop.example:{s.server_port}/{path}" for s, path in ((site, "a"), (site, "b"), (robots, ""))]
    assert [row.status for row in crawl(*urls, allow_hosts=["shop.example"])] == ["private_address"] * 3
    assert inner.paths == []


def test_a_name_that_changes_its_address_is_checked_again_and_never_resolved_unchecked(serve, crawl, wire):
    site = serve({"/": PAGE})
    wire.names["shop.example"] = iter(["127.0.0.1", "127.0.0.2"]).__next__
    [row] = crawl(f"shop.example:{site.server_port}")
    assert (row.status, site.paths, wire.stopped) == ("private_address", ["/robots.txt"], [])
    assert site.requests[0][1]["Host"] == f"shop.example:{site.server_port}"


def test_the_environment_gives_no_proxy_and_no_password(serve, crawl, monkeypatch, tmp_path):
    site, proxy = serve({"/": PAGE}), serve({})
    (tmp_path / "netrc").write_text("default login me password made-up")
    for name, value in {"http_proxy": proxy.url, "no_proxy": "", "NETRC": str(tmp_path / "netrc")}.items():
        monkeypatch.setenv(name, value)
    assert (crawl(site.url)[0].status, proxy.paths) == ("ok", [])
    assert "Authorization" not in site.requests[-1][1]


def test_a_proxy_in_the_settings_is_used_but_not_for_private_addresses(serve, crawl):
    proxy, inner = serve({"http://shop.example/": PAGE}), serve({})
    rows = crawl("http://shop.example/", inner.url, proxy=proxy.url, allow_hosts=[])
    assert [row.status for row in rows] == ["ok", "private_address"]
    assert proxy.paths == ["http://shop.example/robots.txt", "http://shop.example/"]


def drip(start, piece, pause):
    def route(request):
        request.wfile.write(start)
        while True:
            request.wfile.write(piece)
            time.sleep(pause)

    return route


@pytest.fixture
def tls(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("shop.example").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def patient(monkeypatch):
    """The test's time limit holds for paths with `slow` in them. A busy machine must not make the others late."""
    get = network.Network.get

    def in_time(self, url, *more):
        longer = network.Network(self.settings.model_copy(update={"timeout_seconds": 120}))
        return get(self if "slow" in url else longer, url, *more)

    monkeypatch.setattr(network.Network, "get", in_time)


def test_https_checks_the_name_and_keeps_the_time_limit(serve, crawl, wire, tls, patient):
    site = serve({"/": PAGE, "/slow": drip(HEAD, b"x", 0.02)}, tls)
    wire.names = {"shop.example": "127.0.0.1", "other.example": "127.0.0.1"}
    shop, other = (f"https://{name}:{site.server_port}" for name in wire.names)
    rows = crawl(shop, other, f"{shop}/slow", timeout_seconds=1)
    assert [row.status for row in rows] == ["ok", "tls_error", "timeout"]


def test_https_through_a_proxy(serve, crawl, tls, monkeypatch):
    proxy, tunnels = serve({"/": PAGE}), []

    def tunnel(request):
        tunnels.append(request.path)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        with tls.wrap_socket(request.connection.dup(), server_side=True) as inner:
            type(request)(inner, request.client_address, proxy)

    monkeypatch.setattr(proxy.RequestHandlerClass, "do_CONNECT", tunnel, raising=False)
    assert crawl("https://shop.example/", proxy=proxy.url)[0].text == "Hiking boots"
    assert tunnels == ["shop.example:443"] * 2


def test_a_urllib3_that_opens_its_own_socket_keeps_to_the_checked_address_and_stops_the_crawl(
    serve, crawl, wire, monkeypatch
):
    def connect(self):
        self.sock = socket.create_connection((self.host, self.port))

    monkeypatch.setattr(urllib3.connection.HTTPConnection, "connect", connect)
    site = serve({"/": PAGE})
    wire.names["shop.example"] = "127.0.0.1"
    with pytest.raises(InputError, match=r"urllib3 .* cannot keep its time limit"):
        crawl(f"http://shop.example:{site.server_port}")
    assert (wire.looked_up, site.paths) == (["shop.example"], ["/robots.txt"])


def test_a_url_without_a_scheme_falls_back_on_http(serve, crawl, wire, monkeypatch):
    site, connect = serve({"/": PAGE}), network._first_to_answer
    wire.names["shop.example"] = "127.0.0.1"

    def only_port_80(addresses, port):
        if port != 80:
            raise ConnectionRefusedError
        return connect(addresses, site.server_port)

    monkeypatch.setattr(network, "_first_to_answer", only_port_80)
    assert [row.status for row in crawl("shop.example", "https://shop.example")] == ["ok", "unreachable"]


def test_slow_replies_are_cut_off(serve, crawl, patient):
    routes = {
        "/slow-headers": drip(HEAD, b"x", 0.02),
        "/slow-body": drip(HEAD + b"\r\n", PAGE.encode(), 0.02),
    }
    site = serve({**routes, "/slow-start": lambda request: request.rfile.read(1) and None})
    rows = crawl(*(site.url + path for path in site.routes), timeout_seconds=1, connections_per_host=3)
    assert [(row.status, row.text) for row in rows] == [("timeout", "")] * 3


def test_endless_foreign_and_broken_replies(serve, crawl):
    cases = {
        "/endless": (drip(HEAD + b"\r\n", b"x" * 9999, 0), "too_large"),
        "/video": (drip(b"HTTP/1.0 200 OK\r\nContent-Type: video/mp4\r\n\r\n", b"x", 0.02), "not_html"),
        "/mislabelled": ((200, {}, b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"), "not_html"),
        "/endless-redirect": (drip(b"HTTP/1.0 302 Found\r\nLocation: /zipped\r\n\r\n", b"x", 0.02), "ok"),
        "/zipped": ((200, {"Content-Encoding": "gzip"}, gzip.compress(PAGE.encode())), "ok"),
        "/not-zipped": ((200, {"Content-Encoding": "gzip"}, PAGE), "broken_reply"),
        "/cut": ((200, {"Content-Length": 999}, PAGE), "broken_reply"),
        "/hang-up": (lambda request: None, "broken_reply"),
        "/to-file": ((302, {"Location": "file:///page.html"}, ""), "invalid_url"),
        "/to-nonsense": ((302, {"Location": "http://["}, ""), "invalid_url"),
    }
    site = serve({path: route for path, (route, _) in cases.items()})
    rows = crawl(*(site.url + path for path in cases), max_page_mb=0.1)
    assert [row.status for row in rows] == [status for _, status in cases.values()]


def test_a_decompression_bomb_is_never_unpacked(serve, crawl):
    bomb = gzip.compress(gzip.compress(b" " * 40_000_000, 1))
    site = serve({"/": (200, {"Content-Encoding": "gzip, gzip"}, bomb)})
    tracemalloc.start()
    [row] = crawl(site.url, max_page_mb=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert row.status == "too_large"
    assert peak < 20_000_000


def test_without_a_network_most_hosts_are_not_waited_for(serve, crawl, monkeypatch, caplog):
    asked, over = [], threading.Event()

    def never_answers(host, *args, **options):
        asked.append(host)
        over.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", never_answers)
    monkeypatch.setattr(network, "CONNECT_SECONDS", 0.02)
    rows = crawl(*(f"shop{n}.example" for n in range(300)), connections=8)
    over.set()
    assert {row.status for row in rows} == {"unreachable"}
    assert len(asked) < 40
    assert "No landing page could be reached" in caplog.text


def test_interim_replies_are_passed_over(serve, crawl):
    def hinted(body):
        def route(request):
            request.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n" * 2)
            request.wfile.write(b"HTTP/1.1 102 Processing\r\n\r\n")
            return body

        return route

    site = serve({"/robots.txt": hinted("User-agent: *\nDisallow: /own"), "/": hinted(PAGE), "/own": PAGE})
    rows = crawl(site.url, f"{site.url}/own")
    assert [(row.status, row.text) for row in rows] == [("ok", "Hiking boots"), ("robots_disallowed", "")]


def test_a_body_is_decoded_or_refused_whatever_was_asked_for(serve, crawl):
    page, rules = (
        (PAGE * 50 + "".join(f"<i id={n}></i>" for n in range(200))).encode(),
        b"User-agent: *\nDisallow: /",
    )
    cases = {
        "/br": ({"Content-Encoding": "br"}, bytes(cramjam.brotli.compress(page)), "ok"),
        "/zstd": ({"Content-Encoding": "ZSTD"}, bytes(cramjam.zstd.compress(page)), "ok"),
        "/charset": ({"Content-Encoding": "UTF-8"}, page, "ok"),
        "/bzip2": ({"Content-Encoding": "bzip2"}, bz2.compress(page), "unknown_encoding"),
        "/both": ({"Content-Encoding": "bzip2, gzip"}, gzip.compress(bz2.compress(page)), "unknown_encoding"),
        "/transfer": ({"Transfer-Encoding": "gzip"}, gzip.compress(page), "unknown_encoding"),
        "/unannounced": ({}, bytes(cramjam.brotli.compress(page)), "not_html"),
    }
    site = serve({path: (200, headers, body) for path, (headers, body, _) in cases.items()})
    site.routes["/challenge"] = (202, {}, "<p>One more step</p>")
    rows = crawl(*(site.url + path for path in site.routes))
    assert [row.status for row in rows] == [*(status for *_, status in cases.values()), "http_202"]
    assert {row.text for row in rows} == {"Hiking boots", ""}

    packed = {"br": bytes(cramjam.brotli.compress(rules)), "bzip2": bz2.compress(rules)}
    sites = [serve({"/robots.txt": (200, {"Content-Encoding": k}, v), "/": PAGE}) for k, v in packed.items()]
    rows = crawl(*(site.url for site in sites))
    assert [row.status for row in rows] == ["robots_disallowed", "robots_unavailable"]
