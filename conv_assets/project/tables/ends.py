"""The day on which a log ends, which a few misdated rows must not move."""

from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_number
from conv_assets.project.tables.facts import SliceFacts
from conv_assets.project.tables.goals import read_goals

_PACE_DAYS = 28
_SHORTEST_SILENCE = 3
_STRAY_SHARE = 0.02


@dataclass(frozen=True)
class End:
    last_day: int
    later_rows: int
    """How many rows are dated after it all the same."""


def logs_end(scope: Scope) -> int:
    """The first day of which the logs cannot say who converted. With goals, a day of activity says so too."""
    has_goals = bool(read_goals(scope.store.get("campaigns").folder.read_table(tables.ROWS)))
    return max(find_end(scope, log).last_day for log in tables.LOGS if has_goals or log == "ad_events") + 1


def find_end(scope: Scope, log: str) -> End:
    """Of the stored `activity` or `ad_events`. If all its rows lie in the future, it ends today."""
    weeks = map(SliceFacts.of, tables.event_slices(scope, log))
    counts = [each for week in weeks for each in week.daily.items()]
    days, rows = np.array(counts).T
    today = day_number(datetime.now(UTC).date())
    past = days <= today
    last = last_sound_day(days[past], rows[past]) if past.any() else today
    return End(last, int(rows[days > last].sum()))


def last_sound_day(days: np.ndarray, rows: np.ndarray) -> int:
    """The last of these ascending days, unless the log falls silent earlier and only stray rows follow.

    A silence counts if it lasts three days, and twice as long as any before it in the log's last four weeks, so
    that weekends and weekly batches do not. The rows after it are stray if they are at most 2% of what the log's
    pace would have brought by then, and 2% of the rows before. A log that really resumes soon has more.
    """
    total, silences = np.cumsum(rows), np.diff(days) - 1
    for k in np.flatnonzero(silences >= _SHORTEST_SILENCE):
        start = np.searchsorted(days, days[k] - _PACE_DAYS, "right")
        pace = rows[start : k + 1].sum() / min(_PACE_DAYS, days[k] - days[0] + 1)
        usual = silences[max(start - 1, 0) : k].max(initial=0)
        most = _STRAY_SHARE * min(pace * (days[-1] - days[k]), total[k])
        if silences[k] > 2 * usual and total[-1] - total[k] <= most:
            return int(days[k])
    return int(days[-1])
