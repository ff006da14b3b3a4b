"""Gives a time of day to conversions that have only a date, as in an export of orders.

Read as midnight, such a conversion would come before the ads of its own day, and no ad could take credit for
it. So it is placed at the user's last view or click of that campaign on that day. With none, it stays at
midnight, where the ads of earlier days reach it best. A conversion at exactly midnight is taken to be one of
these, since tools write a bare date that way. A holdout places it as a view does, so that held-out and shown
users are counted alike.

It takes two steps. Cleaning moves the conversion to the last microsecond of its day, which puts it in the same
week as the day's ads and lets it find its campaign. Writing the week then moves it back.
"""

import duckdb

from conv_assets.project.settings.ingest import IngestSettings
from conv_assets.project.tables.sql import literal

_REST_OF_DAY = "INTERVAL '23:59:59.999999'"
_QUARTER_HOUR = 900_000_000
"""In microseconds. Every zone's midnight falls on one."""
_IS_DATED = f"event = 'conversion' AND (epoch_us(timestamp) + 1) % {_QUARTER_HOUR} = 0"


def zones(settings: IngestSettings) -> list[str]:
    """Return the time zones in which a midnight may stand for a bare date."""
    return sorted({"UTC", settings.time_zone, *(source.time_zone for source in settings.sources)})


def _is_midnight(time: str, zones: list[str]) -> str:
    clocks = [time if zone == "UTC" else f"timezone({literal(zone)}, {time}::TIMESTAMPTZ)" for zone in zones]
    midnight = " OR ".join(f"{clock}::TIME = '00:00'" for clock in clocks)
    return f"CASE WHEN epoch_us({time}) % {_QUARTER_HOUR} = 0 THEN {midnight} ELSE false END"


def at_end_of_day(zone: str) -> str:
    """Take the first step: return SQL for the `timestamp` of a row of `ad_events` in a file of this time zone."""
    dated = f"event = 'conversion' AND {_is_midnight('timestamp', [zone])}"
    return f"CASE WHEN {dated} THEN timestamp + {_REST_OF_DAY} ELSE timestamp END"


def _placed(conversions: str, events: str) -> str:
    """Return a query that moves each conversion to the last ad from its `_earliest` to its `timestamp`.

    Without such an ad, it goes to `_earliest`. Both arguments are queries.
    """
    return f"""
        SELECT c.* EXCLUDE (_earliest) REPLACE (greatest(_earliest, ad.timestamp) AS timestamp)
        FROM ({conversions}) AS c ASOF LEFT JOIN (
            SELECT user_id, campaign_id, timestamp FROM ({events})
            SEMI JOIN (FROM ({conversions}) WHERE _earliest < timestamp) USING (user_id, campaign_id)
            WHERE event <> 'conversion'
        ) AS ad ON c.user_id = ad.user_id AND c.campaign_id = ad.campaign_id AND c.timestamp >= ad.timestamp"""


def after_exposure(sql: duckdb.DuckDBPyConnection, events: str, ads: str) -> str:
    """Take the second step: return the query `events` with its dated conversions placed at the query `ads`.

    No conversion leaves its week.
    """
    earliest = f"greatest(timestamp - {_REST_OF_DAY}, date_trunc('week', timestamp))"
    sql.execute(
        f"CREATE OR REPLACE TABLE dated AS SELECT *, {earliest} AS _earliest FROM ({events}) WHERE {_IS_DATED}"
    )
    if not len(sql.table("dated")):
        return events
    return f"FROM ({events}) WHERE NOT ({_IS_DATED}) UNION ALL {_placed('FROM dated', ads)}"


def goals_after_exposure(settings: IngestSettings, conversions: str, events: str) -> str:
    """Take both steps for the query `conversions`, whose rows were made from `activity`.

    These never leave their UTC day: a profile as of the next day would already hold the purchase itself.
    """
    dated = _is_midnight("timestamp", zones(settings))
    latest = f"CASE WHEN {dated} THEN date_trunc('day', timestamp) + {_REST_OF_DAY} ELSE timestamp END"
    periods = f"SELECT * REPLACE ({latest} AS timestamp), timestamp AS _earliest FROM ({conversions})"
    return _placed(periods, events)
