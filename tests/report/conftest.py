import shutil
from dataclasses import replace
from datetime import date

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from conv_assets.examples import SIZES, write_network
from conv_assets.project import Project
from conv_assets.report.page import OPEN_SECTIONS, render_page
from conv_assets.report.results import titles
from conv_assets.stages import build
from tests.report.hostile import FORMULA, MARKUP
from tests.report.made import result


def make_leaky(data):
    """The tiny simulation with hostile text throughout, five campaigns of one name, and each kind of trouble.

    camping-01 has a leak, camping-03 a broken tag, cards-04 nearly everyone, and `FORMULA` nobody.
    """
    write_network(replace(SIZES["tiny"], leak_campaign=0), data)
    campaigns = pd.read_csv(data / "input/campaigns.csv").assign(name=MARKUP)
    campaigns.loc[len(campaigns)] = {"campaign_id": FORMULA, "name": FORMULA}
    campaigns["audience_share"] = campaigns["campaign_id"].map({"insurance-02": 0.25, "cards-04": 0.9})
    campaigns["audience_min_probability"] = campaigns["campaign_id"].map({FORMULA: 1})
    for file in (data / "input/ad_events").iterdir():
        events = pd.read_parquet(file)
        events.query("not (campaign_id == 'camping-03' and event == 'conversion')").to_parquet(
            file, index=False
        )
    campaigns.to_csv(data / "input/campaigns.csv", index=False)
    page = f"<title>{FORMULA}</title><p>{FORMULA} tents and stoves for every trail</p>"
    (data / "input/pages/namutel.html").write_text(page)
    # The leak's visitors also do something whose name is hostile, so that a check has to name it.
    activity = pd.read_parquet(data / "input/activity")
    leaked = activity[activity["url"].str.contains("quote/saved", na=False)]
    searches = leaked.assign(kind="<img>", text="<script>alert(1)</script>", url=None)
    searches.to_parquet(data / "input/activity/searches.parquet")
    (data / "settings.toml").write_text('[audience]\ndestinations = ["google"]\ncontrol_share = 0.1\n')
    project = Project.open(data)
    build(replace(project, example=lambda: MARKUP), ["report"])


@pytest.fixture(scope="session")
def leaky_folder(made_once):
    return made_once("leaky", make_leaky)


@pytest.fixture
def leaky(leaky_folder, tmp_path):
    return replace(Project.open(shutil.copytree(leaky_folder, tmp_path / "data")), example=lambda: MARKUP)


@pytest.fixture(scope="module")
def many():
    """A page of three more campaigns than are open at first. Those three are one advertiser's."""
    results = [
        result(
            name=f"Tents {k}",
            number=k,
            advertiser="acme" if k < OPEN_SECTIONS else "zenith",
            curve={},
            lift=[],
        )
        for k in range(OPEN_SECTIONS + 3)
    ]
    return render_page(results, titles=titles(each.campaign for each in results), last_day=date(2025, 3, 2))


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"), args=quiet)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML as a file, offline. The page must ask for nothing else and raise no error or dialog."""
    context, faults, file = browser.new_context(offline=True), [], tmp_path / "report.html"

    def open_page(html, fragment=""):
        file.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.on(
            "request", lambda request: request.url.startswith(tmp_path.as_uri()) or faults.append(request.url)
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(file.as_uri() + fragment)
        return page

    yield open_page
    context.close()
    assert faults == []
