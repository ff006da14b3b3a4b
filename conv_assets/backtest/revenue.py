"""What the best users under the objectives "conversions" and "value" spent in the horizon."""

import numpy as np
import pandas as pd

from conv_assets.audiences.values import build_values, read_purchases
from conv_assets.people import People
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_date
from conv_assets.roster import Campaign

COLUMNS = ("revenue", "revenue_by_conversions", "revenue_by_value")


def with_values(
    project: Project, as_of: int, logs_end: int, examples: list[tuple[Campaign, pd.DataFrame]]
) -> list[pd.DataFrame]:
    """Add two columns to each campaign's examples: the user's value `factor` on the as-of day, and their `revenue`.

    The revenue is that of the campaign's horizon, after all refunds up to `logs_end`. It is NaN for a campaign that
    has no conversion with a value in its horizon.
    """
    factors = build_values(project).folder.read_frame(tables.ROWS).set_index("user_id")["factor"]
    with project.sql() as sql:
        read_purchases(project, sql, logs_end)
        later = sql.sql(f"FROM conversions WHERE timestamp >= DATE '{day_date(as_of)}' ORDER BY ALL").df()
    people = People.open(project)
    by_campaign = dict(list(later.groupby("campaign_id")))
    valued = []
    for campaign, rows in examples:
        horizon_end = pd.Timestamp(day_date(as_of + campaign.settings(project.settings.seeds).horizon_days))
        conversions = by_campaign.get(campaign.id, later[:0])
        spent = conversions[conversions["timestamp"] < horizon_end].groupby("user_id")["revenue"].sum()
        revenue = np.nan
        if len(spent):
            revenue = people.person_ids(rows["user_id"]).map(spent).fillna(0).where(rows["label"], 0)
        valued.append(rows.assign(factor=rows["user_id"].map(factors).fillna(1), revenue=revenue))
    return valued


def revenue_found(rows: pd.DataFrame, probabilities: np.ndarray, reach: float) -> dict[str, float]:
    """Return `COLUMNS`: the revenue of all users, and of the best share `reach` of them under each objective.

    `rows` come from `with_values`, and `probabilities` are their chances of converting.
    """

    def of_best(worths: np.ndarray) -> float:
        ranked = rows.iloc[np.lexsort([rows["draw"], -worths])]
        is_reached = ranked["weight"].cumsum() <= reach * rows["weight"].sum()
        # A product, so that an unknown revenue stays unknown even if nobody is reached.
        return ranked["revenue"].mul(is_reached).sum(min_count=1)

    best = map(of_best, (probabilities, probabilities * rows["factor"].to_numpy()))
    return dict(zip(COLUMNS, np.round([rows["revenue"].sum(min_count=1), *best], 2), strict=True))
