"""What the command line prints: progress, and tables of results."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conv_assets import backtest, study
from conv_assets.audiences import score_period
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.ingest import InputReport
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.progress import log
from conv_assets.publishing import Erasure, History
from conv_assets.publishing.contents import abridged
from conv_assets.report.advice import Recommendation, Status, recommend
from conv_assets.report.backtest import conclusion, summary
from conv_assets.report.explanation import PARTS, UserExplanation
from conv_assets.report.outcomes import read_outcomes
from conv_assets.report.promises import overall_verdict
from conv_assets.report.results import CampaignResult, read_results
from conv_assets.report.study import TOPICS, headlines, judge_claims
from conv_assets.report.words import about, times
from conv_assets.roster import read_roster

_MAX_TABLE_ROWS = 60
_MAX_ADVICE_SENTENCES = 5
"""How many campaigns that need action get their advice in full. The others are only named."""

console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
if not console.is_terminal:
    console.width = 160


def plain(value: object) -> Text:
    """Return the value as text without markup or control characters, so that users' data cannot steer the terminal."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)))


def show_line(line: str, style: str | None = None) -> None:
    """Print one line that may hold users' data."""
    console.print(plain(line), style=style)


def _cell(value: object) -> Text:
    if value is None:
        return plain("")
    return plain(f"{value:,}" if type(value) is int else value)


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a table, cut off if it is long. The first `text_columns` are aligned left, and the others right."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        table.add_column(header, justify="left" if position < text_columns else "right", no_wrap=position > 0)
    for row in rows[:_MAX_TABLE_ROWS]:
        table.add_row(*map(_cell, row))
    console.print(table, soft_wrap=False)
    if len(rows) > _MAX_TABLE_ROWS:
        console.print(f"... and {len(rows) - _MAX_TABLE_ROWS:,} more")


class _ProgressHandler(logging.Handler):
    """Prints log records as dim, indented lines."""

    def emit(self, record: logging.LogRecord) -> None:
        show_line(f"    {record.getMessage()}", style="dim")


@contextmanager
def progress() -> Iterator[None]:
    """Print the package's progress messages while the block runs."""
    handler = _ProgressHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def steps() -> Iterator[Callable[[Any], None]]:
    """Yield a listener for a run's Dagster events, which prints the time of every step and the checks that fail."""
    with progress(), console.status("Reading the input") as status:

        def on_event(event: Any) -> None:
            data = event.event_specific_data
            asset, _, inner_step = (event.step_key or "").partition(".")
            if inner_step == "start":  # It does no work: see `defs.step`.
                return
            if event.is_step_start:
                status.update(asset)
            elif event.is_step_success:
                console.print(f"{asset:<22}{data.duration_ms / 1000:7.1f} s")
            elif getattr(data, "passed", True) is False and not data.partition and "finding" in data.metadata:
                show_line(f"    {data.check_name}: {data.metadata['finding'].value}", style="yellow")

        yield on_event


def show_periods(project: Project) -> None:
    """Say which period a score covers, and name the campaigns whose period differs from the most common one."""
    ids_by_period: dict[str, list[str]] = {}
    for campaign in read_roster(project).active:
        ids_by_period.setdefault(score_period(project, campaign), []).append(campaign.id)
    most_common_first = sorted(ids_by_period, key=lambda period: -len(ids_by_period[period]))
    for position, period in enumerate(most_common_first):
        subject = "A score" if position == 0 else f"For {abridged(ids_by_period[period])}, it"
        show_line(f"{subject} is the probability of converting {period}.")


def _format_auc(auc: float | None, footnote: str = "") -> str:
    return "-" if auc is None or math.isnan(auc) else f"{auc:.3f}{footnote}"


def _result_row(result: CampaignResult, advice: Recommendation) -> list[object]:
    evidence = result.evidence
    footnote = "*" if evidence.tested_on == "user_folds" else ""
    if own := result.members_lift:
        lift = f"{times(own.lift)} ({own.lift_low:.1f}-{own.lift_high:.1f})"
        lift += "" if result.pooled.has_deliveries else footnote
    elif result.own_lift is not None:
        lift = f"{times(result.own_lift)} forecast"
    else:
        lift = "-"
    expected = "-"
    if result.expected_conversions is not None and result.expected_interval:
        expected = "{} ({:,}-{:,})".format(about(result.expected_conversions), *result.expected_interval)
    without_audience = "withheld" if result.is_withheld else None
    return [
        result.campaign.id,
        advice.status,
        result.audience.rows if result.audience else without_audience,
        lift,
        expected,
        _format_auc(evidence.auc(evidence.served).auc, footnote),
        _format_auc(evidence.auc(evidence.best_rule).auc),
    ]


