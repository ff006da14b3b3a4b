"""Running the backtest, and its files in `DIR/backtest/`."""

from collections.abc import Sequence
from datetime import date
from math import ceil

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
from conv_assets.stages import build, graph, read_input, scratch_store

PAGE = "backtest.html"
TABLE = "backtest.csv"
ROUNDS = 3
MOST_ROUNDS = 52


def backtest_folder(project: Project) -> Folder:
    """Return the folder that holds the backtest's table and page."""
    return Folder.at(str(project.data / "backtest"))


def read_backtest(project: Project) -> pd.DataFrame:
    """Read the table of the last backtest."""
    with backtest_folder(project).open(TABLE) as file:
        return pd.read_csv(file, dtype={"campaign_id": str}, keep_default_na=False, na_values=[""])


def replay_days(first: int, last: int, horizon: int, rounds: int) -> list[int]:
    """Choose up to `rounds` as-of days from `last` back to `first` at the earliest, and return them in order.

    They are whole weeks apart: a `horizon` of days if there is room, and otherwise as near as they must be.
    """
    weeks = min(ceil(horizon / WEEK), (last - first) // WEEK // rounds)
    return sorted(range(last, first - 1, -WEEK * max(weeks, 1))[:rounds])


def _days(project: Project, end: int, rounds: int, wanted: Sequence[date]) -> list[int]:
    """Return the `wanted` days, or else `rounds` recent ones. Raises `InputError` if the logs are too short for
    them.
    """
    horizon = project.settings.seeds.horizon_days
    begin = logs_begin(project)
    first = begin + WEEK
    last = end - horizon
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
    """Train as of each earlier day, on the events before it, and measure the result on the horizon after.

    It reads today's input, writes `DIR/backtest/`, and leaves the store and the audiences as they were.

    Args:
        project: The project to replay.
        rounds: Without `days`, how many of the latest days that the logs allow to replay.
        days: The as-of days to replay.
        label: The description of example data, for the page.

    Returns:
        The rows of `backtest.csv`: one for each day, campaign, and model or rule.

    Raises:
        InputError: The logs are too short, or nobody who could have been listed converted.
    """
    if not 1 <= rounds <= MOST_ROUNDS or len(days) > MOST_ROUNDS:
        raise InputError(f"A backtest takes from 1 to {MOST_ROUNDS} rounds.")
    with scratch_store(project, "backtest") as work:
        read_input(work)
        end = logs_end(work)
        replays = []
        for day in _days(work, end, rounds, days):
            log.info("Replaying %s", day_date(day))
            build(work, [graph.evaluation.name], day_date(day), is_replay=True)
            replays.append(outcomes(work, end))
    rows = pd.DataFrame([row for replay in replays for row in replay.to_dict("records")], columns=COLUMNS)
    if not rows["converters"].any():
        raise InputError(
            "Nobody who could have been listed converted after the replayed days. Try more rounds."
        )
    figures = rows.columns[rows.columns.str.contains("auc|lift|predicted_converters")]
    rows[figures] = rows[figures].astype(float).round(4)
    rows = rows.astype({"predicted_low": "Int64", "predicted_high": "Int64"})
    page = render_backtest(rows, label)
    folder = backtest_folder(project)
    write_csv(folder, TABLE, rows.assign(served=rows["served"].map({True: "true", False: "false"})))
    folder.replace_bytes(PAGE, page.encode())
    return rows
