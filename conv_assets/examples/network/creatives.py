"""The simulated campaigns' descriptions: their table, creatives and saved landing pages."""

from pathlib import Path

import numpy as np
import pandas as pd

from conv_assets.examples.network.ads import BRAND_CREATIVE
from conv_assets.examples.network.campaigns import SimulatedCampaign
from conv_assets.examples.network.parameters import Network
from conv_assets.examples.network.words import TOPIC_WORDS, TOPICS, TOPICS_PER_VERTICAL, VERTICALS, zipf

_SENTENCES = [
    "Compare {} and {} offers, and find the {} that suits you.",
    "Our guide to {} covers {}, {} and more.",
    "Customers choose us for {}, and come back for {} and {}.",
    "Looking for {} or {}? Ask our team about {} today.",
    "Save this month on {}, with advice on {} and {} included.",
]
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<title>{title}</title>
<meta name="description" content="{summary}">
<style>body {{ font-family: sans-serif; max-width: 50em; margin: auto }}</style>
<script>window.dataLayer = [{{page: "landing"}}];</script>
</head>
<body>
<div id="cookie-banner" class="cookie-consent" role="dialog">
We use cookies to improve your experience. <button>Accept all</button> <button>Manage preferences</button>
</div>
<header><nav>
<a href="#">Home</a> <a href="#">About us</a> <a href="#">Contact</a> <a href="#">Sign in</a>
</nav></header>
<main>
<h1>{title}</h1>
{body}
<a class="button" href="#">Get started</a>
</main>
<footer>A simulated advertiser. <a href="#">Privacy policy</a> <a href="#">Terms of use</a></footer>
</body>
</html>
"""


def creative_id(campaign: SimulatedCampaign, creative: int) -> str:
    """Return the id of a campaign's creative, from its number or `BRAND_CREATIVE`."""
    return f"{campaign.advertiser}-brand" if creative == BRAND_CREATIVE else f"{campaign.id}-ad{creative + 1}"


def write_descriptions(network: Network, campaigns: list[SimulatedCampaign], folder: Path) -> None:
    """Write `campaigns.csv`, `creatives.csv` and the landing pages under `pages/` into the input folder."""
    pages: dict[str, str] = {}
    creatives: list[tuple[str, str, str, str | None]] = []
    for campaign in campaigns:
        random = network.random("creatives", campaign.position)
        brand = campaign.advertiser.title()
        home = f"pages/{campaign.advertiser}.html"
        siblings = [campaign.vertical * TOPICS_PER_VERTICAL + offset for offset in range(TOPICS_PER_VERTICAL)]
        pages.setdefault(home, _page(random, f"{brand} {VERTICALS[campaign.vertical]}", siblings))
        creatives.append((campaign.id, creative_id(campaign, BRAND_CREATIVE), home, f"Discover {brand}"))
        for creative in range(campaign.creatives):
            url = f"pages/{campaign.id}-{creative // 2 + 1}.html"
            topics = [campaign.topic] * 5 + random.choice(siblings, 2).tolist()
            pages.setdefault(url, _page(random, _name(campaign), topics))
            # Every other creative is an image, without text.
            text = None if creative % 2 else _sentence(random, campaign.topic)
            creatives.append((campaign.id, creative_id(campaign, creative), url, text))
    # One landing page is dead.
    del pages[f"pages/{campaigns[0].id}-2.html"]

    (folder / "pages").mkdir()
    for url, html in pages.items():
        (folder / url).write_text(html, encoding="utf-8")
    table = pd.DataFrame(creatives, columns=["campaign_id", "creative_id", "landing_url", "text"])
    table.to_csv(folder / "creatives.csv", index=False)
    described = [
        (campaign.id, _name(campaign), campaign.advertiser, campaign.pricing, campaign.bid)
        for campaign in campaigns
    ]
    table = pd.DataFrame(described, columns=["campaign_id", "name", "advertiser_id", "pricing", "bid"])
    table.to_csv(folder / "campaigns.csv", index=False)


def _name(campaign: SimulatedCampaign) -> str:
    return f"{campaign.advertiser.title()} {TOPICS[campaign.topic]}"


def _sentence(random: np.random.Generator, topic: int) -> str:
    words = TOPIC_WORDS[topic]
    ranks = list(dict.fromkeys([*zipf(random, len(words), 6), 0, 1, 2]))
    return _SENTENCES[random.integers(len(_SENTENCES))].format(*(words[rank] for rank in ranks))


def _page(random: np.random.Generator, title: str, topics: list[int]) -> str:
    body = "\n".join(f"<p>{_sentence(random, topic)} {_sentence(random, topic)}</p>" for topic in topics)
    return _PAGE.format(title=title, summary=_sentence(random, topics[0]), body=body)
