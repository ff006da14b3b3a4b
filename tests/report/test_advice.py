from dataclasses import replace
from datetime import date

import pytest
from markupsafe import Markup

from conv_assets.evaluation.checks import CHECKS, Spend
from conv_assets.evaluation.checks.check import Finding, check
from conv_assets.report.advice import recommend
from conv_assets.report.outcomes import Added
from conv_assets.report.page import render_page
from tests.evaluation.made import curve
from tests.report.made import costs, result, weeks


def experiment(verdict):
    return {"added": Added(verdict=verdict, summary=f"The verdict is {verdict}.")}


@pytest.mark.parametrize(
    ("given", "status", "said", "setting"),
    [
        (result(0.2), "Spend", "convert 2.7× (", None),
        (result(0.05), "Spend", "widen it to the best 20% (2,000 users)", "audience_share = 0.2"),
        (result(0.5), "Cut back", "cut back from 5,000 users to the best 20%", "audience_share = 0.2"),
        (result(1), "Cut back", "to the best 20%", "audience_share = 0.2"),
        (result(0.2, baseline=0.75), "Spend", "2.7×", None),
        (result(0.05, **curve({0.05: 1, 0.2: 3})), "Trial only", "first widen it", "audience_share = 0.2"),
        (result(0.05, auc=0.51, **curve({0.05: 1, 0.2: 1.5}, 60)), "Trial only", "could be chance", None),
        (result(0.5, **curve({0.5: 1})), "Trial only", "could be chance", None),
        (result(tested_on="user_folds"), "Spend", "may flatter", None),
        (
            result(tested_on="user_folds", later_converters=2, tracking={"last_conversion": 20_140}),
            "Trial only",
            "converted lately (2)",
            None,
        ),
        (result(0.05, **curve({0.01: 20, 0.05: 0.1}, 15)), "Trial only", "could be chance", None),
        (
            result(later_converters=20, horizon_days=28, tracking={"last_conversion": 20_130}),
            "Trial only",
            "Nobody has converted since 11 February 2025",
            None,
        ),
        (
            result(later_converters=20, horizon_days=28, tracking={"last_conversion": 20_140}),
            "Spend",
            "2.7×",
            None,
        ),
        (result(converters=29), "Trial only", "too few converters (29", None),
        (result(curve={}), "Trial only", "cannot be measured yet", None),
        (result(auc=0.99), "Do not spend", "Likely leak", None),
        (result(0, {"warning": "Nobody consented."}), "Do not spend", "Nobody consented.", None),
        (
            result(0.2, costs(500)),
            "Cut back",
            "greatest expected profit, 120",
            "audience_most_profitable = true",
        ),
        (result(0.05, costs(900)), "Spend", "credited with every", "audience_most_profitable = true"),
        (result(0.05, costs(510)), "Spend", "4.9×", None),
        (result(0.2, costs(0)), "Do not spend", "no size of audience is expected to pay", None),
        (result(0.05, {"objective": "value"}), "Spend", "forecast to convert 3.0×", None),
        (result(0.05, {"objective": "uplift"}), "Trial only", "control group", None),
        (
            result(0.2, {"max_per_user": 1, "mean_score": 0.01}),
            "Trial only",
            "hardly better than any others",
            None,
        ),
        (result(0.05, {"objective": "uplift"}, outcome=experiment("adds")), "Spend", "verdict is adds", None),
        (result(outcome=experiment("too_early")), "Spend", "2.7×", None),
        (result(outcome=experiment("little_or_none")), "Trial only", "little_or_none", None),
        (result(outcome=experiment("harms")), "Do not spend", "verdict is harms", None),
        (result(outcome=weeks(3, 3, 30, 6)), "Spend", "2.7×", None),
        (result(outcome=weeks(40, 40, 9, 6)), "Trial only", "20 January 2025 delivered 9", None),
        (replace(result(), audience=None), "No results yet", "conv-assets run", None),
    ],
)
def test_the_status_and_the_sentence_agree(given, status, said, setting):
    advice = recommend(given)
    assert (advice.status, advice.suggestion and advice.suggestion.setting) == (status, setting)
    assert said in advice.sentence and (setting is None or setting in advice.text)
    html = render_page([given], titles={"n0": "Tents"}, last_day=date(2025, 3, 2))
    assert advice.sentence.replace("`", "") in Markup(html).striptags()
    for words, own in {
        "Do not spend": "Do not spend",
        "to a trial": "Trial only",
        "cut back": "Cut back",
    }.items():
        assert (words in advice.sentence) == (status == own)


@pytest.mark.parametrize(
    ("share", "lift"), [(0.03, 5), (0.07, 0.29 / 0.07), (0.25, 0.59 / 0.25), (0.333, 1.97)]
)
def test_an_audience_has_the_lift_of_its_own_size(share, lift):
    assert result(share).own_lift == pytest.approx(lift, rel=0.02)


def test_an_empty_audience_has_no_lift_and_no_conversions():
    assert (result(0).own_lift, result(0).expected_conversions) == (None, None)


def test_one_more_registered_check_limits_spending(monkeypatch):
    @check(failure_allows=Spend.TRIAL)
    def big_enough(evidence):
        """The test had 100,000 users."""
        return Finding(evidence.tested_users >= 100_000, "The test was small.")

    monkeypatch.setitem(CHECKS, big_enough.name, big_enough)
    assert recommend(result()).sentence == "Keep the spend to a trial. The test was small."
