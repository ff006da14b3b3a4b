"""What the command line prints: progress, and tables of results."""

import logging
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
from conv_assets.publishing.contents import some
from conv_assets.report.advice import Recommendation, Status, recommend
from conv_assets.report.backtest import summary
from conv_assets.report.explanation import PARTS, UserExplanation
from conv_assets.report.outcomes import read_outcomes
from conv_assets.report.results import Result, read_results
from conv_assets.report.study import TOPICS, headlines, judge_claims
from conv_assets.report.words import about, times
from conv_assets.roster import read_roster

_MOST_ROWS, _MOST_SENTENCES = 60, 14
_URGENCY = (Status.HOLD, Status.CUT_BACK, Status.SPEND, Status.TRIAL, Status.WAITING)
_STYLES = {Status.SPEND: "green", Status.HOLD: "red"}
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
if not console.is_terminal:
    console.width = 160


def plain(value: object) -> Text:
    """Users' text stays text: no markup, and no control characters for the terminal to obey."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value)))


def show_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns hold words, the others numbers."""
    table, rows = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True), list(rows)
    for position, header in enumerate(headers):
        table.add_column(header, justify="left" if position < left else "right", no_wrap=position > 0)
    for row in rows[:_MOST_ROWS]:
        table.add_row(
            *(plain(f"{cell:,}" if type(cell) is int else "" if cell is None else cell) for cell in row)
        )
    console.print(table, soft_wrap=False)
    if len(rows) > _MOST_ROWS:
        console.print(f"... and {len(rows) - _MOST_ROWS:,} more")


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(plain(f"    {record.getMessage()}"), style="dim")


@contextmanager
def progress() -> Iterator[None]:
    log.setLevel(logging.INFO)
    log.addHandler(handler := _Progress())
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def steps() -> Iterator[Callable[[Any], None]]:
    """Gives a listener for a run's Dagster events, which prints each step's time and each failed check."""
    with progress(), console.status("Reading the input") as status:

        def on_event(event: Any) -> None:
            data = event.event_specific_data
            if event.is_step_start:
                status.update(event.step_key)
            elif event.is_step_success:
                console.print(f"{event.step_key:<22}{data.duration_ms / 1000:7.1f} s")
            elif getattr(data, "passed", True) is False and not data.partition and "finding" in data.metadata:
                console.print(
                    plain(f"    {data.check_name}: {data.metadata['finding'].value}"), style="yellow"
                )

        yield on_event


def _auc(value: float | None) -> str:
    return "-" if value is None or value != value else f"{value:.3f}"


def show_periods(project: Project) -> None:
    """Say what a score means. Campaigns that differ from most are named."""
    by_period: dict[str, list[str]] = {}
    for campaign in read_roster(project).active:
        by_period.setdefault(score_period(project, campaign), []).append(campaign.id)
    for position, (period, ids) in enumerate(sorted(by_period.items(), key=lambda each: -len(each[1]))):
        subject = f"For {some(ids)}, it" if position else "A score"
        console.print(plain(f"{subject} is the probability of converting {period}."))


def _result_row(result: Result, advice: Recommendation) -> list[object]:
    evidence, lift, expected = result.evidence, result.own_lift, result.expected_conversions
    mark = "*" * (evidence.tested_on == "user_folds")
    if result.lift and result.is_likeliest:
        shown = f"{times(result.lift.lift)} ({result.lift.lift_low:.1f}-{result.lift.lift_high:.1f}){mark}"
    else:
        shown = "-" if lift is None else f"{times(lift)} forecast"
    auc = evidence.auc(evidence.served).auc
    return [
        result.campaign.id,
        advice.status,
        result.audience.rows if result.audience else "withheld" if result.is_withheld else None,
        shown,
        "-" if expected is None else about(expected),
        "-" if auc is None else _auc(auc) + mark,
        _auc(evidence.auc(evidence.best_rule).auc),
    ]


def show_results(project: Project, only: Sequence[str]) -> None:
    """Print the advice for the run that has just been published, on all campaigns or `only` on these."""
    leaks = {}
    if run := History.read(project).in_service:
        project, leaks = run.seen_from(project), run.leaks
    roster = read_roster(project)
    campaigns = [each for each in roster.active if not only or {each.id, each.key} & set(only)]
    advised = [(result, recommend(result)) for result in read_results(project, campaigns, leaks)]
    headers = ["Campaign", "Advice", "Users", "Lift (95%)", "Should\nconvert", "AUC", "Best\nrule"]
    show_table(headers, (_result_row(*each) for each in advised), left=2)
    urgent_first = sorted(advised, key=lambda pair: (not pair[0].is_withheld, _URGENCY.index(pair[1].status)))
    for result, advice in urgent_first[:_MOST_SENTENCES]:
        line = plain(f"{result.campaign.id}: {advice.text}")
        line.stylize(_STYLES.get(advice.status, "yellow"), 0, len(result.campaign.id))
        console.print(line)
    if len(advised) > _MOST_SENTENCES:
        console.print(f"The advice on {len(advised) - _MOST_SENTENCES:,} more is in recommendations.csv.")
    folds = " *: on other users of the same days, which may flatter." * any(
        result.evidence.tested_on == "user_folds"
        and result.evidence.auc(result.evidence.served).auc is not None
        for result, _ in advised
    )
    console.print(f"\nLift and AUC are measured on later days than the fit learned from.{folds}")
    together = read_outcomes(project)
    if (overlap := together.overlap) and overlap.most_per_user > 1:
        console.print(
            f"The audiences' {overlap.places:,} places go to {overlap.users:,} users, "
            f"and one user is in as many as {overlap.most_per_user}."
        )
    if together.added:
        console.print(plain(f"All campaigns: {together.added.summary}"))
    show_periods(run.for_scoring().seen_from(project) if run else project)
    console.print(f"As of {day_date(roster.as_of)}. Report: {project.output.url('report.html')}")


