import gzip

import pytest

from conv_assets.project import tables

BOOTS = "<title>Boots</title><p>Waterproof hiking boots</p>"


def test_one_sorted_row_per_url_and_one_request_per_page(serve, build):
    site = serve({"/boots": BOOTS, "/old": (301, {"Location": "/boots?utm_source=old"}, "")})
    urls = [f"{site.url}/{path}" for path in ("old", "gone", "boots?gclid=1", "boots#top", "old")]
    artifact = build([*urls, None])
    boots = ["ok", "Boots", "Waterproof hiking boots", f"{site.url}/boots"]
    assert artifact.folder.read_frame(tables.ROWS).to_numpy().tolist() == [
        [urls[3], *boots],
        [urls[2], *boots],
        [urls[1], "http_404", "", "", urls[1]],
        [urls[0], *boots],
    ]
    assert artifact.meta == {"rows": 4, "pages": 2, "statuses": {"ok": 3, "http_404": 1}, "last_good_text": 0}
    assert sorted(site.paths) == ["/boots", "/gone", "/old", "/robots.txt"]


def test_no_urls(build):
    rows = build([None]).folder.read_frame(tables.ROWS)
    assert (list(rows), len(rows)) == (["url", "status", "title", "text", "page"], 0)


def test_id_depends_only_on_the_rows(serve, build):
    site = serve({"/a": (200, {"ETag": '"1"'}, BOOTS), "/b": "<p>Tents</p>"})
    urls = [f"{site.url}/a", f"{site.url}/b"]
    first = build(urls)
    site.routes["/a"] = (200, {"ETag": '"2"'}, f"{BOOTS}<nav>New menu</nav>")
    assert build([*reversed(urls), urls[0]], connections=1).id == first.id
    site.routes["/b"] = "<p>Stoves</p>"
    assert build(urls).id != first.id


def test_the_same_words_at_two_addresses_are_one_page(serve, crawl):
    site = serve({"/p": BOOTS, "/p?house_tag=7": BOOTS, "/p?id=2": "<p>Tents</p>"})
    rows = crawl(*(site.url + path for path in site.routes))
    assert [row.page.removeprefix(site.url) for row in rows] == ["/p", "/p", "/p?id=2"]


@pytest.mark.parametrize(
    ("validator", "value", "condition"),
    [
        ("ETag", 'W/"1"', "If-None-Match"),
        ("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT", "If-Modified-Since"),
    ],
)
def test_later_crawls_are_conditional_even_after_an_outage(serve, crawl, validator, value, condition):
    downloads = []

    def page(request):
        if request.headers[condition] == value:
            return 304, {}, ""
        downloads.append(request.path)
        return 200, {validator: value}, BOOTS

    site = serve({"/old": (302, {"Location": "/p"}, ""), "/p": page})
    first = crawl(f"{site.url}/old")
    assert crawl(f"{site.url}/old") == first
    site.routes["/robots.txt"] = (500, {}, "")
    assert crawl(f"{site.url}/old")[0].status == "robots_unavailable"
    del site.routes["/robots.txt"]
    assert crawl(f"{site.url}/old") == first
    assert (downloads, first[0].status) == (["/p"], "ok")


@pytest.mark.parametrize(
    ("reply", "status"),
    [((503, {}, ""), "http_503"), ((404, {}, ""), "http_404"), ("<h1>Page not found</h1>", "soft_404")],
)
def test_a_page_that_goes_down_keeps_its_last_good_text(serve, crawl, reply, status):
    site = serve({"/p": BOOTS})
    [good] = crawl(f"{site.url}/p")
    site.routes["/p"] = reply
    for _ in range(2):
        assert crawl(f"{site.url}/p") == [good._replace(status=status)]


def test_text_is_forgotten_when_robots_forbids_the_page(serve, crawl):
    site = serve({"/p": BOOTS})
    crawl(f"{site.url}/p")
    site.routes["/robots.txt"] = "User-agent: *\nDisallow: /"
    [row] = crawl(f"{site.url}/p")
    assert (row.status, row.text) == ("robots_disallowed", "")


@pytest.fixture
def pages(tmp_path):
    (folder := tmp_path / "input" / "pages").mkdir(parents=True)
    (folder / "My boots.html").write_text(BOOTS)
    return folder


def test_saved_pages_as_people_name_them(pages, crawl, wire):
    (pages / "packed.html.gz").write_bytes(gzip.compress(BOOTS.encode()))
    (pages.parent / "shop.example").mkdir()
    (pages.parent / "shop.example" / "p.htm").write_text(BOOTS, encoding="utf-16")
    rows = crawl(
        "pages/My boots.html",
        " .\\Pages\\MY BOOTS.HTML ",
        "pages/My%20boots.html?utm_source=x#top",
        "input/pages/My boots.html",
        "pages/packed.html.gz",
        "shop.example/p.htm",
    )
    assert {(row.status, row.text, row.page) for row in rows} == {
        ("ok", "Waterproof hiking boots", rows[0].page)
    }
    assert wire.looked_up == []


def test_saved_paths_cannot_leave_the_input_or_read_its_tables(pages, crawl, tmp_path):
    (secret := tmp_path / "secret.html").write_text("<p>secret</p>")
    (pages / "link.html").symlink_to(secret)
    (pages / "up").symlink_to(tmp_path)
    (pages.parent / "users.csv").write_text("user_id,email\n1,secret@example.com")
    outside = [
        "../secret.html",
        "pages\\..\\..\\secret.html",
        "%2e%2e/secret.html",
        str(secret),
        secret.as_uri(),
    ]
    rows = crawl(*outside, "C:\\secret.html", "pages/link.html", "pages/up/secret.html", "users.csv")
    assert [row.status for row in rows] == ["outside_input"] * 8 + ["not_html"]
    assert {row.text for row in rows} == {""}


def test_bad_saved_pages_and_bad_urls_get_a_status(pages, crawl, wire):
    (pages / "cut.html.gz").write_bytes(gzip.compress(BOOTS.encode())[:20])
    (pages / "bomb.html.gz").write_bytes(gzip.compress(b" " * 3_000_000))
    expected = {
        "pages/cut.html.gz": "unreadable_file",
        "pages/bomb.html.gz": "too_large",
        "pages/absent.html": "missing_file",
        "absent.html": "missing_file",
        "pages/a\0.html": "missing_file",
        "a" * 300 + ".html": "missing_file",
        "TBD": "invalid_url",
        " ": "invalid_url",
        "mailto:a@shop.example": "invalid_url",
        "http://[": "invalid_url",
        "https://shop.example/" + "a" * 20_000: "invalid_url",
        "%%DEST_URL%%": "unfilled_macro",
        "{lpurl}?utm_source=x": "unfilled_macro",
    }
    assert [row.status for row in crawl(*expected, max_page_mb=1)] == list(expected.values())
    assert wire.looked_up == []
