"""How fast creative, campaign and conversion ids come and go, which is why a model goes stale."""

import numpy as np
import pandas as pd

from conv_assets.project import Scope, tables
from conv_assets.project.inputs import Log
from conv_assets.project.store import Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.roster import Roster

LEVELS = ("creative_id", "campaign_id", "conversion_id")
_QUIET_DAYS = 7


def survival(days: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Return the Kaplan-Meier estimate of the share of ids that outlive 0, 1, 2... days.

    Args:
        days: (ids,). Each id's lifetime, or its age so far if it is still live.
        ended: (ids,). Whether the id's life has ended.
    """
    at_risk = np.bincount(days)[::-1].cumsum()[::-1]
    return np.cumprod(1 - np.bincount(days, ended) / at_risk)


def _summarise_level(lives: pd.DataFrame, first: int, last: int) -> tuple[dict[str, float], np.ndarray]:
    """Return the figures and the survival curve of one kind of id, from the `first` and `last` day of each.

    The log runs from day `first` to day `last`. An id seen in its first days may be older than the log, and does not
    count as new. One seen in its last days may live on, and does not count as ended.
    """
    margin_days = max(1, min(_QUIET_DAYS, (last - first + 1) // 4))
    new = lives[lives["first"] >= first + margin_days]
    watched_days = last - first + 1 - margin_days
    curve = survival(
        (new["last"] - new["first"] + 1).to_numpy(), (new["last"] <= last - margin_days).to_numpy()
    )
    live_days = (lives["last"] - lives["first"].clip(lower=first + margin_days) + 1).clip(lower=0).sum()
    figures = {
        "ids": len(lives),
        "new_ids": len(new),
        "new_per_day": len(new) / watched_days if watched_days else np.nan,
        "daily_new_share": len(new) / live_days if live_days else np.nan,
        "mean_days_seen": (lives["last"] - lives["first"] + 1).mean(),
        "median_lifetime_days": np.argmax(curve <= 0.5) if (curve <= 0.5).any() else np.nan,
    }
    return figures, curve


class ChurnFacts(Facts):
    """The facts of `id_churn`. `status` is "ok", or says why the figures mean little."""

    status: str
    rows: int


def write_id_churn(scope: Scope, ad_events: Log, roster: Roster, folder: Folder) -> ChurnFacts:
    """Write the lifetimes of the ids in the events before the as-of day, with one row for each of `LEVELS`."""
    with scope.sql() as sql:
        ad_events.scan(sql)
        lives = sql.sql(f"""
            SELECT level, min(day) AS first, max(day) AS last FROM (
                SELECT DISTINCT {", ".join(LEVELS)}, (timestamp::DATE - DATE '1970-01-01')::BIGINT AS day
                FROM ad_events WHERE day < {roster.as_of} AND event <> '{tables.HOLDOUT}'
            ) UNPIVOT (id FOR level IN ({", ".join(LEVELS)})) GROUP BY level, id
        """).df()
    first = lives["first"].min()
    last = lives["last"].max()
    levels = {
        level: _summarise_level(level_lives, first, last) for level, level_lives in lives.groupby("level")
    }
    rows = pd.DataFrame([{"level": level, **facts} for level, (facts, _) in levels.items()])
    alive = [(level, *point) for level, (_, curve) in levels.items() for point in enumerate(curve)]
    folder.write_table(tables.ROWS, rows)
    folder.write_table("survival.parquet", pd.DataFrame(alive, columns=["level", "days", "alive"]))
    write_csv(folder, "output/response/id_churn.csv", rows)
    return ChurnFacts(status="ok" if last > first else "The logs hold only one day.", rows=len(rows))
