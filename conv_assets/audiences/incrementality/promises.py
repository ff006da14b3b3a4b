"""Compares the conversions that each week's audience was expected to bring with those that it did."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.incrementality.record import AUDIENCE, Record
from conv_assets.audiences.track_record import forecast_errors
from conv_assets.maths.count_interval import count_interval
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date, day_number
from conv_assets.project.tables.facts import LogFacts

COLUMNS = [
    *("campaign_id", "as_of", "users", "horizon_days", "days"),
    *("promised", "promised_so_far", "delivered"),
]
_DAYS_TO_START = 7
"""A list counts as shown if its campaign had begun within this many days of it."""
_EVENT_DAYS = """
    SELECT campaign_id, timestamp::DATE - DATE '1970-01-01' AS day, bool_or(event IN ('view', 'click')) AS has_ads
    FROM ad_events GROUP BY ALL
"""


def promised_and_delivered(
    lists: pd.DataFrame, assignments: pd.DataFrame, conversions: pd.DataFrame, end: int
) -> pd.DataFrame:
    """Return one campaign's `lists`, with their figures for the `days` of their horizon before the day `end`.

    A score is the chance of converting within the horizon. Over part of it, that chance is taken to be spread evenly.
    """
    # NumPy has far less overhead than pandas for each of many small lists, and every refresh goes through them all.
    numbers, as_of, horizons = (lists[name].to_numpy() for name in ("list", "as_of", "horizon_days"))
    days = np.clip(end - as_of, 0, horizons)
    figures = np.column_stack([lists[name] for name in ("users", "promised", "promised", "delivered")])
    is_member = (assignments["group"] == AUDIENCE).to_numpy()
    list_numbers, users, all_scores = (assignments[name].to_numpy() for name in ("list", "user", "score"))
    converters, conversion_days = conversions["user"].to_numpy(), conversions["day"].to_numpy()
    for row in np.flatnonzero(lists["delivered"].isna()):
        is_listed = is_member & (list_numbers == numbers[row])
        listed, first_rows = np.unique(users[is_listed], return_index=True)
        scores = all_scores[is_listed][first_rows].astype(float)
        in_time = (as_of[row] <= conversion_days) & (conversion_days < as_of[row] + days[row])
        so_far = 1 - (1 - scores) ** (days[row] / horizons[row])
        figures[row] = len(listed), scores.sum(), so_far.sum(), np.isin(listed, converters[in_time]).sum()
    outcomes = pd.DataFrame(figures, lists.index, ["users", "promised", "promised_so_far", "delivered"])
    return pd.concat([lists[["campaign_id", "as_of", "horizon_days"]], outcomes], axis=1).assign(days=days)


def was_shown(promise: Mapping[Any, int], event_days: pd.DataFrame, log_start: int) -> bool:
    """Return whether the campaign was running while a list was in service, so that its promise can be judged.

    A campaign begins with its first view or click or, if none is ever logged, with its first conversion. One whose ads
    are logged was paused if the list's whole period has no event.

    Args:
        promise: The list's `as_of`, `days` and `delivered`.
        event_days: The `day` of each of the campaign's events, and whether it `has_ads`.
        log_start: The log's first day. An older list counts as shown if it delivered anything.
    """
    as_of = promise["as_of"]
    if as_of + _DAYS_TO_START <= log_start:
        return promise["delivered"] > 0
    days, ad_days = event_days["day"], event_days.loc[event_days["has_ads"], "day"]
    if ad_days.empty:
        return bool((days < as_of + _DAYS_TO_START).any())
    return bool(
        ad_days.min() < as_of + _DAYS_TO_START and days.between(as_of, as_of + promise["days"] - 1).any()
    )


def _shown(scope: Scope, rows: pd.DataFrame, end: int) -> list[bool]:
    if rows.empty:
        return []
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        event_days = sql.sql(_EVENT_DAYS).filter(f"day < {end}").df()
    by_campaign = dict(list(event_days.groupby("campaign_id")))
    log_start = LogFacts.of(scope.store.get("ad_events")).first_day
    return [
        was_shown(row, by_campaign.get(row["campaign_id"], event_days[:0]), log_start)
        for row in rows.to_dict("records")
    ]


def promised_table(record: Record, conversions: pd.DataFrame, end: int) -> pd.DataFrame:
    """Return the `COLUMNS` of `promised.csv`: one row per campaign and as-of day, for the list last in service."""
    lists = record.lists[record.lists["is_final"] & record.lists["is_forecast"]]
    by_campaign = dict(list(conversions.groupby("campaign_id")))
    parts = [
        promised_and_delivered(
            campaign_lists, record.read(campaign_id), by_campaign.get(campaign_id, conversions[:0]), end
        )
        for campaign_id, campaign_lists in lists.groupby("campaign_id")
    ]
    rows = pd.concat(parts) if parts else pd.DataFrame(columns=COLUMNS)
    rows = rows[COLUMNS].sort_values(COLUMNS[:2]).astype({"users": int, "delivered": int})
    return rows.assign(as_of=rows["as_of"].map(day_date))


def with_intervals(scope: Scope, promised: pd.DataFrame, end: int) -> pd.DataFrame:
    """Add what each promise is judged by: the 80% interval of `promised_so_far`, and whether the list was `shown`."""
    rows = promised.assign(as_of=promised["as_of"].map(day_number))
    errors = forecast_errors(scope)
    intervals = [
        count_interval(row["promised_so_far"], errors.get((row["campaign_id"], row["as_of"])))
        for row in rows.to_dict("records")
    ]
    return promised.assign(
        promised_low=[low for low, _ in intervals],
        promised_high=[high for _, high in intervals],
        shown=_shown(scope, rows, end),
    )
