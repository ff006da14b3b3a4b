"""The `report` artifact: `report.html` and the tables behind it."""

from typing import Any

import pandas as pd

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.evaluation.lift import CALIBRATION_COLUMNS, LIFT_COLUMNS, with_interval
from conv_assets.project import StageScope, stage
from conv_assets.report.page import render_page
from conv_assets.report.response import RESPONSE, response_section
from conv_assets.report.results import Result
from conv_assets.roster import Roster, read_roster
from conv_assets.store import Artifact, Folder
from conv_assets.store.spreadsheet import write_csv

NAME = "report"
_AUC_COLUMNS = [*with_interval("auc"), "positives", "negatives"]
_TABLES = {
    "evaluation.csv": ("aucs", ["model", *_AUC_COLUMNS, "served", "tested_on"]),
    "tests.csv": ("tests", ["model", *_AUC_COLUMNS]),
    "lift.csv": ("lift", LIFT_COLUMNS),
    "calibration.csv": ("calibration", CALIBRATION_COLUMNS),
}


def _write_tables(folder: Folder, results: list[Result]) -> None:
    def write(name: str, rows: list[dict[str, Any]], columns: list[str]) -> None:
        frame = pd.DataFrame(rows, columns=["campaign_id", *columns])
        flags = {c: frame[c].map({True: "true", False: "false"}) for c in frame.select_dtypes(bool)}
        write_csv(folder, name, frame.assign(**flags).rename(columns={"name": "check"}))

    for name, (part, columns) in _TABLES.items():
        write(
            name, [row | {"campaign_id": r.campaign.id} for r in results for row in r.evidence[part]], columns
        )
    checks = [vars(check) | {"campaign_id": r.campaign.id} for r in results for check in r.checks]
    write("checks.csv", checks, ["name", "passed", "message"])


def _is_stale(roster: Roster, evidence: Artifact, audience: Artifact | None) -> bool:
    """Whether the data has moved on since the evaluation, or the evaluation since the audience."""
    evaluation = evidence.name.replace("evidence/", "evaluation/", 1)
    is_behind = audience is not None and audience.built_from[evaluation] != evidence.built_from[evaluation]
    return is_behind or evidence.meta.get("roster") != roster.artifact.id


@stage(
    NAME,
    group="results",
    inputs=["evidence", "audience", "reasons", "landing_pages", "campaign_roster", *RESPONSE],
    published=True,
)
def build_report(scope: StageScope) -> Artifact:
    """`report.html` and the tables behind it, for all active campaigns, with whatever is stored for each."""
    store, roster, label = scope.store, read_roster(scope), scope.example()
    measured = {c.key: found for c in roster.active if (found := store.find(f"evidence/{c.key}"))}
    campaigns, evidence = [roster.campaigns[key] for key in measured], list(measured.values())
    audiences, reasons = (
        [store.find(f"{name}/{key}") for key in measured] for name in ("audience", "reasons")
    )
    stale = [_is_stale(roster, *each) for each in zip(evidence, audiences, strict=True)]
    pages = store.get("landing_pages")

    def write(folder: Folder) -> dict[str, Any]:
        metas = ([each and each.meta for each in part] for part in (evidence, audiences, reasons))
        results = [Result(*each) for each in zip(campaigns, *metas, stale, strict=True)]
        waiting = [campaign for campaign in roster.active if campaign.key not in measured]
        page_rows = pages.folder.read_frame(tables.ROWS, ["url", "status", "title", "text"])
        html = render_page(
            results,
            waiting=waiting,
            label=label,
            last_day=day_date(roster.as_of - 1),
            pages=page_rows["status"].value_counts().to_dict(),
            response=response_section(scope),
        ).encode()
        folder.write_bytes("output/report.html", html)
        _write_tables(folder / "output", results)
        write_csv(folder / "output", "landing_pages.csv", page_rows)
        return {"rows": len(results), "without_results": len(waiting), "bytes": len(html)}

    return scope.build(write, over=campaigns, params=label)
