"""Counts who was shown each campaign and who converted, to tell a broken conversion tag from a slow start."""

import pandas as pd

from conv_assets.evaluation.lift import wilson
from conv_assets.evaluation.measured import Tracking
from conv_assets.people import People
from conv_assets.project import Scope, tables

_DAYS_TO_CONVERT = 3
"""Users first shown the ad more recently than this are not yet expected to have converted."""
_COUNTS = """
    WITH events AS (
        SELECT campaign_id, user_id, event, timestamp::DATE - DATE '1970-01-01' AS day
        FROM ad_events WHERE day < $as_of
    ), users AS (
        SELECT campaign_id, min(day) FILTER (event IN ('view', 'click')) AS shown,
            max(day) FILTER (event = 'conversion') AS converted
        FROM events GROUP BY campaign_id, user_id
    ), campaigns AS (
        SELECT campaign_id, max(day) AS last_conversion
        FROM events WHERE event = 'conversion' GROUP BY campaign_id
    )
    SELECT campaign_id, last_conversion,
        count(shown) AS shown_users, count(converted) AS converted_users,
        count(*) FILTER (shown > coalesce(last_conversion, 0) AND shown < $as_of - $waiting) AS silent_users,
        count(*) FILTER (shown <= last_conversion) AS shown_before,
        count(*) FILTER (shown <= converted) AS converted_after
    FROM users LEFT JOIN campaigns USING (campaign_id) GROUP BY campaign_id, last_conversion
"""


def read_tracking(scope: Scope, as_of: int) -> dict[str, Tracking]:
    """Return the counts of every campaign that has an event before the day `as_of`, by campaign id.

    The missing converters are estimated from the lower end of the interval of the campaign's own conversion rate. One
    that never had a conversion is expected to do as well as the median of the others.
    """
    with scope.sql() as sql:
        People.open(scope).scan(sql, "ad_events", tables.event_slices(scope, "ad_events"))
        counts = sql.execute(_COUNTS, {"as_of": as_of, "waiting": _DAYS_TO_CONVERT}).df()
    shown = counts["shown_before"].where(counts["shown_before"] > 0)
    rates = pd.Series(wilson(counts["converted_after"] / shown, shown)[0])
    counts["missing_converters"] = (counts["silent_users"] * rates.fillna(rates.median())).fillna(0)
    rows = counts.astype(object).where(counts.notna(), None).to_dict("records")
    return {row["campaign_id"]: Tracking.model_validate(row) for row in rows}
