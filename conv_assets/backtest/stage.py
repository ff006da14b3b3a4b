"""Runs the backtest and writes `DIR/backtest/`."""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from conv_assets.backtest.outcomes import COLUMNS, outcomes
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.project.tables.ends import logs_end
from conv_assets.report.backtest import render_backtest
from conv_assets.seeds.campaign_logs import logs_begin
from conv_assets.seeds.cutoffs import WEEK
from conv_assets.stages import aside, build, graph, read_input

PAGE, TABLE = "backtest.html", "backtest.csv"
ROUNDS, MOST_ROUNDS = 3, 52


def backtest_folder(project: Project) -> Folder:
    return Folder.at(str(project.data / "backtest"))


def read_backtest(project: Project) -> pd.DataFrame:
    with backtest_folder(project).open(TABLE) as file:
        return pd.read_csv(file, dtype={"campaign_id": str}, keep_default_na=False, na_values=[""])


def replay_days(first: int, last: int, horizon: int, rounds: int) -> list[int]:
    """Up to `rounds` days from `last` back to `first` at the earliest: a horizon apart, or as near as they must be."""
    weeks = min(-(-horizon // WEEK), (last - first) // WEEK // rounds)
    return sorted(range(last, first - 1, -WEEK * max(weeks, 1))[:rounds])


def _days(project: Project, end: int, rounds: int, wanted: Sequence[date]) -> list[int]:
    horizon, begin = project.settings.seeds.horizon_days, logs_begin(project)
    first, last = begin + WEEK, end - horizon
    logs = f"The logs run from {day_date(begin)} to {day_date(end - 1)}"
    need = f"a backtest needs a week before its as-of day and seeds.horizon_days, {horizon}, after it"
    if first > last:
        raise InputError(f"{logs}, and {need}. Add earlier files, or shorten the horizon.")
    if outside := [day for day in wanted if not first <= day_number(day) <= last]:
        raise InputError(
            f"{logs}, and {need}. Choose days from {day_date(first)} to {day_date(last)}, not {outside[0]}."
        )
    return sorted(set(map(day_number, wanted))) or replay_days(first, last, horizon, rounds)


def run_backtest(
    project: Project, rounds: int = ROUNDS, days: Sequence[date] = (), label: str | None = None
) -> pd.DataFrame:
    """Trains as of each earlier day, on the events before it, and judges the result on the horizon after.

    Without `days`, it takes the latest `rounds` that the logs allow. It reads today's input, and leaves the store
    and the audiences as they were. `label` describes example data. Returns the rows of `backtest.csv`.
    """
    if not 1 <= max(rounds, len(days)) <= MOST_ROUNDS or rounds < 1:
        raise InputError(f"A backtest takes from 1 to {MOST_ROUNDS} rounds.")
    with aside(project, "backtest") as work:
        read_input(work)
        end, found = logs_end(work), []
        for day in _days(work, end, rounds, days):
            log.info("Replaying %s", day_date(day))
            build(work, [graph.evaluation.name], day_date(day), is_replay=True)
            found.append(outcomes(work, end))
    rows = pd.DataFrame([row for each in found for row in each.to_dict("records")], columns=COLUMNS)
    if rows.empty:
        raise InputError(
            "Nobody who could have been listed converted after the replayed days. Try more rounds."
        )
    figures = rows.columns[rows.columns.str.contains("auc|lift|predicted")]
    rows[figures] = rows[figures].astype(float).round(4)
    page, folder = render_backtest(rows, label), backtest_folder(project)
    write_csv(folder, TABLE, rows.assign(served=rows["served"].map({True: "true", False: "false"})))
    folder.replace_bytes(PAGE, page.encode())
    return rows
