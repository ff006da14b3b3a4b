"""What a campaign manager reads in a browser: no sentence may contradict another, or tell what is not so."""

from dataclasses import replace
from datetime import date

import pandas as pd
import pytest

from conv_assets.report.backtest import render_backtest
from conv_assets.report.outcomes import Added, Outcomes
from conv_assets.report.page import render_page
from conv_assets.report.reasons import Reasons
from conv_assets.report.results import titles
from conv_assets.roster import Campaign
from tests.evaluation.made import curve
from tests.report.made import costs, result, together, weeks

PHONE = {"width": 360, "height": 640}
NO_BETTER_THAN_A_RULE = {"baseline": 0.75}


@pytest.fixture
def report(show):
    def open_report(*results, waiting=(), **options):
        names = titles([*(made.campaign for made in results), *waiting])
        html = render_page(
            together(results), titles=names, waiting=waiting, last_day=date(2025, 3, 2), **options
        )
        return show(html)

    return open_report


def test_no_reason_to_spend_less_is_said_only_under_spend(report):
    page = report(
        result(number=0, **NO_BETTER_THAN_A_RULE),
        result(number=1, converters=20, **NO_BETTER_THAN_A_RULE),
        result(0.2, costs(0), number=2, **NO_BETTER_THAN_A_RULE),
        result(0.9, number=3, **NO_BETTER_THAN_A_RULE),
    )
    said = {
        page.inner_text(f"[data-id=n{number}] .status"): page.inner_text(f"#c-n{number} .caveat")
        for number in range(4)
    }
    assert len(said) == 4
    assert [status for status, text in said.items() if "no reason to spend less" in text] == ["Spend"]


def test_the_model_is_ticked_as_better_only_beside_a_rule_with_a_lower_lift(report):
    rules = [curve({0.05: top, 0.2: 1})["curve"] for top in (3, 8)]
    page = report(*(result(0.05, number=number, rule_curve=rule) for number, rule in enumerate(rules)))
    ticked = [page.locator(f"#c-n{number} .checks li:not([class])").all_inner_texts() for number in (0, 1)]
    assert ["simple rule" in " ".join(texts) for texts in ticked] == [True, False]
    assert "At this audience's size, the model is no better" in page.inner_text("#c-n1 .caveat")


def test_the_overview_the_advice_and_the_table_of_sizes_show_one_lift(report):
    page = report(result(0.05, **curve({0.05: 0, 0.2: 4}, 12, 4000)), result(number=1), result(number=2))
    lift = page.inner_text("[data-id=n0] [data-label=Lift] b")
    assert lift != "0.0×" and f"{lift} (" in page.inner_text("#c-n0 .advice")
    assert page.inner_text("#c-n0 .now td:nth-child(2)").startswith(lift)
    assert f"should convert {lift} as often as the average user" in page.inner_text("#c-n0")


@pytest.mark.parametrize("measured", [{}, {"converters": 20}, curve({0.5: 1})])
def test_the_most_profitable_size_is_shown_whatever_the_status(report, measured):
    page = report(result(0.02, costs(3000, profit=1258.0) | {"expected_profit": 180.0}, **measured))
    assert "1,258 within 28 days against 180 now" in page.inner_text(".advice")
    assert "most profitable size is 3,000 users, with a profit of about 1,258" in page.inner_text(".profit")


def test_every_forecast_has_its_interval(report):
    made = result(0.2, {"expected_revenue": 600.0}, forecast_error=0.2)
    low, high = made.evidence.interval(60)
    page = report(made)
    assert f"{low}\N{EN DASH}{high}" in page.inner_text("[data-label='Conversions to expect']")
    assert f"Four times in five, it will be {low} to {high}" in page.inner_text("#c-n0")
    assert f"revenue of about 600 ({10 * low} to {10 * high})" in page.inner_text("#c-n0")


def test_promises_are_judged_in_words_and_one_that_was_never_shown_is_not_broken(report):
    page = report(
        result(name="Kept", outcome=weeks(40, 90, 35, 9)),
        result(name="Broken", number=1, outcome=weeks(40, 40, 3, 0)),
        result(name="Unshown", number=2, converters=0, outcome=weeks(0, 0, 0, 0, shown=False)),
    )
    kept, broken, unshown = (page.inner_text(f"#c-n{number} .verdict") for number in range(3))
    assert kept.startswith("Yes, within the range. Its audience of 20 January 2025 delivered 35 converters")
    assert kept.endswith("2 came within the range, 1 above it.")
    assert broken.startswith("No, it fell short.") and "far fewer" in page.inner_text("#c-n1")
    assert unshown.startswith("There is nothing to judge")
    assert "fewer" not in page.inner_text("#c-n2") and "were due" not in page.inner_text("#c-n2")
    top = page.inner_text("#promises")
    assert "No, the total fell short. The audiences delivered 38 converters, where 80 were due." in top
    assert page.locator("#promises a").all_inner_texts() == ["Broken"]


