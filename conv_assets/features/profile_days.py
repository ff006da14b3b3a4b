"""How many days of activity a profile covers."""

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.project import Scope

SPANS = (28, 56, 112, 224, 364, 728, 1456)
_ENOUGH_EVENTS = 100


def profile_days(scope: Scope, as_of: int) -> int:
    """The setting, else the shortest span in which the median user has enough events, or which covers the log.

    Four weeks suit heavy browsing, but leave most customers of a shop with an empty profile. No label is read.
    """
    if given := scope.settings.features.profile_days:
        return given
    slices = [week for week in tables.event_slices(scope, "activity") if week.meta["first_day"] < as_of]
    spans = [span for span in SPANS[:-1] if slices and span < as_of - slices[0].meta["first_day"]]
    if not spans:
        return SPANS[0]
    counts = [f"count_if(timestamp >= DATE '{day_date(as_of - span)}') AS last_{span}" for span in spans]
    with scope.sql() as sql:
        tables.scan(
            sql, "activity", [week for week in slices if week.meta["last_day"] >= as_of - SPANS[-1]] or slices
        )
        (medians,) = sql.sql(f"""
            SELECT median(COLUMNS(*)) FROM (
                SELECT {", ".join(counts)} FROM activity WHERE timestamp < DATE '{day_date(as_of)}' GROUP BY user_id
            )
        """).fetchall()
    return SPANS[sum((median or 0) < _ENOUGH_EVENTS for median in medians)]
