import csv
import io
import re
from dataclasses import replace
from datetime import timedelta
from html import unescape

import pandas as pd
import pytest
from markupsafe import Markup

from conv_assets.cli import terminal
from conv_assets.evaluation.checks import campaign_checks
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.report.advice import recommendations
from conv_assets.report.outcomes import Added, Outcomes
from conv_assets.report.page import render_page
from conv_assets.report.reasons import Reasons
from conv_assets.response import predict
from conv_assets.roster import read_roster
from conv_assets.seeds.rules import RULES
from conv_assets.stages import graph
from conv_assets.training.evaluation_facts import EvaluationFacts
from tests.report.hostile import FORMULA, MARKUP
from tests.report.made import result


@pytest.fixture(scope="module")
def built(leaky_folder):
    """To read only."""
    return replace(Project.open(leaky_folder), example=lambda: MARKUP)


def output(project, name="report.html"):
    return graph.report(project).folder.read_bytes(f"output/{name}").decode()


def rows_of(project, name):
    return list(csv.DictReader(io.StringIO(output(project, name), newline="")))


def section(project, key):
    return Markup(
        re.search(rf'<section class="campaign" id="c-{key}".*?</section>', output(project), re.S)[0]
    ).striptags()


def members(project, key):
    return project.store.get(f"audience/{key}").folder.read_frame("rows.parquet")


def leak_checks(project):
    return {key: own[2] for key, own in campaign_checks(project, read_roster(project).active).items()}


def test_one_recommendation_is_in_the_overview_the_section_the_table_and_the_terminal(built):
    campaigns, html = read_roster(built).active, output(built)
    advised, rows = recommendations(built, campaigns), rows_of(built, "recommendations.csv")
    with terminal.console.capture() as printed:
        terminal.show_results(built, [])
    for campaign, row in zip(campaigns, rows, strict=True):
        advice = advised[campaign.key]
        assert (row["status"], row["recommendation"]) == (advice.status, advice.sentence)
        assert advice.sentence in section(built, campaign.key)
        assert re.search(rf"{re.escape(campaign.id)} +{advice.status}", printed.get())
        if advice.status in ("Do not spend", "Cut back"):
            assert f"{campaign.id}: {advice.text}" in printed.get()
        assert (
            re.search(rf'data-of="{campaign.key}">.*?class="status \w+">(.*?)<', html, re.S)[1]
            == advice.status
        )
    statuses = {row["campaign_id"].lstrip("'"): row["status"] for row in rows}
    assert statuses == dict.fromkeys(["camping-01", "camping-03", FORMULA], "Do not spend") | {
        "insurance-02": "Spend",
        "cards-04": "Cut back",
        "flights-05": "Trial only",
    }
    assert f"set {advised['cards-04'].suggestion.setting}" in section(built, "cards-04")


def test_an_audience_shows_its_own_figures_and_an_empty_one_none(built):
    rows = {row["campaign_id"]: row for row in rows_of(built, "recommendations.csv")}
    own, scores = rows["insurance-02"], members(built, "insurance-02")["score"]
    assert (int(own["users"]), float(own["expected_conversions"])) == pytest.approx(
        (len(scores), scores.sum())
    )
    text = section(built, "insurance-02")
    assert f"about {scores.sum():.0f} of them to convert within 28 days of 3 March 2025" in text
    assert f"The likeliest 25% of users should convert {float(own['lift']):.1f}× as often" in text
    assert [rows[f"'{FORMULA}"][name] for name in ("users", "lift", "expected_conversions")] == ["0", "", ""]


def test_a_campaign_that_never_converted_is_told_from_one_not_yet_launched(built):
    events = pd.read_parquet(built.data / "input/ad_events").query("campaign_id == 'camping-03'")
    assert f"shown to {events['user_id'].nunique():,} users and none converted" in section(
        built, "camping-03"
    )
    assert "tag may be broken" in section(built, "camping-03")
    assert "not been shown to anyone" in section(built, "flights-05") and " tag" not in section(
        built, "flights-05"
    )


