"""Finds the day on which a log ends, in a way that a few misdated rows cannot move."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_number
from conv_assets.project.tables.facts import SliceFacts
from conv_assets.project.tables.goals import read_goals

_PACE_DAYS = 28
_SHORTEST_SILENCE_DAYS = 3
_STRAY_SHARE = 0.02


@dataclass(frozen=True)
class LogEnd:
    """The number of the day on which a log ends."""

    last_day: int
    later_rows: int
    """The number of stray rows that are dated after that day."""


def logs_end(scope: Scope) -> int:
    """Return the first day for which the logs do not show who converted. With goals, `activity` shows that too."""
    has_goals = bool(read_goals(scope.store.get("campaigns").folder.read_table(tables.ROWS)))
    return max(find_end(scope, log).last_day for log in tables.LOGS if has_goals or log == "ad_events") + 1


def find_end(scope: Scope, log: str) -> LogEnd:
    """Return the end of the stored `activity` or `ad_events`. If all its rows lie in the future, it ends today."""
    weeks = map(SliceFacts.of, tables.event_slices(scope, log))
    counts = [day_and_rows for week in weeks for day_and_rows in week.rows_by_day.items()]
    days, rows = np.array(counts).T
    today = day_number(datetime.now(UTC).date())
    past = days <= today
    last = last_reliable_day(days[past], rows[past]) if past.any() else today
    return LogEnd(last, int(rows[days > last].sum()))


def last_reliable_day(days: np.ndarray, rows: np.ndarray) -> int:
    """Return the last of these days, unless the log falls silent earlier and only stray rows follow.

    `days` are the ascending day numbers that have rows, and `rows` is the number of rows on each.

    A silence counts if it lasts three days, and twice as long as any before it in the log's last four weeks, so
    that weekends and weekly batches do not. The rows after it are stray if they are at stray_limit 2% of what the log's
    pace would have brought by then, and 2% of the rows before. A log that really resumes soon has more.
    """
    total = np.cumsum(rows)
    silences = np.diff(days) - 1
    for before in np.flatnonzero(silences >= _SHORTEST_SILENCE_DAYS):
        start = np.searchsorted(days, days[before] - _PACE_DAYS, "right")
        pace = rows[start : before + 1].sum() / min(_PACE_DAYS, days[before] - days[0] + 1)
        usual_silence = silences[max(start - 1, 0) : before].max(initial=0)
        stray_limit = _STRAY_SHARE * min(pace * (days[-1] - days[before]), total[before])
        if silences[before] > 2 * usual_silence and total[-1] - total[before] <= stray_limit:
            return int(days[before])
    return int(days[-1])
