"""The `report` artifact: `report.html` and the tables behind it."""

from typing import Any

import pandas as pd

from conv_assets import tables
from conv_assets.days import day_date
from conv_assets.evaluation.evidence import build_evidence
from conv_assets.evaluation.lift import CALIBRATION_COLUMNS, LIFT_COLUMNS, with_interval
from conv_assets.folder import Folder
from conv_assets.project import Project
from conv_assets.report.page import render_page
from conv_assets.report.reasons import build_reasons
from conv_assets.report.response import response_artifacts, response_section
from conv_assets.report.results import Result
from conv_assets.roster import Roster, read_roster
from conv_assets.spreadsheet import write_csv
from conv_assets.store import Artifact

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


def _is_stale(project: Project, roster: Roster, evaluation: Artifact, audience: Artifact | None) -> bool:
    """Whether the data has moved on since the evaluation, or the evaluation since the audience."""
    seed_set = project.store.get(evaluation.name.replace("evaluation/", "seed_set/", 1))
    steps = [(seed_set, roster.artifact), (evaluation, seed_set), (audience, evaluation)]
    return any(made and made.built_from.get(source.name) != source.id for made, source in steps)


def build_report(project: Project, label: str | None = None) -> Artifact:
    """Covers every active campaign, with whatever is stored for it. `label` describes example data."""
    store, roster = project.store, read_roster(project)
    evaluations = {c.key: found for c in roster.active if (found := store.find(f"evaluation/{c.key}"))}
    campaigns = [roster.campaigns[key] for key in evaluations]
    evidence = build_evidence(project, campaigns)
    reasons = build_reasons(project, campaigns, list(evaluations.values()))
    audiences = [store.find(f"audience/{key}") for key in evaluations]
    stale = [_is_stale(project, roster, *each) for each in zip(evaluations.values(), audiences, strict=True)]
    pages = store.get("landing_pages")

    def write(folder: Folder) -> dict[str, Any]:
        metas = ([each and each.meta for each in part] for part in (evidence, audiences, reasons))
        results = [Result(*each) for each in zip(campaigns, *metas, stale, strict=True)]
        waiting = [campaign for campaign in roster.active if campaign.key not in evaluations]
        page_rows = pages.folder.read_frame(tables.ROWS, ["url", "status", "title", "text"])
        html = render_page(
            results,
            waiting=waiting,
            label=label,
            last_day=day_date(roster.as_of - 1),
            pages=page_rows["status"].value_counts().to_dict(),
            response=response_section(project),
        ).encode()
        folder.write_bytes("output/report.html", html)
        _write_tables(folder / "output", results)
        write_csv(folder / "output", "landing_pages.csv", page_rows)
        return {"rows": len(results), "without_results": len(waiting), "bytes": len(html)}

    inputs = filter(
        None, [roster.artifact, pages, *evidence, *audiences, *reasons, *response_artifacts(project)]
    )
    return store.build(NAME, write, inputs=inputs, params=[label, stale])
