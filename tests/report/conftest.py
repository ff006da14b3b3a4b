import shutil
from dataclasses import replace

import pandas as pd
import pytest

from conv_assets.examples import SIZES, write_network
from conv_assets.project import Project
from conv_assets.stages import build
from tests.report.hostile import FORMULA, MARKUP


@pytest.fixture(scope="session")
def leaky_folder(tmp_path_factory):
    """The tiny simulation with a leak planted in its first campaign, and with hostile text throughout."""
    data = tmp_path_factory.mktemp("leaky")
    write_network(replace(SIZES["tiny"], leak_campaign=0), data)
    campaigns = pd.read_csv(data / "input/campaigns.csv").assign(name=MARKUP)
    campaigns.loc[len(campaigns)] = {"campaign_id": FORMULA, "name": FORMULA}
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
    return data


@pytest.fixture
def leaky(leaky_folder, tmp_path):
    return replace(Project.open(shutil.copytree(leaky_folder, tmp_path / "data")), example=lambda: MARKUP)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML as a file, offline. The page must ask for nothing else and raise no error or dialog."""
    context, faults, file = browser.new_context(offline=True), [], tmp_path / "report.html"

    def open_page(html, fragment=""):
        file.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.on(
            "request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url)
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(file.as_uri() + fragment)
        return page

    yield open_page
    context.close()
    assert faults == []
