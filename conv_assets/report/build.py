"""The `report` artifact: `report.html` and the tables behind it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
from pydantic import Field

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.evaluation.lift import CALIBRATION_COLUMNS, LIFT_COLUMNS, with_interval
from conv_assets.project import StageScope, stage
from conv_assets.report.advice import Recommendation, recommend
from conv_assets.report.outcomes import OUTCOMES, read_outcomes
from conv_assets.report.page import render_page
from conv_assets.report.response import RESPONSE, response_section
from conv_assets.report.results import Result, read_results, titles
from conv_assets.roster import read_roster
from conv_assets.store import Artifact, Facts, Folder
from conv_assets.store.spreadsheet import write_csv

NAME = "report"
_AUC_COLUMNS = [*with_interval("auc"), "positives", "negatives"]
_COLUMNS = {
    "recommendations.csv": [
        *("status", "recommendation", "users", "share", *with_interval("lift")),
        *("horizon_days", "expected_conversions", "suggested_users", "setting"),
    ],
    "evaluation.csv": ["model", *_AUC_COLUMNS, "served", "tested_on"],
    "tests.csv": ["model", *_AUC_COLUMNS],
    "lift.csv": LIFT_COLUMNS,
    "calibration.csv": CALIBRATION_COLUMNS,
    "checks.csv": ["check", "passed", "message"],
}


class ReportFacts(Facts):
    rows: int
    """The campaigns with results."""
    without_results: int = 0
    campaigns_by_recommendation: dict[str, int] = Field(default={})
    bytes: int = 0


def _recommendation_row(result: Result, advice: Recommendation) -> dict[str, Any]:
    audience = result.audience
    row: dict[str, Any] = {"status": advice.status.value, "recommendation": advice.sentence}
    if audience:
        row |= {"users": audience.rows, "share": audience.share, "horizon_days": audience.horizon_days}
    if advice.suggestion:
        row |= {"suggested_users": advice.suggestion.users, "setting": advice.suggestion.setting}
    row |= dict(result.lift) if result.lift and result.is_likeliest else {"lift": result.own_lift}
    return row | {"expected_conversions": result.expected_conversions}


def _rows(result: Result, advice: Recommendation) -> dict[str, list[dict[str, Any]]]:
    """One campaign's rows of each table."""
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


def _write_tables(folder: Folder, results: list[Result], advice: Mapping[str, Recommendation]) -> None:
    by_campaign = {result.campaign.id: _rows(result, advice[result.campaign.key]) for result in results}
    for name, columns in _COLUMNS.items():
        rows = [row | {"campaign_id": id_} for id_, own in by_campaign.items() for row in own[name]]
        frame = pd.DataFrame(rows, columns=["campaign_id", *columns])
        flags = {c: frame[c].map({True: "true", False: "false"}) for c in frame.select_dtypes(bool)}
        counts = {c: frame[c].astype("Int64") for c in columns if c.endswith(("users", "days"))}
        write_csv(folder, name, frame.assign(**flags, **counts))


@stage(
    NAME,
    group="results",
    inputs=["evidence", "audience", "reasons", "landing_pages", "campaign_roster", *OUTCOMES, *RESPONSE],
    facts=ReportFacts,
    published=True,
)
def build_report(scope: StageScope) -> Artifact:
    """`report.html` and the tables behind it, for all active campaigns, with whatever is stored for each."""
    roster, label = read_roster(scope), scope.example()

    def write(folder: Folder) -> ReportFacts:
        results, names = read_results(scope, roster.active), titles(roster.campaigns.values())
        advice = {result.campaign.key: recommend(result) for result in results}
        waiting = [campaign for campaign in roster.active if campaign.key not in advice]
        pages = tables.read_small(scope, "landing_pages", ["url", "status", "title", "text"])
        html = render_page(
            results,
            titles=names,
            advice=advice,
            waiting=waiting,
            label=label,
            last_day=day_date(roster.as_of - 1),
            pages=dict(Counter(pages["status"])),
            outcomes=read_outcomes(scope),
            response=response_section(scope, results),
        ).encode()
        folder.write_bytes("output/report.html", html)
        _write_tables(folder / "output", results, advice)
        write_csv(folder / "output", "landing_pages.csv", pages)
        return ReportFacts(
            rows=len(results),
            without_results=len(waiting),
            campaigns_by_recommendation=Counter(each.status.value for each in advice.values()),
            bytes=len(html),
        )

    return scope.build(write, over=roster.active, params=label)