def test_the_first_screen_of_a_phone_names_the_campaigns_that_are_not_ready(report):
    ready = [result(name=f"Ready {number}", number=number, converters=900) for number in range(12)]
    page = report(
        *ready,
        result(name="Leaky kettles of the spring sale", number=12, auc=0.99),
        *(
            result(name=f"Thin product number {number}", number=number, converters=20)
            for number in range(13, 19)
        ),
        waiting=[Campaign("new", "new", "Launch", True, {})],
        label="This data is simulated.",
    )
    page.set_viewport_size(PHONE)
    links = page.locator("#not-ready a")
    assert links.all_inner_texts()[:3] == [
        "Leaky kettles of the spring sale",
        "Launch",
        "Thin product number 13",
    ]
    assert links.count() == 8 and "Ready" not in page.inner_text("#not-ready")
    box = page.locator("#not-ready").bounding_box()
    assert box["y"] + box["height"] <= PHONE["height"] and box["x"] + box["width"] <= PHONE["width"]
    links.first.click()
    assert page.evaluate("document.activeElement.id") == "c-n12"


def test_a_printout_for_one_advertiser_names_no_rival(report):
    labels = [
        'searched for "zenith boots"',
        "visited summit.example",
        "saw ad z-77",
        'searched for "acme tents"',
    ]
    signal = {"label": "converted on campaign Alpine", "converters": 0.5, "others": 0.01, "odds_ratio": 50}
    own = replace(
        result(telling={"suspects": 0, "features": [], "signals": [signal]}),
        reasons=Reasons(
            members_compared=100,
            traits=[{"label": label, "members": 0.5, "others": 0.1} for label in labels],
            lenders=[{"campaign_id": "n1", "name": "Alpine", "words": "summit, the, 72"}],
        ),
    )
    rival = result(name="Alpine", number=1, advertiser="zenith", converters=20, outcome=weeks(40, 40, 3, 0))
    page = report(own, replace(rival, reasons=Reasons(brands=["summit", "z-77"])))
    names = ["zenith", "summit", "z-77", "Alpine"]
    assert all(name in page.inner_text("#c-n0") for name in names) and "(summit)" in page.inner_text("#c-n0")
    page.select_option("#advertiser", "acme")
    page.emulate_media(media="print")
    printed = page.inner_text("body")
    assert [name for name in names if name in printed] == [] and labels[-1] in printed


def test_while_it_is_too_early_no_figure_is_most_likely_and_a_new_holdout_says_how_long_it_needs(report):
    revenue = {"added_revenue": 900.0, "added_revenue_low": -50.0, "added_revenue_high": 2000.0}
    early = Added(verdict="too_early", summary="It is too early to tell.", **revenue)
    planned = Added(verdict="too_early", summary="An answer takes about 9 weeks.", control_users=300)
    page = report(result(outcome={"added": early}), outcomes=Outcomes(planned))
    assert "between −50 and 2,000." in page.inner_text("#c-n0")
    assert "most likely 9" not in page.inner_text("#c-n0") and "900" not in page.inner_text("#c-n0")
    assert "about 9 weeks" in page.inner_text("#together")


def test_the_backtest_concludes_on_its_first_screen_and_counts_a_campaign_that_delivered_nothing(show):
    columns = [
        "campaign_id",
        "model",
        "served",
        "reported_lift",
        "lift",
        "predicted_converters",
        "converters",
    ]
    rows = pd.DataFrame(
        [
            ("boots", "merge", True, 4, 5, 30, 30),
            ("boots", "rfm", False, None, 2, None, 30),
            ("tents", "merge", True, 4, 0, 20, 10),
            ("tents", "rfm", False, None, 2, None, 10),
            ("kettles", "merge", True, 4, None, 50, 0),
        ],
        columns=columns,
    ).assign(as_of="2025-01-06", horizon_days=28, predicted_low=15, predicted_high=70)
    unmeasured = dict.fromkeys(
        ["auc", "auc_low", "auc_high", "reported_auc", "lift_low", "lift_high"], float("nan")
    )
    page = show(render_backtest(rows.assign(**unmeasured), None))
    page.set_viewport_size(PHONE)
    forecasts, lift, empty = page.locator("#conclusion p").all_inner_texts()
    assert "No, the total fell short: 40 converted, where 100 were predicted" in forecasts
    assert lift.startswith(
        "The lift held: the best 5% converted 3.8× as often as anyone, where 4.0× was reported"
    )
    assert "kettles" in empty and page.locator("#conclusion p").first.bounding_box()["y"] < 320
    assert page.locator("tbody tr").first.locator("td").all_inner_texts()[:3] == ["2025-01-06", "3", "1"]