def test_members_are_described_as_the_logs_have_them(built):
    activity = pd.read_parquet(built.data / "input/activity", columns=["user_id", "timestamp"])
    last = pd.to_datetime(activity["timestamp"], utc=True).dt.normalize().groupby(activity["user_id"]).max()
    days = (pd.Timestamp("2025-03-03", tz="UTC") - last).dt.days
    reasons, listed = Reasons.read(built.store.get("reasons/insurance-02")), members(built, "insurance-02")
    (habit,) = (each for each in reasons.habits if each.label == "Days since last active")
    assert habit.members == days[listed["user_id"]].median()
    assert reasons.traits and all(each.members > each.others for each in reasons.traits)
    table = built.store.get("reasons/insurance-02").folder.read_frame("rows.parquet").set_index("label")
    assert table.loc[habit.label].tolist() == ["habit", habit.members, habit.others]
    assert list(table.index[table["kind"] == "trait"]) == [trait.label for trait in reasons.traits]


def test_an_impression_is_worth_what_its_rates_and_the_bid_give(built):
    terms = pd.read_csv(built.data / "input/campaigns.csv").query("pricing == 'cpc' and bid > 0").iloc[0]
    events = pd.read_parquet(built.data / "input/ad_events")
    last_week = events["timestamp"] >= events["timestamp"].max().normalize() - pd.Timedelta(days=6)
    views = events[last_week & (events["event"] == "view") & (events["campaign_id"] == terms["campaign_id"])]
    row = re.search(rf'id="worth".*?<tr data-of="{terms["campaign_id"]}">(.*)', output(built), re.S)[1]
    shown = float(re.search(r'"eCPM">([\d.]+)', row)[1])
    assert shown == pytest.approx(predict(built, views)["ecpm"].mean(), rel=0.05)
    worth = pd.read_csv(
        built.store.get("report").folder.url("output/response/worth.csv"), index_col="campaign_id"
    )
    assert worth.at[terms["campaign_id"], "ecpm"] == pytest.approx(shown, abs=0.005)


def test_the_overlap_is_that_of_the_lists(built):
    lists = {each.key: set(members(built, each.key)["user_id"]) for each in read_roster(built).active}
    places, users, own = (
        sum(map(len, lists.values())),
        set().union(*lists.values()),
        lists.pop("insurance-02"),
    )
    assert f"Their {places:,} places go to {len(users):,} users" in Markup(output(built)).striptags()
    shared, most = own & set().union(*lists.values()), len(own & lists["cards-04"]) / len(own)
    assert f"{len(shared)} of its members" in section(built, "insurance-02")
    assert f"too: {most:.0%} in that of {MARKUP} (cards-04)" in section(built, "insurance-02")


def test_a_planted_leak_is_named_on_its_campaign_alone(built):
    checks = leak_checks(built)
    assert [key for key, check in checks.items() if not check.passed] == ["camping-01"]
    assert any("quote" in label or "saved" in label for label in checks["camping-01"].facts["features"])
    assert checks["camping-01"].message in unescape(output(built))


def test_features_of_too_few_users_still_trip_the_check_but_are_never_named(leaky):
    (leaky.data / "settings.toml").write_text("[audience]\nexplain_min_users = 5000\n")
    strict = Project.open(leaky.data)
    check = leak_checks(strict)["camping-01"]
    graph.reasons(strict, read_roster(strict).active)
    assert not check.passed and check.facts["features"] == []
    for word in ('"quote"', '"saved"', "in their activity", "Days since last active"):
        assert word not in unescape(output(strict)) + output(strict, "checks.csv")


def test_evaluation_csv_follows_the_interface(built):
    rows = rows_of(built, "evaluation.csv")
    assert ",".join(rows[0]) == "campaign_id,model,auc,auc_low,auc_high,positives,negatives,served,tested_on"
    assert {row["served"] for row in rows} == {"true", "false"}
    assert sum(row["served"] == "true" for row in rows) == len(read_roster(built).active)
    assert {row["auc"] for row in rows if row["campaign_id"] == "flights-05"} == {""}
    stored = EvaluationFacts.of(built.store.get("evaluation/insurance-02")).auc
    written = {row["model"]: float(row["auc"]) for row in rows if row["campaign_id"] == "insurance-02"}
    assert written.keys() >= {"local", "merge", "interaction", "global_local", "trees", "blend", *RULES}
    assert written == pytest.approx({model: stored[model] for model in written})


