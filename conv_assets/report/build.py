"""Builds the `report` artifact: `report.html` and the CSV tables behind it."""

import io
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
from pydantic import Field

from conv_assets.audiences.track_record import write_week
from conv_assets.evaluation.lift import CALIBRATION_COLUMNS, LIFT_COLUMNS, with_interval
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Table
from conv_assets.project.store import OUTPUT, Artifact, Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.report.advice import Recommendation, recommend, week_with_advice
from conv_assets.report.notices import LeakNotice
from conv_assets.report.outcomes import read_outcomes
from conv_assets.report.page import render_page
from conv_assets.report.response import response_section
from conv_assets.report.results import CampaignResult, read_results, titles
from conv_assets.report.worth import write_worth
from conv_assets.roster import Roster, read_roster

NAME = "report"
_PAGES = "landing_pages.csv"
_AUC_COLUMNS = [*with_interval("auc"), "positives", "negatives"]
_COLUMNS = {
    "recommendations.csv": [
        *("status", "recommendation", "users", "share", *with_interval("lift")),
        *("horizon_days", "expected_conversions", "suggested_users", "setting", "withheld"),
        *("expected_low", "expected_high"),
    ],
    "evaluation.csv": ["model", *_AUC_COLUMNS, "served", "tested_on"],
    "tests.csv": ["model", *_AUC_COLUMNS],
    "lift.csv": LIFT_COLUMNS,
    "calibration.csv": CALIBRATION_COLUMNS,
    "checks.csv": ["check", "passed", "message"],
}
_COUNTS = ("users", "horizon_days", "suggested_users", "expected_low", "expected_high")


class ReportFacts(Facts):
    """The metadata of `report`."""

    rows: int
    """The number of campaigns with results."""
    without_results: int = 0
    campaigns_by_recommendation: dict[str, int] = Field(default={})
    bytes: int = 0
    leaks: dict[str, LeakNotice] = Field(default={})
    """What the report says of likely leaks, by campaign key. Only `rewrite_report` fills this and `ended`."""
    ended: list[str] = Field(default=[])


def _recommendation_row(result: CampaignResult, advice: Recommendation) -> dict[str, Any]:
    audience = result.audience
    row: dict[str, Any] = {"status": advice.status.value, "recommendation": advice.sentence}
    if audience:
        row |= {"users": audience.rows, "share": audience.share, "horizon_days": audience.horizon_days}
    if advice.suggestion:
        row |= {"suggested_users": advice.suggestion.users, "setting": advice.suggestion.setting}
    return row | dict(advice.figures) | {"withheld": result.is_withheld}


def _rows(result: CampaignResult, advice: Recommendation) -> dict[str, list[dict[str, Any]]]:
    """Return one campaign's rows of each table, by the table's file name."""
    evidence = result.evidence
    return {
        "recommendations.csv": [_recommendation_row(result, advice)],
        "evaluation.csv": [
            dict(row, served=row.model == evidence.served, tested_on=evidence.tested_on)
            for row in evidence.aucs
        ],
        "tests.csv": [dict(row) for row in evidence.tests],
        "lift.csv": [dict(row) for row in evidence.lift],
        "calibration.csv": [dict(row) for row in evidence.calibration],
        "checks.csv": [dict(vars(check), check=check.name) for check in result.checks],
    }


def _write_tables(
    folder: Folder, results: list[CampaignResult], advice: Mapping[str, Recommendation]
) -> None:
    by_campaign = {result.campaign.id: _rows(result, advice[result.campaign.key]) for result in results}
    for name, columns in _COLUMNS.items():
        rows = [
            row | {"campaign_id": campaign_id}
            for campaign_id, rows_by_table in by_campaign.items()
            for row in rows_by_table[name]
        ]
        frame = pd.DataFrame(rows, columns=["campaign_id", *columns])
        flags = {
            column: frame[column].map({True: "true", False: "false"}) for column in frame.select_dtypes(bool)
        }
        counts = {column: frame[column].astype("Int64") for column in columns if column in _COUNTS}
        write_csv(folder, name, frame.assign(**flags, **counts))


def _write_page_and_tables(
    scope: Scope,
    roster: Roster,
    folder: Folder,
    page_counts: Mapping[str, int],
    leaks: dict[str, LeakNotice],
    ended: list[str],
) -> ReportFacts:
    """Write the page and the campaigns' tables. `page_counts` has the number of landing pages by status."""
    results = read_results(scope, roster.active, leaks)
    advice = {result.campaign.key: recommend(result) for result in results}
    waiting = [campaign for campaign in roster.active if campaign.key not in advice]
    html = render_page(
        results,
        titles=titles(roster.campaigns.values()),
        advice=advice,
        waiting=waiting,
        campaigns=roster.campaigns.values(),
        ended=ended,
        label=scope.example(),
        last_day=day_date(roster.as_of - 1),
        pages=dict(page_counts),
        outcomes=read_outcomes(scope),
        response=response_section(scope),
    ).encode()
    folder.write_bytes(f"{OUTPUT}/report.html", html)
    _write_tables(folder / OUTPUT, results, advice)
    current = (result for result in results if result.audience and result.audience.as_of == roster.as_of)
    write_week(folder, (week_with_advice(result, advice[result.campaign.key]) for result in current))
    write_worth(scope, folder / OUTPUT)
    return ReportFacts(
        rows=len(results),
        without_results=len(waiting),
        campaigns_by_recommendation=Counter(
            recommendation.status.value for recommendation in advice.values()
        ),
        bytes=len(html),
        leaks=leaks,
        ended=ended,
    )


def rewrite_report(
    scope: Scope, report: Artifact, leaks: dict[str, LeakNotice], ended: list[str], folder: Folder
) -> ReportFacts:
    """Write to `folder` a version of the report that describes the lists of a published run.

    Args:
        scope: Its store holds the run's artifacts.
        report: The run's report so far. The landing pages are taken from it, because a run does not keep them.
        leaks: By campaign key, what publishing did about each likely leak.
        ended: The ids of the campaigns that a rollback left out.
        folder: The empty folder of the new version.
    """
    pages = (report.folder / OUTPUT).read_bytes(_PAGES)
    (folder / OUTPUT).write_bytes(_PAGES, pages)
    statuses = pd.read_csv(io.BytesIO(pages), usecols=["status"], dtype=str, keep_default_na=False)["status"]
    return _write_page_and_tables(scope, read_roster(scope), folder, Counter(statuses), leaks, ended)


def write_report(scope: Scope, roster: Roster, landing_pages: Table, folder: Folder) -> ReportFacts:
    """Write the report on all active campaigns to `folder`, from whatever is stored for each, and return its facts."""
    pages = landing_pages.read(["url", "status", "title", "text"])
    write_csv(folder / OUTPUT, _PAGES, pages)
    return _write_page_and_tables(scope, roster, folder, Counter(pages["status"]), leaks={}, ended=[])
