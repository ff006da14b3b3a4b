"""Days. In arrays a day is an integer: the number of UTC days since 1970-01-01."""

from datetime import date, timedelta

from conv_assets.project.basics.errors import InputError

_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def parse_day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


def day_date(number: int) -> date:
    return _EPOCH + timedelta(days=int(number))
