"""How many days of activity a profile covers."""

from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.tables.facts import SliceFacts

LENGTHS = (28, 56, 112, 224, 364, 728, 1456)
_ENOUGH_EVENTS = 100


def profile_days(scope: Scope, as_of: int) -> int:
    """The setting, else the shortest length in which the median user has enough events, or which covers the log.

    Four weeks suit heavy browsing, but leave most customers of a shop with an empty profile. No label is read.
    """
    if given := scope.settings.features.profile_days:
        return given
    slices = tables.event_slices(scope, "activity", end=as_of)
    lengths = [
        length for length in LENGTHS[:-1] if slices and length < as_of - SliceFacts.of(slices[0]).first_day
    ]
    if not lengths:
        return LENGTHS[0]
    counts = [
        f"count_if(timestamp >= DATE '{day_date(as_of - length)}') AS last_{length}" for length in lengths
    ]
    period = f"timestamp >= DATE '{day_date(as_of - LENGTHS[-1])}' AND timestamp < DATE '{day_date(as_of)}'"
    with scope.sql() as sql:
        People.open(scope).scan(sql, "activity", slices)
        (medians,) = sql.sql(f"""
            SELECT median(COLUMNS(*)) FROM (SELECT {", ".join(counts)} FROM activity WHERE {period} GROUP BY user_id)
        """).fetchall()
    return LENGTHS[sum((median or 0) < _ENOUGH_EVENTS for median in medians)]