def test_no_cell_of_any_table_is_a_formula(built):
    names = [name for name in (graph.report(built).folder / "output").files() if name.endswith(".csv")]
    cells = {cell for name in names for row in rows_of(built, name) for cell in row.values()}
    assert len(names) == 8 and not any(cell.startswith("=") for cell in cells)
    pages = {row["url"]: row for row in rows_of(built, "landing_pages.csv")}
    assert list(pages["pages/namutel.html"]) == ["url", "status", "title", "text"]
    assert pages["pages/namutel.html"]["title"] == f"'{FORMULA}"
    assert f"'{FORMULA}" in {row["campaign_id"] for row in rows_of(built, "evaluation.csv")}


def test_the_report_names_no_user_or_contact(built):
    html, users = output(built), pd.read_parquet(built.data / "input/users.parquet")
    assert not [each for each in users[["user_id", "email"]].stack().dropna() if each in html]


def test_it_is_rebuilt_only_on_change_and_one_campaign_alone_is_described_the_same(leaky):
    first, html = graph.report(leaky), output(leaky)
    assert graph.report(leaky).folder == first.folder
    for name in ("report", "evidence/cards-04", "reasons/cards-04"):
        (leaky.store.root / name).remove()
    for build in (graph.evidence, graph.reasons):
        build(leaky, read_roster(leaky).active)
    assert output(leaky) == html


def test_campaigns_without_results_or_an_audience_are_said_to_have_none(leaky):
    (leaky.store.root / "evidence/insurance-02").remove()
    (leaky.store.root / "audience/cards-04").remove()
    (leaky.store.root / "evidence/flights-05").remove()
    assert "No results yet for 2 of these" in output(leaky) and "no audience" in section(leaky, "cards-04")
    assert "insurance-02" not in output(leaky, "evaluation.csv")
    (leaky.store.root / "evidence").remove()
    assert "No results yet for 6 of these" in output(leaky)
    assert rows_of(leaky, "evaluation.csv") == []


def test_results_of_an_earlier_run_are_kept_and_marked(leaky):
    before = output(leaky, "checks.csv")
    assert "earlier run" not in output(leaky)
    graph.campaign_roster(leaky, day_date(read_roster(leaky).as_of) - timedelta(days=3))
    graph.user_profiles(leaky)
    assert output(leaky).count("are from an earlier run") == 6
    assert output(leaky, "checks.csv") == before
    assert "could not be looked for" in leak_checks(leaky)["camping-01"].message


def test_last_weeks_result_is_told():
    groups = {"audience": {"users": 100, "converters": 6}, "others": {"users": 1900, "converters": 38}}
    last = {"as_of": 20_143, "days": 7, "versus_others": {"ratio": 3, "low": 1.04, "high": 7.2}, **groups}
    week = {"last_week": last | {"control": None, "versus_control": None}, "added": 9, "removed": 8}
    html = render_page([result(audience=week)], titles={"n0": "Tents"}, last_day=day_date(20_149))
    assert (
        "In the 7 days since the last one was made, 6 of 100 members converted, against 38 of 1,900 other users: "
        "3.0× their rate (1.0× to 7.2×). Since then 9 users were added and 8 removed."
    ) in Markup(html).striptags()


def test_added_revenue_is_told_with_its_interval_only_where_conversions_have_values():
    def sections(own, total):
        added = [
            Added(verdict="too_early", summary="It is too early.", **own),
            Added(verdict="adds", summary="They add.", **total),
        ]
        html = render_page(
            [result(outcome={"added": added[0]})],
            titles={"n0": "Tents"},
            last_day=day_date(20_149),
            outcomes=Outcomes(added[1]),
        )
        found = (re.search(rf'id="{name}".*?</section>', html, re.S)[0] for name in ("c-n0", "together"))
        return [Markup(each).striptags() for each in found]

    own, total = sections(
        {"added_revenue": 1234.4, "added_revenue_low": -310.2, "added_revenue_high": 2800.6},
        {"added_revenue": 5.25e3, "added_revenue_low": 0, "added_revenue_high": 10_500},
    )
    assert "It is too early. Added revenue: between −310 and 2,801." in own
    assert "They add. Added revenue: between 0 and 10,500, most likely 5,250." in total
    assert all("Added revenue" not in text for text in sections({}, {}))