def show_actions(advised: Sequence[tuple[CampaignResult, Recommendation]]) -> None:
    """Name every campaign that needs action, and give the advice in full for the most urgent few."""
    groups: dict[str, list[tuple[str, Recommendation]]] = {
        "Withheld": [],
        Status.HOLD: [],
        Status.CUT_BACK: [],
    }
    could_widen = []
    for result, advice in advised:
        group = "Withheld" if result.is_withheld else advice.status
        if group in groups:
            groups[group].append((result.campaign.id, advice))
        elif advice.suggestion:
            could_widen.append(result.campaign.id)

    sentences_left = _MAX_ADVICE_SENTENCES
    for group, campaigns in groups.items():
        style = "yellow" if group == Status.CUT_BACK else "red"
        in_full, only_named = campaigns[:sentences_left], campaigns[sentences_left:]
        sentences_left -= len(in_full)
        for campaign_id, advice in in_full:
            line = plain(f"{campaign_id}: {advice.text}")
            line.stylize(style, 0, len(campaign_id))
            console.print(line)
        if only_named:
            show_line(f"{group}: {', '.join(campaign_id for campaign_id, _ in only_named)}.", style)
    if could_widen:
        show_line(f"The report suggests a wider audience for {abridged(could_widen)}.")


def show_results(project: Project, only: Sequence[str]) -> None:
    """Print the table of the run in service, what needs action, and where the report is.

    Args:
        only: The ids or keys of the campaigns to show. If it is empty, all are shown.
    """
    run = History.read(project).in_service
    if run:
        project = run.seen_from(project)
    roster = read_roster(project)
    campaigns = [
        campaign for campaign in roster.active if not only or campaign.id in only or campaign.key in only
    ]
    results = read_results(project, campaigns, run.leaks if run else {})
    advised = [(result, recommend(result)) for result in results]
    headers = ["Campaign", "Advice", "Users", "Lift (95%)", "Should\nconvert (80%)", "AUC", "Best\nrule"]
    rows = [_result_row(result, advice) for result, advice in advised]
    show_table(headers, rows, text_columns=2)
    show_actions(advised)
    if promises := overall_verdict({result.campaign.id: result.outcome for result in results}):
        console.print(f"Did the promises come true? {promises.text}")

    measured = (
        "Lift and AUC are measured on later days than the fit learned from. Lift pools weeks and campaigns."
    )
    if any(str(cell).endswith("*") for row in rows for cell in row[1:]):
        measured += " *: on other users of the same days, which may flatter."
    console.print(measured)
    if added := read_outcomes(project).added:
        show_line(f"All campaigns: {added.summary}")
    show_periods(project)
    report = project.output.url("report.html")
    console.print(f"As of {day_date(roster.as_of)}. The reasons for the advice are in the report: {report}")


def show_history(history: History) -> None:
    """Print the kept runs, newest first, and what the run in service leaves out."""
    rows = []
    for run in reversed(history.runs):
        state = "rolled back" if run.rolled_back else "kept"
        if run.number == history.serving:
            state = "in service"
        kind = "backfill" if run.facts["backfill"] else "full"
        if run.is_refresh:
            kind = "refresh"
        if run.facts["overridden"]:
            kind += ", forced"
        users = sum(AudienceFacts.of(audience).rows for audience in run.audiences)
        rows.append(
            [
                run.number,
                state,
                kind,
                day_date(run.as_of),
                day_date(run.trained_as_of),
                run.facts["published_at"],
                len(run.audiences),
                users,
            ]
        )
    headers = ["Run", "State", "Kind", "As of", "Trained", "Published", "Audiences", "Users"]
    show_table(headers, rows, text_columns=6)
    if served := history.in_service:
        if served.withheld_keys:
            show_line(f"Run {served.number} withheld the new lists of {abridged(served.withheld_keys)}.")
        if served.ended:
            show_line(f"Run {served.number} is in service without the ended {abridged(served.ended)}.")


