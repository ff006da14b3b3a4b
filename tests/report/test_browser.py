from dataclasses import replace
from datetime import date

import pytest

from conv_assets.project import Project
from conv_assets.report.page import OPEN_SECTIONS, render_page
from conv_assets.report.results import Result
from conv_assets.roster import read_roster
from tests.report.hostile import FORMULA, MARKUP


@pytest.fixture
def project(leaky_folder):
    return Project.open(leaky_folder)


@pytest.fixture
def page(project, show):
    return show(project.store.get("report").folder.read_bytes("output/report.html").decode())


def column(page, number):
    return page.locator(f"#campaigns tbody tr:not([hidden]) td:nth-child({number})").all_inner_texts()


def test_it_opens_offline_and_hostile_text_stays_text(page):
    assert sorted(column(page, 1)) == sorted([MARKUP] * 5 + [FORMULA])
    assert page.inner_text("header .banner") == page.inner_text("#c-camping-01 h2") == MARKUP
    assert '"<img>" event' in page.inner_text("#c-camping-01")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.locator("#c-insurance-02 svg").count() == 4
    assert "audiences/insurance-02/audience.csv" in page.inner_text("#c-insurance-02")


def test_labels_stay_inside_their_charts_and_the_page_fits_a_phone(page):
    spilled = page.evaluate(
        """[...document.querySelectorAll("svg text")].filter((label) => {
            const [a, b] = [label, label.ownerSVGElement].map((each) => each.getBoundingClientRect());
            return a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom;
        }).map((label) => label.textContent)"""
    )
    assert spilled == []
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_overview_sorts_with_empty_cells_last_and_filters(page):
    for descending in (True, False):
        page.get_by_role("button", name="AUC").click()
        cells = column(page, 7)
        aucs = [float(cell.split()[0]) for cell in cells[:4]]
        assert aucs == sorted(aucs, reverse=descending) and cells[4:] == ["", ""]
    page.fill("#search", "CAMPING")
    assert page.inner_text("#shown") == "2 of 6 shown"
    page.select_option("#verdict", "Possible leak")
    assert column(page, 2) == ["Possible leak"]
    assert page.locator(".campaign:visible").evaluate_all("all => all.map(each => each.id)") == [
        "c-camping-01"
    ]


def test_many_campaigns_make_a_small_page_whose_sections_open_on_demand(project, show):
    campaign = read_roster(project).campaigns["insurance-02"]
    metas = [project.store.get(f"{name}/{campaign.key}").meta for name in ("evidence", "audience", "reasons")]
    results = [Result(replace(campaign, id=f"n{k}", key=f"n{k}"), *metas, False) for k in range(150)]
    html = render_page(results, waiting=[], label=None, last_day=date(2025, 3, 2), pages={}, response="")
    assert html.count("<svg") == 4 * OPEN_SECTIONS
    page = show(html, "#c-n70")
    assert page.inner_text("#c-n70 h2") == MARKUP
    page.fill("#search", "n149")
    page.click("#campaigns tr:not([hidden]) a")
    assert page.inner_text("#c-n149 h2") == MARKUP and page.locator("#c-n149 svg").count() == 4
    assert page.locator(".campaign").count() == OPEN_SECTIONS + 2
