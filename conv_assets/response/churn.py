"""How fast creative, campaign and conversion ids come and go, which is why a model goes stale."""

import numpy as np
import pandas as pd

from conv_assets.project import Scope, tables
from conv_assets.project.store import Facts, Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.roster import Roster

NAME = "id_churn"
LEVELS = ("creative_id", "campaign_id", "conversion_id")
_QUIET_DAYS = 7


def survival(days: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Kaplan and Meier's share of ids that outlive 0, 1, 2... days. Live ids have lasted `days` so far."""
    at_risk = np.bincount(days)[::-1].cumsum()[::-1]
    return np.cumprod(1 - np.bincount(days, ended) / at_risk)


def _level(lives: pd.DataFrame, first: int, last: int) -> tuple[dict[str, float], np.ndarray]:
    """An id seen in the log's first days may be older than the log, and one seen in its last may live on."""
    quiet = max(1, min(_QUIET_DAYS, (last - first + 1) // 4))
    new, watched = lives[lives["first"] >= first + quiet], last - first + 1 - quiet
    curve = survival((new["last"] - new["first"] + 1).to_numpy(), (new["last"] <= last - quiet).to_numpy())
    live_days = (lives["last"] - lives["first"].clip(lower=first + quiet) + 1).clip(lower=0).sum()
    return {
        "ids": len(lives),
        "new_ids": len(new),
        "new_per_day": len(new) / watched if watched else np.nan,
        "daily_new_share": len(new) / live_days if live_days else np.nan,
        "mean_days_seen": (lives["last"] - lives["first"] + 1).mean(),
        "median_lifetime_days": np.argmax(curve <= 0.5) if (curve <= 0.5).any() else np.nan,
    }, curve


class ChurnFacts(Facts):
    status: str
    rows: int


def write_id_churn(scope: Scope, roster: Roster, folder: Folder) -> ChurnFacts:
    """One row per kind of id: how fast creative, campaign and conversion ids appear, and how long they live.

    `survival.parquet` has the share of new ids alive by age.
    """
    with scope.sql() as sql:
        tables.scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        lives = sql.sql(f"""
            SELECT level, min(day) AS first, max(day) AS last FROM (
                SELECT DISTINCT {", ".join(LEVELS)}, (timestamp::DATE - DATE '1970-01-01')::BIGINT AS day
                FROM ad_events WHERE day < {roster.as_of} AND event <> '{tables.HOLDOUT}'
            ) UNPIVOT (id FOR level IN ({", ".join(LEVELS)})) GROUP BY level, id
        """).df()
    first, last = lives["first"].min(), lives["last"].max()
    levels = {level: _level(own, first, last) for level, own in lives.groupby("level")}
    rows = pd.DataFrame([{"level": level, **facts} for level, (facts, _) in levels.items()])
    alive = [(level, *point) for level, (_, curve) in levels.items() for point in enumerate(curve)]
    folder.write_table(tables.ROWS, rows)
    folder.write_table("survival.parquet", pd.DataFrame(alive, columns=["level", "days", "alive"]))
    write_csv(folder, "output/response/id_churn.csv", rows)
    return ChurnFacts(status="ok" if last > first else "The logs hold only one day.", rows=len(rows))
