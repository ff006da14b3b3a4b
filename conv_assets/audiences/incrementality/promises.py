"""Compares the conversions that each week's audience was expected to bring with those that it did."""

import pandas as pd

from conv_assets.audiences.incrementality.record import AUDIENCE, Record
from conv_assets.project.basics.days import day_date

COLUMNS = [
    *("campaign_id", "as_of", "users", "horizon_days", "days"),
    *("promised", "promised_so_far", "delivered"),
]


def promised_and_delivered(
    lists: pd.DataFrame, assignments: pd.DataFrame, conversions: pd.DataFrame, end: int
) -> pd.DataFrame:
    """Return one campaign's `lists`, with their figures for the `days` of their horizon before the day `end`.

    A score is the chance of converting within the horizon. Over part of it, that chance is taken to be spread evenly.
    """
    lists = lists.assign(days=(end - lists["as_of"]).clip(0, lists["horizon_days"]))
    lists["promised_so_far"] = lists["promised"]
    members = assignments[assignments["group"] == AUDIENCE]
    for open_list in lists[lists["delivered"].isna()].itertuples():
        listed = members[members["list"] == open_list.list].drop_duplicates("user")
        scores = listed["score"].astype(float)
        in_time = (conversions["day"] - open_list.as_of).between(0, open_list.days - 1)
        lists.loc[open_list.Index, ["users", "promised", "promised_so_far", "delivered"]] = [
            len(listed),
            scores.sum(),
            (1 - (1 - scores) ** (open_list.days / open_list.horizon_days)).sum(),
            listed["user"].isin(conversions.loc[in_time, "user"]).sum(),
        ]
    return lists


def promised_table(record: Record, conversions: pd.DataFrame, end: int) -> pd.DataFrame:
    """Return `promised.csv`: one row per campaign and as-of day, for the list that was last in service."""
    lists = record.lists[record.lists["is_final"] & record.lists["is_forecast"]]
    by_campaign = dict(list(conversions.groupby("campaign_id")))
    tables = [
        promised_and_delivered(
            campaign_lists, record.read(campaign_id), by_campaign.get(campaign_id, conversions[:0]), end
        )
        for campaign_id, campaign_lists in lists.groupby("campaign_id")
    ]
    rows = pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)
    rows = rows[COLUMNS].sort_values(COLUMNS[:2]).astype({"users": int, "delivered": int})
    return rows.assign(as_of=rows["as_of"].map(day_date))
