"""What each week's audience promised, and what it delivered."""

import pandas as pd

from conv_assets.audiences.incrementality.record import AUDIENCE, Record
from conv_assets.project.basics.days import day_date

COLUMNS = [
    *("campaign_id", "as_of", "users", "horizon_days", "days"),
    *("promised", "promised_so_far", "delivered"),
]


def kept_promises(
    lists: pd.DataFrame, assignments: pd.DataFrame, conversions: pd.DataFrame, end: int
) -> pd.DataFrame:
    """One campaign's `lists`, with their figures for the `days` of their horizon that lie before the day `end`.

    A score is the chance of converting within the horizon. Over part of it, that chance is taken to be spread evenly.
    """
    lists = lists.assign(days=(end - lists["as_of"]).clip(0, lists["horizon_days"]))
    lists["promised_so_far"] = lists["promised"]
    members = assignments[assignments["group"] == AUDIENCE]
    for each in lists[lists["delivered"].isna()].itertuples():
        own = members[members["list"] == each.list].drop_duplicates("user")
        scores, in_time = (
            own["score"].astype(float),
            (conversions["day"] - each.as_of).between(0, each.days - 1),
        )
        lists.loc[each.Index, ["users", "promised", "promised_so_far", "delivered"]] = [
            len(own),
            scores.sum(),
            (1 - (1 - scores) ** (each.days / each.horizon_days)).sum(),
            own["user"].isin(conversions.loc[in_time, "user"]).sum(),
        ]
    return lists


def promised_table(record: Record, conversions: pd.DataFrame, end: int) -> pd.DataFrame:
    """One row per campaign and as-of day, for the list that was last in service."""
    lists = record.lists[record.lists["is_final"] & record.lists["is_forecast"]]
    by_campaign = dict(list(conversions.groupby("campaign_id")))
    tables = [
        kept_promises(own, record.read(campaign_id), by_campaign.get(campaign_id, conversions[:0]), end)
        for campaign_id, own in lists.groupby("campaign_id")
    ]
    rows = pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)
    rows = rows[COLUMNS].sort_values(COLUMNS[:2]).astype({"users": int, "delivered": int})
    return rows.assign(as_of=rows["as_of"].map(day_date))
