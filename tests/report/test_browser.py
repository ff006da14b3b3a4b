import re

import pytest

from conv_assets.project import Project
from conv_assets.report.page import OPEN_SECTIONS
from tests.report.hostile import FORMULA, MARKUP

IDS = ["camping-01", "insurance-02", "camping-03", "cards-04", "flights-05"]


@pytest.fixture(scope="module")
def html(leaky_folder):
    return Project.open(leaky_folder).store.get("report").folder.read_bytes("output/report.html").decode()


@pytest.fixture
def page(html, show):
    return show(html)


def column(page, number):
    return page.locator(f"#campaigns tbody tr:not([hidden]) td:nth-child({number})").all_inner_texts()


def sections(page):
    return page.locator(".campaign:visible").evaluate_all("all => all.map(each => each.id)")


def test_hostile_text_stays_text_and_campaigns_of_one_name_are_told_apart(page):
    named = sorted([FORMULA, *(f"{MARKUP} ({each})" for each in IDS)])
    assert sorted(column(page, 1)) == sorted(page.locator(".campaign h2").all_inner_texts()) == named
    assert f"{MARKUP} (cards-04)" in page.inner_text("#worth") and page.inner_text("header .banner") == MARKUP
    assert '"<img>" event' in page.inner_text("#c-camping-01")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.locator("#c-insurance-02 svg").count() == 4
    assert "audiences/insurance-02/audience.csv" in page.inner_text("#c-insurance-02")


def test_on_a_phone_every_figure_of_the_overview_is_on_the_screen_and_labels_stay_in_their_charts(page):
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    cut_off = (
        "all => all.filter((each) => each.getBoundingClientRect().right > 360).map((each) => each.innerText)"
    )
    assert page.locator("td:visible").evaluate_all(cut_off) == []
    assert "×" in page.inner_text("#campaigns [data-id=insurance-02] [data-label=Lift]")
    page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
    spilled = page.evaluate(
        """[...document.querySelectorAll("svg text")].filter((label) => {
            const [a, b] = [label, label.ownerSVGElement].map((each) => each.getBoundingClientRect());
            return a.left < b.left || a.right > b.right || a.top < b.top || a.bottom > b.bottom;
        }).map((label) => label.textContent)"""
    )
    assert spilled == []


def test_the_overview_sorts_with_empty_cells_last_and_filters(page):
    for descending in (True, False):
        page.get_by_role("button", name="AUC").click()
        cells = column(page, 7)
        aucs = [float(cell.split()[0]) for cell in cells[:3]]
        assert aucs == sorted(aucs, reverse=descending) and cells[3:] == ["", "", ""]
    page.get_by_role("button", name="Status").click()
    assert column(page, 2) == ["Spend", "Cut back", "Trial only", *["Do not spend"] * 3]
    page.fill("#search", "ING-0")
    assert page.inner_text("#shown") == "2 of 6 shown"
    page.fill("#search", "")
    page.select_option("#verdict", "Cut back")
    assert (column(page, 2), sections(page)) == (["Cut back"], ["c-cards-04"])


def test_print_is_legible_and_for_one_advertiser_tells_of_no_other(page):
    page.locator("details").evaluate_all("all => all.forEach((each) => (each.open = true))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less the margins
    points = page.evaluate(
        """[...document.querySelectorAll("body *")]
            .filter((each) => each.checkVisibility() && each.firstChild?.data?.trim())
            .map((each) => {
                const scale = each.getScreenCTM?.() ?? { a: each.currentCSSZoom, b: 0 };
                return parseFloat(getComputedStyle(each).fontSize) * 0.75 * Math.hypot(scale.a, scale.b);
            })"""
    )
    assert min(points) >= 8 and page.evaluate("document.documentElement.scrollWidth") <= 718
    assert all(each in page.inner_text("#response") for each in IDS[:4])
    page.emulate_media(media="screen")
    page.select_option("#advertiser", page.get_attribute("[data-id=cards-04]", "data-advertiser"))
    page.emulate_media(media="print")
    printed = page.inner_text("body")
    assert [each for each in IDS if each in printed] == ["insurance-02", "cards-04"]
    assert "cards-04" in page.inner_text("#response") and "All, from" not in page.inner_text("#response")


def test_after_back_the_filter_and_the_rows_agree(many, show, tmp_path):
    page = show(many)

    def state():
        return (
            page.input_value("#search"),
            page.inner_text("#shown"),
            len(column(page, 1)),
            len(sections(page)),
        )

    page.fill("#search", "tents 5")
    page.wait_for_selector("#c-n52")
    assert state() == ("tents 5", "8 of 53 shown", 8, 8)
    page.click("[data-id=n52] a")
    page.fill("#search", "n52")
    (tmp_path / "other.html").write_text("<!doctype html><title>Other</title>")
    page.goto((tmp_path / "other.html").as_uri())
    for expected in (("n52", "1 of 53 shown", 1, 1), ("tents 5", "8 of 53 shown", 8, 8)):
        page.evaluate("setTimeout(() => history.back())")
        page.locator("#shown", has_text=expected[1]).wait_for()
        page.wait_for_selector("#c-n52")
        assert state() == expected


def test_packed_sections_open_on_demand_with_the_focus(many, show):
    assert many.count('<section class="campaign"') == OPEN_SECTIONS
    page = show(many, "#c-n51")
    assert page.inner_text("#c-n51 h2") == "Tents 51"
    page.press("[data-id=n52] a", "Enter")
    page.wait_for_selector("#c-n52")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('section').id") == "c-n52"
    assert len(sections(page)) == OPEN_SECTIONS + 2
    page.select_option("#advertiser", "zenith")
    page.wait_for_selector("#c-n50")
    assert sorted(sections(page)) == ["c-n50", "c-n51", "c-n52"]


def test_the_run_that_first_holds_users_back_says_how_long_an_answer_takes(page):
    for place in ("#together", "#c-insurance-02"):
        text = page.inner_text(place)
        assert re.search(r"\d+ weeks?|two years", text) and "most likely" not in text
