"""Pages whose first text is not the advertiser's: gates, and the placeholders of streamed pages."""

import pytest

from conv_assets.crawl import cache
from conv_assets.crawl.extract import read_html
from conv_assets.crawl.page import Page
from conv_assets.project.store import Folder, Store

STORY = [
    "Our boots are stitched by hand from waxed leather and keep your feet dry on any trail.",
    "A cork footbed moulds to your arch, and the sole can be replaced by any cobbler.",
    "Each pair weighs 900 grams and comes with spare laces and a tin of wax.",
]
PARAGRAPHS = [f"<p>{line}</p>" for line in STORY]
PARTNERS = (
    "<h2>We value your privacy</h2><p>We and our 812 partners store and access information on your device. "
    "Some rely on legitimate interest. You can change your choices at any time.</p>"
)
FINNISH = (
    "<p>Käytämme evästeitä sivuston toiminnan parantamiseen.</p><div><button>Hyväksy kaikki</button></div>"
)


def read(markup):
    return read_html(f"<title>Acme</title>{markup}".encode())


@pytest.mark.parametrize(
    ("markup", "status"),
    [
        (PARTNERS, "consent_wall"),
        (f"{PARTNERS}<button>Accept all</button><button>Reject all</button>", "consent_wall"),
        (
            "<h1>Your choices</h1><p>We use cookies.</p><p>Some are essential, others measure ads.</p>",
            "consent_wall",
        ),
        (
            "<h2>Ihre Privatsphäre</h2><p>Wir und unsere Partner verarbeiten Daten für Werbung.</p>",
            "consent_wall",
        ),
        (FINNISH, "consent_wall"),
        ("<p>By clicking “Accept all cookies” you agree to them.</p><div>OK</div>", "consent_wall"),
        ("<h2>Cookies</h2><p>Cookies help us to run our services.</p>", "consent_wall"),
        ("<h2>Your privacy</h2><p>With your consent, we process personal data.</p>", "consent_wall"),
        ("<h1>Enter your date of birth</h1><p>For the facts, visit drinks.example</p>", "age_gate"),
        ("<h1>Sign in</h1><p>Use your work account</p><input type=email>", "login_required"),
        ("<h1>403 Forbidden</h1><p>nginx</p>", "site_closed"),
        ("<h1>Get the app</h1><p>This page is only available in the Acme app.</p>", "interstitial"),
        ("<h1>Welcome to Acme Wines</h1><p>Are you 21 or older?</p><button>Yes</button>", "age_gate"),
        ("<p>You must be of legal drinking age to enter. Please enjoy responsibly.</p>", "age_gate"),
        ("<h1>Bist du schon 18?</h1><p>Bitte bestätige dein Alter.</p>", "age_gate"),
        ("<h1>Sign in</h1><p>Please log in to continue. New here? Create an account.</p>", "login_required"),
        ("<form><h1>Kirjaudu sisään jatkaaksesi</h1><input type=password></form>", "login_required"),
        (
            "<h1>Subscribe to continue reading</h1><p>Get unlimited access. Cancel anytime.</p>",
            "login_required",
        ),
        ("<h1>Sorry</h1><p>This content is not available in your country.</p>", "region_gate"),
        ("<h1>Choose your country</h1><p>United States</p><p>Deutschland</p><p>France</p>", "region_gate"),
        ("<h1>We'll be back soon!</h1><p>The shop is down for scheduled maintenance.</p>", "site_closed"),
        ("<h1>You are now in line</h1><p>Your estimated wait time is 5 minutes.</p>", "site_closed"),
        ("<h1>Opening soon</h1><p>Be the first to know when we launch.</p>", "site_closed"),
        ("<p>Our systems have detected unusual traffic from your network.</p>", "bot_check"),
        ("<h1>Ad blocker detected</h1><p>Ads keep us free. Add us to your allowlist.</p>", "bot_check"),
    ],
)
def test_a_gate_is_not_the_page(markup, status):
    page = read(
        f'<meta name=description content="Acme"><div class="css-1x2y3z">{markup}</div><div id=app></div>'
    )
    assert (page.status, page.text) == (status, "")


