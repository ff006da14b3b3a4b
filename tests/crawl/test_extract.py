import json

import pytest

from conv_assets.crawl.extract import read_html

STORY = "Our boots are stitched by hand from waxed leather and keep your feet dry on any trail."
FURNITURE = """
<header><a href="/">Acme</a> Free returns</header><nav><a href="/men">Men</a> Browse</nav>
<div id="onetrust-banner-sdk"><p>Your choices matter to us and our 812 partners.</p></div>
<div class="cookieNotice">Evästeet auttavat meitä.</div><div>We use cookies to improve this site.</div>
<ul><li><a href="/a">Stores</a></li><li><a href="/b">Careers</a></li></ul>
<div class="newsletter-signup">Get our emails</div><p style="display: none">Item added</p>
<script>var a = "code"</script><style>p {}</style><!-- note --><footer>All rights reserved</footer>
"""


def read(markup):
    return read_html(markup.encode())


def ld(data):
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'


@pytest.mark.parametrize(
    "frame", ["{}", "<main>{}</main>", '<div class="has-sidebar">{}</div>', "<form>{}</form>", "<nav>{}"]
)
def test_furniture_is_dropped_whatever_wraps_the_content(frame):
    content = f"<h1>Trail <b>b</b>oots</h1><p>{STORY}</p><p>{STORY}</p><span>Weight</span><span>450 g</span>"
    page = read(
        f"<title> Boots &amp; more </title><body class='cookie-consent'>{FURNITURE}{frame.format(content)}"
    )
    assert (page.status, page.title) == ("ok", "Boots & more")
    assert page.text == f"Trail boots\n{STORY}\nWeight 450 g"


@pytest.mark.parametrize("name", ["menu-item", "cookie-card", "filter"])
def test_a_shop_may_sell_what_furniture_is_named_after(name):
    items = [f"Chocolate cookies with sea salt, box of {n}" for n in range(6)]
    page = read("<h1>Bakery</h1>" + "".join(f'<div class="{name}">{item}</div>' for item in items))
    assert page.text.splitlines() == ["Bakery", *items]


def test_description_and_product_data_are_added_once():
    product = {
        "@type": ["Product"],
        "name": "Ridge GTX",
        "brand": {"name": "Acme"},
        "description": "<p>Light &amp; warm \ud83d</p>",
        "isRelatedTo": {"@type": "Product", "name": "Socks"},
    }
    data = ld({"@graph": [{"@type": "Organization", "name": "Holding"}, product]})
    broken = '<script type="application/ld+json">{oops</script>'
    page = read(f'<meta name="Description" content="Boots for hills">{broken}{data}<h1>Ridge GTX</h1>')
    assert sorted(page.text.splitlines()) == ["Acme", "Boots for hills", "Light & warm", "Ridge GTX"]
    assert page.title == "Ridge GTX"


def test_product_microdata():
    markup = "<div itemscope itemtype=https://schema.org/Product><meta itemprop=brand content=Acme>Boots"
    assert sorted(read(markup).text.splitlines()) == ["Acme", "Boots"]


@pytest.mark.parametrize(
    ("markup", "status"),
    [
        (f"<title>404 | Acme</title><p>{STORY}</p>", "soft_404"),
        (f"<title>Acme</title><h1>Sorry, we can't find that page</h1>{FURNITURE}", "soft_404"),
        ("<title>Acme</title><p>The page you are looking for does not exist.</p>", "soft_404"),
        ("<h1>Oops!</h1><p>Sorry, the page you requested could not be found.</p>", "soft_404"),
        ("<title>Seite nicht gefunden</title><p>Zur Startseite</p>", "soft_404"),
        ("<h1>ページが見つかりません</h1>", "soft_404"),
        (f"<title>Peugeot 404 parts</title><p>{STORY}</p>", "ok"),
        (f"<title>Fix page not found errors</title><p>{STORY * 40}</p>", "ok"),
        ("<h1>Boots</h1><p>This product is not available in stores.</p>", "ok"),
        (
            '<meta name=description content="Shop"><div id="root"></div><script src="a.js"></script>',
            "needs_javascript",
        ),
        ("<noscript>You need to enable JavaScript to run this app.</noscript>", "needs_javascript"),
        ("<h1>Acme</h1><p>Please enable JavaScript to continue.</p>", "needs_javascript"),
        (f"{FURNITURE}<div id=app>Loading…</div>", "needs_javascript"),
        (f"<p>Please enable JavaScript for the map.</p><p>{STORY}</p>", "ok"),
        (f"<div id=root></div>{ld({'@type': 'Product', 'name': 'Boots'})}", "ok"),
        ("<title>Just a moment...</title><p>This takes a few seconds.</p>", "bot_check"),
        ("<h1>shop.example</h1><p>This domain is for sale!</p>", "parked_domain"),
        (f"<title>No body tag</title><main><p>{STORY}</p></main>", "ok"),
        ("", "empty"),
        ("<title>Acme</title><img src=a.png>", "empty"),
        ("%PDF-1.7", "not_html"),
        pytest.param("<div>" * 1200 + STORY, "ok", id="deep"),
        pytest.param("<div>" * 5000 + STORY, "too_large", id="too deep"),
        pytest.param("<i>" * 300_000, "too_large", id="many tags"),
    ],
)
def test_statuses(markup, status):
    page = read(markup)
    assert page.status == status
    assert bool(page.text) == (status == "ok")


@pytest.mark.parametrize(
    ("text", "encoding", "header", "declaration"),
    [
        ("Grüße 靴", "utf-8", "text/html", ""),
        ("Ботинки", "cp1251", "text/html; charset=windows-1251", '<meta charset="utf-8">'),
        ("登山靴", "shift_jis", "text/html", '<meta charset="Shift_JIS">'),
        ("Café €", "cp1252", "text/html; charset=iso-8859-1", ""),
        ("Grüße", "utf-8-sig", "text/html; charset=iso-8859-1", ""),
        ("Grüße", "latin-1", None, '<?xml version="1.0" encoding="iso-8859-1"?>'),
    ],
)
def test_encodings(text, encoding, header, declaration):
    assert read_html(f"{declaration}<p>{text}</p>".encode(encoding), header).text == text
