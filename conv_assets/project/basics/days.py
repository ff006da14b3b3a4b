"""Converts between dates and day numbers. A day number counts the UTC days since 1970-01-01."""

from datetime import date, timedelta

from conv_assets.project.basics.errors import InputError

_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    """Return the number of days from 1970-01-01 to this date."""
    return (day - _EPOCH).days


def parse_day(text: str | None) -> date | None:
    """Return the date that the user wrote as YYYY-MM-DD, or None if the text is empty or missing."""
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


def day_date(number: int) -> date:
    """Return the date of a day number."""
    return _EPOCH + timedelta(days=int(number))
