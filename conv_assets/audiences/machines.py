"""Users whose volume of activity marks them as robots. What they buy does not count towards it."""

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.features.profiles import Profiles
from conv_assets.project import Scope
from conv_assets.settings.audience import AudienceSettings

_HEAVY_QUANTILE = 0.95
_ALWAYS_HUMAN_EVENTS = 200
_BUYING = r"purchas|order|buy|bought|transaction|sale|checkout|paid|payment|invoice|refund|return"


def _is_over(volumes: pd.DataFrame, daily: int, total: float) -> np.ndarray:
    return ((volumes["busiest_day_events"] > daily) | (volumes["events"] > total)).to_numpy()


def _browsing(scope: Scope, profiles: Profiles, user_ids: pd.Series) -> pd.DataFrame:
    """These users' `events` and `busiest_day_events` in the profile window, without their purchases.

    A purchase is a row whose kind says so, or that has a value and no kind. Rows with an item but no kind
    or URL may be the lines of an order, so those of one moment count as one event.
    """
    end = profiles.artifact.meta["as_of"]
    start = end - profiles.artifact.meta["profile_days"]
    with scope.sql() as sql:
        tables.scan(sql, "activity", tables.event_slices(scope, "activity"))
        sql.register("suspects", user_ids.astype("string").to_frame("user_id"))
        return sql.sql(f"""
            SELECT user_id, sum(events) AS events, max(events) AS busiest_day_events FROM (
                SELECT user_id, count_if(NOT is_line) + count(DISTINCT timestamp) FILTER (is_line) AS events
                FROM (
                    SELECT user_id, timestamp, item_id NOT NULL AND kind IS NULL AND url IS NULL AS is_line
                    FROM activity SEMI JOIN suspects USING (user_id)
                    WHERE timestamp >= DATE '{day_date(start)}' AND timestamp < DATE '{day_date(end)}'
                        AND NOT regexp_matches(coalesce(kind, ''), '{_BUYING}', 'i')
                        AND NOT (kind IS NULL AND coalesce(value, 0) <> 0)
                ) GROUP BY user_id, timestamp::DATE
            ) GROUP BY user_id
        """).df()


def find_machines(
    scope: Scope, profiles: Profiles, users: pd.DataFrame, settings: AudienceSettings
) -> pd.Series:
    """The ids of those `users` who have too many events in a day, or far more than the network's heavy users.

    `users` has the columns of `Profiles.users`, which count all events. The log is read only for those whom
    these counts put over a limit.
    """
    events = users["events"].to_numpy()
    heavy = np.quantile(events[events > 0], _HEAVY_QUANTILE, method="lower") if events.any() else 0
    limits = settings.max_daily_events, max(settings.max_volume_ratio * heavy, _ALWAYS_HUMAN_EVENTS)
    suspects = users["user_id"][_is_over(users, *limits)]
    if suspects.empty:
        return suspects
    volumes = _browsing(scope, profiles, suspects)
    return volumes["user_id"][_is_over(volumes, *limits)]
