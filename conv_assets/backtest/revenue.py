"""What the best users under the objectives "conversions" and "value" spent in the horizon."""

from collections import defaultdict

import numpy as np
import pandas as pd

from conv_assets.audiences.values import build_values, read_purchases
from conv_assets.people import People
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.roster import Campaign

COLUMNS = ("revenue", "revenue_by_conversions", "revenue_by_value")


def with_values(
    project: Project, as_of: int, logs_end: int, due: list[tuple[Campaign, pd.DataFrame]]
) -> list[pd.DataFrame]:
    """Each campaign's rows, with the user's value `factor` as of that day, and their `revenue` after all refunds.

    The revenue is NaN for a campaign that has no conversion with a value in its horizon.
    """
    factors = build_values(project).folder.read_frame(tables.ROWS).set_index("user_id")["factor"]
    with project.sql() as sql:
        read_purchases(project, sql, logs_end)
        later = sql.sql(f"FROM conversions WHERE timestamp >= DATE '{day_date(as_of)}' ORDER BY ALL").df()
    people = People.open(project)
    by_campaign, found = defaultdict(lambda: later[:0], list(later.groupby("campaign_id"))), []
    for campaign, rows in due:
        own, horizon = by_campaign[campaign.id], campaign.settings(project.settings.seeds).horizon_days
        spent = (
            own[own["timestamp"] < pd.Timestamp(day_date(as_of + horizon))]
            .groupby("user_id")["revenue"]
            .sum()
        )
        revenue = (
            people.person_ids(rows["user_id"]).map(spent).fillna(0) * rows["label"] if len(spent) else np.nan
        )
        found.append(rows.assign(factor=rows["user_id"].map(factors).fillna(1), revenue=revenue))
    return found


def revenue_found(rows: pd.DataFrame, probabilities: np.ndarray, reach: float) -> dict[str, float]:
    """`COLUMNS`: the revenue of all users, and of the best `reach` of them under each objective."""

    def of_best(worths: np.ndarray) -> float:
        ranked = rows.iloc[np.lexsort([rows["draw"], -worths])]
        return (
            ranked["revenue"].mul(ranked["weight"].cumsum() <= reach * rows["weight"].sum()).sum(min_count=1)
        )

    best = map(of_best, (probabilities, probabilities * rows["factor"].to_numpy()))
    return dict(zip(COLUMNS, np.round([rows["revenue"].sum(min_count=1), *best], 2), strict=True))