def show_history(history: History) -> None:
    rows = []
    for run in reversed(history.runs):
        state = (
            "in service" if run.number == history.serving else "rolled back" if run.rolled_back else "kept"
        )
        kind = ("backfill" if run.facts["backfill"] else "full") + ", forced" * bool(run.facts["overridden"])
        users = sum(AudienceFacts.of(audience).rows for audience in run.audiences)
        when = day_date(run.as_of), run.facts["published_at"]
        rows.append([run.number, state, kind, *when, len(run.audiences), users])
    show_table(["Run", "State", "Kind", "As of", "Published", "Audiences", "Users"], rows, left=5)
    if served := history.in_service:
        if served.withheld_keys:
            console.print(
                plain(f"Run {served.number} withheld the new lists of {some(served.withheld_keys)}.")
            )
        if served.ended:
            console.print(plain(f"Run {served.number} is in service without the ended {some(served.ended)}."))


def show_erasure(erasure: Erasure) -> None:
    """Print what was erased, and what only the user can remove."""
    console.print(f"Ids erased, linked ones included: {erasure.ids:,}.")
    if erasure.input_rows:
        console.print(
            "These input files still hold rows of erased people. Runs pass over them, but remove them there too:"
        )
    for file, rows in sorted(erasure.input_rows.items()):
        console.print(plain(f"    {file}: {rows:,}"))
    if erasure.xandr_removals:
        console.print("Upload these lines to Xandr. No file holds them:")
    for line in erasure.xandr_removals:
        console.print(plain(line))


def show_study(project: Project) -> None:
    results = study.read_results(project)
    for table in headlines(results):
        show_table(list(table), table.itertuples(index=False))
    for each in chain.from_iterable(judge_claims(results).values()):
        console.print(plain(f"{each.verdict:<12} {each.claim}. {each.here}"))
    for name, topic in TOPICS.items():
        if name not in results:
            console.print(f"{topic.title}: not measured. {topic.why_missing}")
    console.print(f"95% intervals in brackets. Charts: {study.study_folder(project).url(study.PAGE)}")


def show_backtest(project: Project) -> None:
    table = summary(backtest.read_backtest(project)).set_index("As of").T
    show_table(["As of", *table], table.itertuples())
    console.print(
        plain(f"Lift is that of the best 5%. Charts: {backtest.backtest_folder(project).url(backtest.PAGE)}")
    )


def show_explanations(explanations: list[UserExplanation]) -> None:
    for each in explanations:
        chance = f"{each.score:.2%} likely to convert {each.period}"
        console.print(plain(f"{each.campaign_id}: {chance}, by the {each.model} model. In log-odds:"))
        cells = each.features[["label", *PARTS, "total"]].itertuples(index=False)
        rows = (
            [label, *("" if part != part else f"{part:+.3f}" for part in parts)] for label, *parts in cells
        )
        show_table(["Feature", *map(str.capitalize, PARTS), "Total"], rows)
        for reason in dict.fromkeys(each.missing.values()):
            console.print(reason)


def show_input(found: InputReport) -> None:
    show_table(
        ["Table", "Files", "Rows", "Dropped", "First day", "Last day"],
        ([t.name, t.files, t.rows, sum(t.dropped.values()), t.first_day, t.last_day] for t in found.tables),
    )
    for table in found.tables:
        for reason, count in table.dropped.items():
            sample = next((each for each in table.samples if each["reason"] == reason), {})
            such_as = ", ".join(
                f"{key} {value!r}" for key, value in sample.items() if key != "reason" and value is not None
            )
            console.print(
                plain(
                    f"{table.name}: dropped {count:,}, {reason}"
                    + (f" (such as {such_as})" if such_as else "")
                )
            )
    if found.campaigns:
        show_table(
            ["Campaign", "Views", "Clicks", "Conversions", "Creatives"],
            ([c.campaign_id, c.views, c.clicks, c.conversions, c.creatives] for c in found.campaigns),
        )
        console.print(
            f"{found.ad_users_with_activity:,} of {found.ad_users:,} users with ad events have activity."
        )
    if found.people:
        console.print(f"{found.people.ids:,} ids are {found.people.people:,} people.")
        for line in found.people.refused_links:
            console.print(plain(line))
    for line in found.passed_over:
        console.print(plain(line))
    failed = [finding for finding in found.findings if not finding.passed]
    for finding in failed:
        style = "red" if finding.severity == "error" else "yellow"
        console.print(plain(f"{finding.severity}: {finding.table}: {finding.message}"), style=style)
    if not failed:
        console.print("No faults found.")
