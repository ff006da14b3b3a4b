"""What the command line prints: progress, and tables of results."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conv_assets import backtest, study, tables
from conv_assets.audiences import score_period
from conv_assets.basics.days import day_date
from conv_assets.basics.progress import log
from conv_assets.evaluation.rules import RULES
from conv_assets.explanation import PARTS, UserExplanation
from conv_assets.ingest import InputReport
from conv_assets.project import Project
from conv_assets.publishing import History
from conv_assets.publishing.contents import some
from conv_assets.report.backtest import summary
from conv_assets.report.study import TOPICS
from conv_assets.report.study_tables import headlines
from conv_assets.roster import read_roster

_MOST_ROWS = 60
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


def show_results(project: Project, only: Sequence[str]) -> None:
    roster, rows = read_roster(project), []
    for campaign in roster.active:
        if only and not {campaign.id, campaign.key} & set(only):
            continue
        models = (
            project.store.get(f"evaluation/{campaign.key}").folder.read_frame(tables.ROWS).set_index("model")
        )
        served = models[models["served"]].iloc[0]
        interval = (
            "" if _auc(served["auc"]) == "-" else f" ({served['auc_low']:.2f}-{served['auc_high']:.2f})"
        )
        others = [_auc(models.at[model, "auc"]) for model in ("local", "merge")]
        others.append(_auc(models.loc[list(RULES), "auc"].max()))
        interval += "*" * bool(interval and served["tested_on"] == "user_folds")
        size = project.store.get(f"audience/{campaign.key}").meta["rows"]
        rows.append(
            [
                campaign.id,
                served.name,
                int(served["positives"]),
                _auc(served["auc"]) + interval,
                *others,
                size,
            ]
        )
    show_table(
        ["Campaign", "Served", "Conv.", "AUC (95%)", "Local", "Merge", "Best\nrule", "Users"], rows, left=2
    )
    folds = " *: on other users of the same days, which may flatter." * any(
        str(row[3]).endswith("*") for row in rows
    )
    console.print(plain(f"AUC is measured on later days than the fit learned from.{folds}"))
    show_periods(project)
    console.print(f"As of {day_date(roster.as_of)}. Report: {project.output.url('report.html')}")


def show_history(history: History) -> None:
    rows = []
    for run in reversed(history.runs):
        state = (
            "in service" if run.number == history.serving else "rolled back" if run.rolled_back else "kept"
        )
        kind = ("backfill" if run.facts["backfill"] else "full") + ", forced" * bool(run.facts["overridden"])
        users = sum(audience.meta["rows"] for audience in run.audiences)
        when = day_date(run.as_of), run.facts["published_at"]
        rows.append([run.number, state, kind, *when, len(run.audiences), users])
    show_table(["Run", "State", "Kind", "As of", "Published", "Audiences", "Users"], rows, left=5)


def show_study(project: Project) -> None:
    results = study.read_results(project)
    for table in headlines(results):
        show_table(list(table), table.itertuples(index=False))
    for name, (title, _, reason) in TOPICS.items():
        if name not in results:
            console.print(f"{title}: not measured. {reason}")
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
    for line in found.passed_over:
        console.print(plain(line))
    failed = [finding for finding in found.findings if not finding.passed]
    for finding in failed:
        style = "red" if finding.severity == "error" else "yellow"
        console.print(plain(f"{finding.severity}: {finding.table}: {finding.message}"), style=style)
    if not failed:
        console.print("No faults found.")
