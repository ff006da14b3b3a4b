"""What daily lists find against weekly ones, in a replay of the GA4 store.

The campaigns are any order, and the eight categories that sold best before the replay. The input gains one day at a
time. On Mondays conv-assets trains, and on the other days it refreshes. The weekly list is Monday's, kept all week. The
daily list is that of each morning. Both have the same size and the same models.

A list *finds* a buyer if it holds them on the morning of the day on which they first meet the campaign's goal. No ad
was shown, so this says whom a list could have reached in time, and not what ads would add. The 95% intervals resample
buyers, each with all their campaigns. They hold for these weeks, and do not cover how one week differs from another.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks._cases import DAY, Case, categories, read_activity
from benchmarks._days import add_day, write_history
from conv_assets.project import Project
from conv_assets.publishing import History
from conv_assets.stages import Runner, RunOptions

_FIRST_MONDAY = pd.Timestamp("2021-01-04")
_PAIR = ["campaign_id", "user_id"]
_RESAMPLES = 2000


def _replay(case: Case, data: Path, days: pd.DatetimeIndex, count: int) -> tuple[list[pd.MultiIndex], int]:
    """Return each morning's pairs of campaign and member, and on how many mornings a guard had to be overridden."""
    write_history(case, data)
    (data / "settings.toml").write_text(f"[audience]\ncount = {count}\n")
    project, lists, forced = Project.open(data), [], 0
    for day in days:
        options = RunOptions.refresh(day.date()) if day.weekday() else RunOptions(as_of=day.date())
        Runner(project, options).run_and_publish(force=True)
        forced += bool(History.read(project).runs[-1].facts["overridden"])
        lists.append(pd.MultiIndex.from_frame(pd.read_parquet(data / "output/audiences.parquet")[_PAIR]))
        add_day(case, data, day)
    return lists, forced


def _first_purchases(case: Case, days: pd.DatetimeIndex, lists: list[pd.MultiIndex]) -> pd.DataFrame:
    """Return a row for each campaign and new buyer: whether they were `known` that morning, and on either list."""
    first_days = case.ad_events.groupby(_PAIR)["timestamp"].min().dt.floor("D")
    first_seen = case.activity.groupby("user_id")["timestamp"].min()
    by_day = []
    for number, day in enumerate(days):
        pairs = first_days.index[first_days == day]
        user_ids = pairs.get_level_values("user_id")
        found = {"weekly": pairs.isin(lists[number - day.weekday()]), "daily": pairs.isin(lists[number])}
        known = (first_seen[user_ids] < day).to_numpy()
        by_day.append(pd.DataFrame({"user_id": user_ids, "week": number // 7, "known": known, **found}))
    return pd.concat(by_day)


def _figures(purchases: pd.DataFrame) -> dict[str, Any]:
    by_buyer = purchases.groupby("user_id")[["weekly", "daily"]].sum().to_numpy()
    weights = np.random.default_rng(0).multinomial(
        len(by_buyer), np.full(len(by_buyer), 1 / len(by_buyer)), _RESAMPLES
    )
    weekly, daily = (weights @ by_buyer).T
    found = purchases[["known", "weekly", "daily"]].sum()
    return {
        "first_purchases": len(purchases),
        "buyers": len(by_buyer),
        "known_that_morning": int(found["known"]),
        "found_by_weekly": int(found["weekly"]),
        "found_by_daily": int(found["daily"]),
        "ratio": round(found["daily"] / found["weekly"], 2),
        "ratio_interval": np.quantile(daily / np.maximum(weekly, 1), [0.025, 0.975]).round(2).tolist(),
    }


def _left_a_day(days: pd.DatetimeIndex, lists: list[pd.MultiIndex], is_training: bool) -> float | None:
    """Return the mean share of the members who left overnight, at a training or at a refresh."""
    shares = [
        1 - lists[number - 1].isin(lists[number]).mean()
        for number, day in enumerate(days)
        if number and (day.weekday() == 0) == is_training
    ]
    return round(float(np.mean(shares)), 3) if shares else None


def main(shared: Path = Path("../shared/data"), weeks: int = 3, count: int = 5000) -> dict[str, Any]:
    """--shared holds ga4-store/. Each list has --count members. The log's purchases name items for three --weeks."""
    case = categories(read_activity("ga4-store", shared), _FIRST_MONDAY, count=8)
    days = pd.date_range(_FIRST_MONDAY, periods=7 * weeks, freq=DAY)
    with tempfile.TemporaryDirectory() as scratch:
        lists, forced = _replay(case, Path(scratch), days, count)
    purchases = _first_purchases(case, days, lists)
    return {
        **_figures(purchases),
        "by_week": purchases.groupby("week")[["weekly", "daily"]].sum().to_dict("list"),
        "left_at_a_refresh": _left_a_day(days, lists, is_training=False),
        "left_at_a_training": _left_a_day(days, lists, is_training=True),
        "forced_days": forced,
    }
