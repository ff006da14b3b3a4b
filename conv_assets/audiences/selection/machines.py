"""Finds the users whose volume of activity marks them as robots. What they buy does not count towards it."""

from functools import partial

import numpy as np
import pandas as pd

from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.settings.audience import AudienceSettings

_HEAVY_QUANTILE = 0.95
_ALWAYS_HUMAN_EVENTS = 200
_BUYING = r"purchas|order|buy|bought|transaction|sale|checkout|paid|payment|invoice|refund|return"


def _is_over(volumes: pd.DataFrame, daily: int, total: float) -> np.ndarray:
    return ((volumes["busiest_day_events"] > daily) | (volumes["events"] > total)).to_numpy()


def _browsing_volumes(scope: Scope, profiles: Profiles, user_ids: pd.Series) -> pd.DataFrame:
    """Return these users' `events` and `busiest_day_events` in the profile window, without their purchases.

    A purchase is a row whose kind says so, or that has a value and no kind. Rows with an item but no kind
    or URL may be the lines of an order, so those of one moment count as one event.
    """
    end = profiles.facts.as_of
    start = end - profiles.facts.profile_days
    with scope.sql() as sql:
        People.open(scope).scan(sql, "activity", tables.event_slices(scope, "activity"))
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


def _event_counts(profiles: Profiles, shard: int) -> pd.Series:
    """Return how many of the shard's active users have each number of events."""
    events = profiles.users(shard)["events"]
    return events[events > 0].value_counts()


def _suspects(profiles: Profiles, limits: tuple[int, float], shard: int) -> pd.Series:
    """Return the ids of the shard's users who are over a limit when their purchases are counted too."""
    users = profiles.users(shard)
    return users["user_id"][_is_over(users, *limits)]


def find_machines(scope: Scope, profiles: Profiles, settings: AudienceSettings) -> pd.Series:
    """Return the ids of those who have too many events in a day, or far more than the network's heavy users.

    The profiles count all events. The log is read only for those whom these counts put over a limit.
    """
    shards = range(profiles.shards)
    histogram = pd.concat(scope.engine.map(partial(_event_counts, profiles), shards)).groupby(level=0).sum()
    position = np.searchsorted(histogram.cumsum(), int(_HEAVY_QUANTILE * (histogram.sum() - 1)), "right")
    heavy_user_events = histogram.index[position] if len(histogram) else 0
    limits = (
        settings.max_daily_events,
        max(settings.max_volume_ratio * heavy_user_events, _ALWAYS_HUMAN_EVENTS),
    )
    suspects = pd.concat(scope.engine.map(partial(_suspects, profiles, limits), shards))
    if suspects.empty:
        return suspects
    volumes = _browsing_volumes(scope, profiles, suspects)
    return volumes["user_id"][_is_over(volumes, *limits)]
