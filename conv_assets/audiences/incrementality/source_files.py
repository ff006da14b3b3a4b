"""Records which input files the remembered conversions came from, to tell why one has left the log.

A conversion has *aged out* if its file is gone, or now begins after it. If its file still covers its time, or a new
export has taken that file's place, then it was *corrected*.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.ingest.cleaning.screening import stored_file_facts
from conv_assets.project import Scope, tables
from conv_assets.project.ledger import Ledger

SOURCE_FILES = Ledger(
    "source_files",
    pa.schema(
        dict.fromkeys(["log", "file", "reading"], pa.string())
        | dict.fromkeys(["size", "first_us", "last_us", "conversions", "monday", "rows"], pa.int64())
    ),
    loss="conversions that were corrected since the last run count as real",
)
"""One row for each week of each log file, as the last published run read them.

`reading` is a fingerprint of the settings that the file was read with.
"""

_DAY_US = 86_400_000_000


def files_now(scope: Scope) -> pd.DataFrame:
    """Return the ledger's rows for the stored logs."""
    rows = []
    for log in tables.LOGS:
        for file in stored_file_facts(scope, log):
            segments = file.segments.values()
            for monday, week in file.weeks.items():
                rows.append(
                    {
                        "log": log,
                        "file": file.file,
                        "reading": file.reading,
                        "size": file.size,
                        "first_us": min(segment.first_us for segment in segments),
                        "last_us": max(segment.last_us for segment in segments),
                        "conversions": file.conversions,
                        "monday": monday,
                        "rows": week.rows + week.order_rows,
                    }
                )
    return pa.Table.from_pylist(rows, SOURCE_FILES.schema).to_pandas()


@dataclass(frozen=True)
class _Span:
    """The period that a file covered, and the part of it that the input still covers. Times are in microseconds."""

    start: int
    end: int
    covered_from: float
    covered_until: float


def _end_of_lost_weeks(old: pd.DataFrame, new: pd.DataFrame) -> float:
    """Return the end of the old file's first weeks, as far as each has lost most of its rows.

    A few late rows in a new export thus do not pass for a correction of a whole old week.
    """
    before = old.groupby("monday")["rows"].sum()
    now = new.groupby("monday")["rows"].sum().reindex(before.index, fill_value=0)
    lost_weeks = before.index[(now < before / 2).cummin()]
    return (lost_weeks[-1] + 7) * _DAY_US if len(lost_weeks) else -np.inf


def _still_covered(
    old: pd.DataFrame, same_name: pd.DataFrame | None, new_files: pd.DataFrame
) -> tuple[float, float]:
    """Return from when until when an old file's successor covers its rows. Each table has one row for each week.

    The successor is the file of the same name, or else the new files that are read in the same way.
    """
    successor = new_files[new_files["reading"].isin(old["reading"])] if same_name is None else same_name
    successor = successor[successor["last_us"] >= old["first_us"].min()]
    if successor.empty:
        return np.inf, np.inf
    has_same_bytes = same_name is not None and set(old["size"]) == set(successor["size"])
    if has_same_bytes and set(old["reading"]) != set(successor["reading"]):
        return -np.inf, np.inf

    start = successor["first_us"].min() if successor["first_us"].min() > old["first_us"].min() else -np.inf
    if same_name is None or successor["last_us"].max() > old["last_us"].max():
        start = max(start, _end_of_lost_weeks(old, successor))
    # False conversions may have been a file's last rows. A file that has lost whole weeks at its end was cut off.
    return start, (successor["monday"].max() + 7) * _DAY_US


def _spans(before: pd.DataFrame, now: pd.DataFrame, log: str) -> list[_Span]:
    before, now = before[before["log"] == log], now[now["log"] == log]
    present = dict(list(now.groupby("file")))
    new_files = now[~now["file"].isin(before["file"])]
    if log == "ad_events":  # a file of views says nothing about conversions
        before, new_files = before[before["conversions"] > 0], new_files[new_files["conversions"] > 0]
    spans = []
    for name, old in before.groupby("file"):
        start, end = old["first_us"].min() // _DAY_US, old["last_us"].max() // _DAY_US + 1
        spans.append(
            _Span(start * _DAY_US, end * _DAY_US, *_still_covered(old, present.get(name), new_files))
        )
    return spans


def were_corrected(before: pd.DataFrame, now: pd.DataFrame, log: str, times: pd.Series) -> np.ndarray:
    """For conversions at these times that have left this log, return whether they were corrected.

    That is certain only if every file that could have held one still covers its time. In doubt it has aged out.

    Args:
        before: The rows of `SOURCE_FILES` from when the conversions were last in the log.
        now: The result of `files_now`.
        log: The log that they came from: `activity` for those of goals, else `ad_events`.
        times: The time of each.
    """
    moments = times.to_numpy("datetime64[us]").astype(np.int64)
    had_file, has_aged_out = np.zeros((2, len(moments)), bool)
    for span in _spans(before, now, log) if len(moments) else []:
        is_inside = (span.start <= moments) & (moments < span.end)
        had_file |= is_inside
        has_aged_out |= is_inside & ((moments < span.covered_from) | (moments >= span.covered_until))
    return had_file & ~has_aged_out
