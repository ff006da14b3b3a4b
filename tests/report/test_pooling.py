from dataclasses import replace

import numpy as np
import pytest

from conv_assets.report.advice import recommend, week_with_advice
from conv_assets.report.outcomes import Added
from tests.evaluation.made import curve
from tests.report.made import costs, next_week, result, together, weeks

THIN = curve({0.05: 5, 0.2: 2}, 20, 4000)


def delivered(members, others):
    groups = {
        "audience": {"users": 500, "converters": members},
        "others": {"users": 9500, "converters": others},
    }
    unused = dict.fromkeys(["control", "versus_others", "versus_control"])
    return {"last_week": {"as_of": 20_150, "days": 7, **groups, **unused}}


def test_a_lift_of_zero_on_a_few_converters_is_drawn_to_the_other_campaigns():
    unlucky = result(0.05, **curve({0.05: 0, 0.2: 4}, 12, 4000))
    assert unlucky.evidence.curve.at(0.05).lift == 0
    pooled = together([unlucky, *(result(0.05, number=number) for number in range(1, 9))])[0]
    assert 2.5 < pooled.own_lift < 5 and unlucky.own_lift < pooled.own_lift


def test_overlapping_tests_count_each_day_once_and_older_days_less():
    made = first = result(0.05, **THIN)
    for _ in range(4):
        made = next_week(made, result(0.05, **THIN))
    # Five tests of 28 days cover 56. The latest four weeks count in full, and each week before as its last test does.
    days = 28 + 7 * sum(0.5 ** (weeks_ago / 8) for weeks_ago in range(1, 5))
    assert made.pooled.converters == pytest.approx(first.pooled.converters * days / 28)
    assert first.lift.lift_low < made.lift.lift_low and made.lift.lift_high < first.lift.lift_high


@pytest.mark.parametrize("has_views", [False, True])
def test_delivered_results_count_but_ads_that_only_members_saw_do_not_raise_the_lift(has_views):
    def lift_after(audience):
        first = result(0.05, has_views=has_views, **THIN)
        return next_week(first, result(0.05, audience, has_views=has_views, **THIN)).own_lift

    plain = lift_after({})
    assert lift_after(delivered(0, 30)) < 0.85 * plain
    assert lift_after(delivered(25, 5)) == plain if has_views else lift_after(delivered(25, 5)) > 1.3 * plain


@pytest.mark.parametrize("change", [{"auc": 0.99}, {"population": "country = DE"}, {"horizon_days": 7}])
def test_a_week_with_a_leak_or_of_another_population_is_not_pooled(change):
    made = next_week(result(0.05, **change), result(0.05, **THIN))
    assert made.own_lift == pytest.approx(result(0.05, **THIN).own_lift)


def test_advice_stands_while_the_evidence_wavers_and_falls_once_it_is_gone():
    quiet = {"tested_on": "user_folds", "tracking": {"last_conversion": 20_148}}
    made, statuses = result(0.05, **curve({0.05: 4}, 40, 4000)), []
    wavering = result(0.05, later_converters=7, **quiet, **curve({0.05: 1.5}, 40, 4000))
    by_chance = result(0.05, **curve({0.05: 1}, 400, 4000))
    for later in (wavering, wavering, by_chance, by_chance, by_chance, wavering):
        made = next_week(made, later)
        statuses.append(recommend(made).status)
    assert recommend(wavering).status == "Trial only"
    assert statuses[:2] == ["Spend", "Spend"] and statuses[-2:] == ["Trial only", "Trial only"]


def test_a_daily_refresh_adds_no_evidence_and_changes_no_advice():
    monday = next_week(result(0.05, **THIN), result(0.05, delivered(2, 5), **THIN))
    advice, day = recommend(monday), monday.audience.as_of
    bad_news = weeks(40, 40, 0, 0) | {"added": Added(verdict="little_or_none", summary="They add little.")}
    worse = result(0.05, delivered(0, 90), outcome=bad_news, **THIN)
    thursday = replace(
        monday,
        audience=worse.audience.but(as_of=day + 3, trained_as_of=day),
        outcome=worse.outcome,
        weeks=[*monday.weeks, week_with_advice(monday, advice)],
    )
    assert advice.status == "Spend" and recommend(thursday) == advice
    assert week_with_advice(thursday, advice) == thursday.weeks[-1]
    assert recommend(next_week(monday, worse)).status == "Trial only"


def test_a_list_that_is_not_the_top_has_the_lift_of_the_places_that_it_holds():
    def capped(start, end):
        quantiles = start + (end - start) * np.arange(0.025, 1, 0.05)
        return result(end - start, {"max_per_user": 1, "member_reaches": list(quantiles)})

    assert capped(0, 0.05).own_lift == pytest.approx(result(0.05).own_lift, rel=0.01)
    assert capped(0.05, 0.2).own_lift == pytest.approx(2, rel=0.03)
    assert recommend(capped(0.3, 0.4)).status == "Trial only"
    assert "(0." in recommend(capped(0.3, 0.4)).sentence


def test_members_reach_further_down_the_ranking_by_those_who_are_held_back():
    assert result(0.1, {"control": 1000}).own_lift == pytest.approx(result(0.2).own_lift)


def test_no_wider_size_is_suggested_where_the_budget_sets_it():
    for audience in ({}, costs(900)):
        assert recommend(result(0.05, audience)).suggestion
        advice = recommend(result(0.05, audience | {"budget": 100.0}))
        assert advice.suggestion is None and advice.sentence.endswith("The budget has set its size.")


def test_a_broken_promise_limits_spending_only_while_the_forecast_is_as_high():
    assert recommend(result(outcome=weeks(40, 40, 9, 6))).status == "Trial only"
    assert recommend(result(0.2, {"mean_score": 0.005}, outcome=weeks(40, 40, 9, 6))).status == "Spend"


def test_a_filtered_list_borrows_no_lift_from_unfiltered_ones():
    win_back = result(0.05, population="days_idle > 90", **curve({0.05: 2}, 20, 4000))
    results = together([result(0.05, number=1), win_back, result(0.05, number=2)])
    assert results[1].own_lift == pytest.approx(win_back.own_lift)
    assert [made.pooled.has_peers for made in results] == [True, False, True]
