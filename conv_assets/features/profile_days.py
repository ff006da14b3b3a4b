"""Chooses how many days of activity a profile covers."""

from conv_assets.people import People
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Log
from conv_assets.project.tables.facts import SliceFacts

LENGTHS = (28, 56, 112, 224, 364, 728, 1456)
_ENOUGH_EVENTS = 100


def profile_days(scope: Scope, activity: Log, people: People, as_of: int) -> int:
    """Return the length of the profiles' window in days, for when `features.profile_days` is not set.

    It is the shortest of `LENGTHS` in which the median user has enough events, or which covers the whole log. Four
    weeks suit heavy browsing, but leave most customers of a shop with an empty profile. No label is read.
    """
    slices = activity.slices(end=as_of)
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
        people.scan(sql, "activity", slices)
        (medians,) = sql.sql(f"""
            SELECT median(COLUMNS(*)) FROM (SELECT {", ".join(counts)} FROM activity WHERE {period} GROUP BY user_id)
        """).fetchall()
    too_short = [median for median in medians if (median or 0) < _ENOUGH_EVENTS]
    return LENGTHS[len(too_short)]
