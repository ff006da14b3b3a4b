"""A shop whose activity arrives in a new file each day."""

from pathlib import Path

import pandas as pd

from benchmarks._cases import DAY, Case


def write_history(case: Case, data: Path) -> None:
    """Write the case's data folder, with `activity` as a folder to which later days can be added."""
    case.write(data)
    (folder := data / "input/activity").mkdir()
    (data / "input/activity.parquet").rename(folder / "history.parquet")


def add_day(case: Case, data: Path, day: pd.Timestamp) -> int:
    """Add the file of one day's activity, and return its number of rows."""
    columns = case.known()[0].dropna(axis="columns", how="all").columns
    rows = case.activity.loc[case.activity["timestamp"].between(day, day + DAY, inclusive="left"), columns]
    rows.to_parquet(data / f"input/activity/{day:%Y-%m-%d}.parquet", index=False)
    return len(rows)