@pytest.mark.parametrize(
    "markup",
    [
        "<h1>Rioja Reserva</h1><p>A deep red, two years in oak. You must be 18 or older to buy.</p>",
        "<h1>Bakery</h1><p>Chocolate cookies with sea salt</p><footer>We use cookies.</footer>",
        "<h1>Bakery</h1><p>Our cookies are baked daily with butter and oats. Order on this website.</p>",
        "<h1>Boiler maintenance</h1><p>We service and update every make, and are back within a day.</p>",
        "<h1>Ridge boots</h1><p>Waxed leather with a cork footbed. New colours coming soon.</p>",
        "<h1>Ridge boots</h1><p>Waxed leather</p><p>£120</p><footer>Choose your country</footer>",
        "<h1>Acme Mail</h1><p>Private email for your family.</p><nav>Please sign in</nav>",
        "<h1>Acme VPN</h1><p>Private browsing on every device.</p><footer><a href=/c>Cookie policy</a></footer>",
        f"<div><h1>Boots</h1>{''.join(PARAGRAPHS)}<form><input type=password></form></div>",
    ],
)
def test_a_short_page_may_use_a_gates_words(markup):
    page = read(markup)
    assert page.status == "ok"
    assert page.text.startswith(markup.partition("<h1>")[2].partition("<")[0])


@pytest.mark.parametrize("gate", [f"{PARTNERS * 3}<button>I agree</button>", FINNISH])
def test_a_gate_over_the_page_leaves_the_pages_own_words(gate):
    assert read(f'<div class="sc-a1">{gate}</div><div class="sc-b2">{PARAGRAPHS[0]}</div>').text == STORY[0]
    product = '<script type="application/ld+json">{"@type": "Product", "name": "Ridge GTX"}</script>'
    assert read(f"{product}<div>{gate}</div>").text == "Ridge GTX"


def test_a_gate_that_an_earlier_release_kept_as_good_text_is_forgotten(tmp_path, monkeypatch):
    store, real = Store(Folder.at(str(tmp_path))), Page("ok", text="\n".join(STORY))
    with monkeypatch.context() as patch:
        patch.setattr(cache, "code_version", lambda _: "earlier")
        cache.write_cache(store, {}, {"gate": Page("ok", text="Are you over 18?"), "real": real})
    assert cache.read_cache(store) == ({}, {"real": real})


def waiting(spot, shown="<p>Fetching the very best boots for you</p>"):
    return f'<!--$?--><template id="{spot}"></template>{shown}<!--/$-->'


@pytest.mark.parametrize(
    "markup",
    [
        pytest.param(
            f"<main>{waiting('B:0')}{waiting('B:1')}{waiting('B:a')}</main>"
            "<div hidden id=S:a>{2}</div><div hidden id=S:0>{0}</div><div hidden id=S:1>{1}</div>",
            id="React, out of order",
        ),
        pytest.param(
            f"<main>{waiting('B:0', waiting('B:9') + 'Skeleton')}</main>"
            '<div hidden id=S:3>{0}<template id="P:4"></template>{2}</div><div hidden id=S:4>{1}</div>'
            '<script>$RS("S:4","P:4");$RC("B:0","S:3")</script>',
            id="React, nested",
        ),
        pytest.param(
            "<main>Loading...</main>"
            "<div hidden id=S:1>{0}</div><div hidden id=S:2>{1}</div><div hidden id=S:3>{2}</div>",
            id="React, without markers",
        ),
        pytest.param(
            "<main><template id=pl-0></template>Soon<!--pl-0-->{2}</main><template id=0>{0}{1}</template>",
            id="Solid",
        ),
        pytest.param(
            "<x-boots><template shadowrootmode=open>{0}{1}</template></x-boots>{2}", id="shadow root"
        ),
        pytest.param(
            "<main>Wird geladen…</main><div hidden>{0}</div><div hidden>{1}</div><div hidden>{2}</div>",
            id="unknown framework",
        ),
    ],
)
def test_a_streamed_page_is_put_together(markup):
    page = read(markup.format(*PARAGRAPHS) + "<template><p>Never shown</p></template>")
    assert (page.status, page.text.splitlines()) == ("ok", STORY)


def test_a_stream_that_never_arrives_or_goes_round_in_a_circle():
    assert read(f"<main>{waiting('B:0', 'Loading your products...')}</main>").status == "needs_javascript"
    assert read(f"<div hidden id=S:0>{waiting('B:0', PARAGRAPHS[0])}</div>").text == STORY[0]