def show_erasure(erasure: Erasure) -> None:
    """Print what was erased, and what only the user can remove."""
    console.print(f"Ids erased, linked ones included: {erasure.ids:,}.")
    if erasure.input_rows:
        console.print(
            "These input files still hold rows of erased people. Runs pass over them, but remove them there too:"
        )
    for file, rows in sorted(erasure.input_rows.items()):
        show_line(f"    {file}: {rows:,}")
    if erasure.xandr_removals:
        console.print("Upload these lines to Xandr. No file holds them:")
    for line in erasure.xandr_removals:
        show_line(line)


def show_study(project: Project) -> None:
    """Print the stored study's main tables, and its verdict on the papers' claims."""
    results = study.read_results(project)
    for table in headlines(results):
        show_table(list(table), table.itertuples(index=False))
    for judgement in chain.from_iterable(judge_claims(results).values()):
        show_line(f"{judgement.verdict:<12} {judgement.claim}. {judgement.here}")
    for name, topic in TOPICS.items():
        if name not in results:
            console.print(f"{topic.title}: not measured. {topic.why_missing}")
    console.print(f"95% intervals in brackets. Charts: {study.study_folder(project).url(study.PAGE)}")


def show_backtest(project: Project) -> None:
    """Print the stored backtest's summary, with one column per as-of day."""
    rows = backtest.read_backtest(project)
    table = summary(rows).set_index("As of").T
    show_table(["As of", *table], table.itertuples())
    for finding in conclusion(rows):
        show_line(finding)
    show_line(f"Lift is that of the best 5%. Charts: {backtest.backtest_folder(project).url(backtest.PAGE)}")


def show_explanations(explanations: list[UserExplanation]) -> None:
    """Print a user's score on every explained campaign, and what the features contribute to it."""
    for explanation in explanations:
        chance = f"{explanation.score:.2%} likely to convert {explanation.period}"
        show_line(f"{explanation.campaign_id}: {chance}, by the {explanation.model} model. In log-odds:")
        features = explanation.features[["label", *PARTS, "total"]].itertuples(index=False)
        rows = (
            [label, *("" if math.isnan(part) else f"{part:+.3f}" for part in parts)]
            for label, *parts in features
        )
        show_table(["Feature", *map(str.capitalize, PARTS), "Total"], rows)
        for reason in dict.fromkeys(explanation.missing.values()):
            console.print(reason)


def _show_tables(report: InputReport) -> None:
    """Print the size of every input table, and an example of every kind of row that was dropped."""
    show_table(
        ["Table", "Files", "Rows", "Dropped", "First day", "Last day"],
        (
            [
                table.name,
                table.files,
                table.rows,
                sum(table.dropped.values()),
                table.first_day,
                table.last_day,
            ]
            for table in report.tables
        ),
    )
    for table in report.tables:
        for reason, count in table.dropped.items():
            sample = next((row for row in table.samples if row["reason"] == reason), {})
            cells = [
                f"{key} {value!r}" for key, value in sample.items() if key != "reason" and value is not None
            ]
            example = f" (such as {', '.join(cells)})" if cells else ""
            show_line(f"{table.name}: dropped {count:,}, {reason}{example}")


def show_input(report: InputReport) -> None:
    """Print what `conv-assets check` found: the tables, the campaigns, the linked ids and the faults."""
    _show_tables(report)
    if report.campaigns:
        show_table(
            ["Campaign", "Views", "Clicks", "Conversions", "Creatives"],
            (
                [
                    campaign.campaign_id,
                    campaign.views,
                    campaign.clicks,
                    campaign.conversions,
                    campaign.creatives,
                ]
                for campaign in report.campaigns
            ),
        )
        console.print(
            f"{report.ad_users_with_activity:,} of {report.ad_users:,} users with ad events have activity."
        )
    if report.people:
        console.print(f"{report.people.ids:,} ids are {report.people.people:,} people.")
        for line in report.people.refused_links:
            show_line(line)
    for line in report.passed_over:
        show_line(line)
    failed = [finding for finding in report.findings if not finding.passed]
    for finding in failed:
        style = "red" if finding.severity == "error" else "yellow"
        show_line(f"{finding.severity}: {finding.table}: {finding.message}", style)
    if not failed:
        console.print("No faults found.")
