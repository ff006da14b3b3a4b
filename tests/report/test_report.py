import csv
import io
from dataclasses import replace
from datetime import timedelta
from html import unescape

import pandas as pd
import pytest

from conv_assets.audiences import build_audiences
from conv_assets.basics.days import day_date
from conv_assets.evaluation.checks import campaign_checks
from conv_assets.evaluation.rules import RULES
from conv_assets.project import Project
from conv_assets.report import build_report
from conv_assets.roster import read_roster
from conv_assets.stages import prepare
from tests.report.hostile import FORMULA


def output(project, name="report.html"):
    return build_report(project).folder.read_bytes(f"output/{name}").decode()


def rows_of(project, name):
    return list(csv.DictReader(io.StringIO(output(project, name), newline="")))


def leak_checks(project):
    return {key: own[2] for key, own in campaign_checks(project, read_roster(project).active).items()}


def test_a_planted_leak_is_named_on_its_campaign_alone(leaky):
    checks = leak_checks(leaky)
    assert [key for key, check in checks.items() if not check.passed] == ["camping-01"]
    assert any("quote" in label or "saved" in label for label in checks["camping-01"].facts["features"])
    assert checks["camping-01"].message in unescape(output(leaky))


def test_features_of_too_few_users_still_trip_the_check_but_are_never_named(leaky):
    (leaky.data / "settings.toml").write_text("[audience]\nexplain_min_users = 5000\n")
    strict = Project.open(leaky.data)
    check = leak_checks(strict)["camping-01"]
    assert not check.passed and check.facts["features"] == []
    for word in ('"quote"', '"saved"', "in their activity"):
        assert word not in unescape(output(strict)) + output(strict, "checks.csv")


def test_evaluation_csv_follows_the_interface(leaky):
    rows = rows_of(leaky, "evaluation.csv")
    assert ",".join(rows[0]) == "campaign_id,model,auc,auc_low,auc_high,positives,negatives,served,tested_on"
    assert {row["served"] for row in rows} == {"true", "false"}
    assert sum(row["served"] == "true" for row in rows) == len(read_roster(leaky).active)
    assert {row["auc"] for row in rows if row["campaign_id"] == "flights-05"} == {""}
    stored = leaky.store.get("evaluation/insurance-02").meta["auc"]
    written = {row["model"]: float(row["auc"]) for row in rows if row["campaign_id"] == "insurance-02"}
    assert written.keys() >= {"local", "merge", "interaction", "global_local", "trees", "blend", *RULES}
    assert written == pytest.approx({model: stored[model] for model in written})


def test_no_cell_of_any_table_is_a_formula(leaky):
    names = [name for name in (build_report(leaky).folder / "output").files() if name.endswith(".csv")]
    cells = {cell for name in names for row in rows_of(leaky, name) for cell in row.values()}
    assert len(names) == 6 and not any(cell.startswith("=") for cell in cells)
    pages = {row["url"]: row for row in rows_of(leaky, "landing_pages.csv")}
    assert list(pages["pages/namutel.html"]) == ["url", "status", "title", "text"]
    assert pages["pages/namutel.html"]["title"] == f"'{FORMULA}"
    assert f"'{FORMULA}" in {row["campaign_id"] for row in rows_of(leaky, "evaluation.csv")}


def test_the_report_names_no_user_or_contact(leaky):
    html, users = output(leaky), pd.read_parquet(leaky.data / "input/users.parquet")
    assert not [each for each in users[["user_id", "email"]].stack().dropna() if each in html]


def test_it_is_rebuilt_only_on_change_and_then_the_same(leaky):
    first, html = build_report(leaky), output(leaky)
    assert build_report(leaky).folder == first.folder
    for name in ("report", "evidence", "reasons"):
        (leaky.store.root / name).remove()
    assert output(leaky) == html


def test_campaigns_without_results_or_an_audience_are_said_to_have_none(leaky):
    (leaky.store.root / "evaluation/insurance-02").remove()
    (leaky.store.root / "audience/camping-03").remove()
    html = output(leaky)
    assert "No results yet for 1 of these" in html and html.count("No audience has been made yet") == 1
    assert "insurance-02" not in output(leaky, "evaluation.csv")
    (leaky.store.root / "evaluation").remove()
    assert "No results yet for 6 of these" in output(leaky)
    assert rows_of(leaky, "evaluation.csv") == []


def test_results_of_an_earlier_run_are_kept_and_marked(leaky):
    before = output(leaky, "checks.csv")
    assert "earlier run" not in output(leaky)
    prepare(leaky, day_date(read_roster(leaky).as_of) - timedelta(days=3))
    assert output(leaky).count("are from an earlier run") == 6
    assert output(leaky, "checks.csv") == before
    (leaky.store.root / "evidence").remove()
    assert "could not be looked for" in leak_checks(leaky)["camping-01"].message


def test_last_weeks_result_is_told(leaky):
    def published(project, key, day):
        audience = project.store.get(f"audience/{key}")
        return replace(audience, meta=audience.meta | {"as_of": audience.meta["as_of"] - 7})

    (audience,) = build_audiences(leaky, [read_roster(leaky).campaigns["insurance-02"]], published)
    last, html = audience.meta["last_week"], output(leaky)
    assert f"In the 7 days since it was made, 0 of {last['audience']['users']} members converted" in html
    assert f"against {last['others']['converters']} of {last['others']['users']:,} other users" in html
    assert "0 users were added and 0 removed" in html
