"""Rewrites dates and numbers, as people and shops write them, as ISO 8601 and plain digits.

`dateutil` and `price_parser` do the parsing, and this module refuses their guesses. A cell is read by itself,
never by its neighbours. One that cannot be read becomes `UNREADABLE`, and an ambiguous one becomes `?` followed
by a key of `rules.STOPS`.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser, tz

UNREADABLE = "?"
ISO = r"\d{4}-\d\d?-\d\d?([ T][\d:.]+)?"
PLAIN_TIME = rf"{ISO}(Z| UTC|[+-][\d:]+| \w+/[\w/]+)?|-?\d+(\.\d+)?"
PLAIN_NUMBER = r"-?(\d+|\d*\.(\d\d?|\d{4,})|[\d.]+[eE][+-]?\d+)"
NUMERIC_SETTING = r"[\pN\s\pZ.,'’%．，]*([\s\pZ,'’%０-９]|\.\d{3})[\pN\s\pZ.,'’%．，]*"  # noqa: RUF001
NUMERIC_TRAIT = r"[1-9]\d{0,2}([\pZ.,'’]\d{3})+([.,]\d+)?|\d+,\d\d?|\d(\.\d+)?[eE]\+\d\d?|[０-９．]+"  # noqa: RUF001
_CLOCK = re.compile(r"(\d)(:\d\d(?::\d\d(?:[.,]\d+)?)?)")
_AMOUNT = re.compile(r"(?=[.,]?\d)([1-9]\d{0,2}([.,])(\d{2,3}\2)*\d{3}|\d*)((?!\2)(?P<point>[.,])\d+)?(?!\d)")
_MINUS = "[-\u2010-\u2014\u2212]"
_DAY_OR_MONTH = re.compile(r"(?:[A-Z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d\d+)")


def respell(
    cells: pa.ChunkedArray, spell: Callable[[str], str], pattern: str, matching: bool
) -> pa.ChunkedArray:
    """Apply `spell` once to each distinct text that matches the pattern, or without `matching` to each other one."""
    selected = cells.filter(pc.equal(pc.match_substring_regex(cells, f"^(?:{pattern})$"), matching)).unique()
    spelt = pa.array(
        [spell(unicodedata.normalize("NFKC", cell)) for cell in selected.to_pylist()], pa.string()
    )
    return pc.coalesce(spelt.take(pc.index_in(cells, selected)), cells) if len(selected) else cells


def time(cell: str, order: str | None, zone: str) -> str:
    """Return a date or a time as ISO text, given the feed's `date_order` and `time_zone`.

    Minutes and seconds are set aside while the rest is parsed, so that a log has few distinct texts to parse.
    """
    cell = " ".join(cell.upper().split())
    clock = _CLOCK.search(cell)
    hour = _hour(f"{cell[: clock.end(1)]}:00{cell[clock.end() :]}" if clock else cell, order, zone)
    if not clock or hour.startswith(UNREADABLE):
        return hour
    minutes_and_seconds = clock[2].replace(",", ".")
    if minutes_and_seconds.count(":") == 1:
        minutes_and_seconds += ":00"
    return hour[:13] + minutes_and_seconds + hour[19:]  # They replace the `:00:00` of the ISO text.


@lru_cache(maxsize=1 << 17)
def _hour(cell: str, order: str | None, zone: str) -> str:
    # dateutil takes GMT+2 to be west of Greenwich, and does not know a zone's name after its offset.
    text = re.sub(r"(UTC|GMT)(?=[+-]\d)|(?<=\d{4}) ?\([A-Z ]+\)$|\[.*\]$|[()]", "", cell)
    if numeric := _DAY_OR_MONTH.match(text):
        first, mark, second, year = numeric.groups()
        ways = {"dmy": (int(second), int(first)), "mdy": (int(first), int(second))}
        fit = {
            (month_number, day_number)
            for way, (month_number, day_number) in ways.items()
            if order in (None, way) and 0 < month_number <= 12 and day_number <= 31
        }
        if len(fit) > 1 or (not order and mark == "-" and len(year) == 2):
            return "?day"
        text = "".join(
            f"{month_number}/{day_number}/{year}{text[numeric.end() :]}" for month_number, day_number in fit
        )
    try:
        # Parsed against two defaults, so that a text that leaves out the year, month or day is found out.
        local = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True)
        # An abbreviation means what it means in the zone: CST is Chicago's, or Shanghai's.
        seasons = (datetime(local.year, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7, local.month))
        known = {season.tzname(): tz.tzoffset(None, season.utcoffset()) for season in seasons} | {None: None}
        read = parser.parse(
            text,
            default=datetime(2004, 3, 3),
            tzinfos=lambda name, east: known[name] if east is None else east,
        )
        return read.isoformat(" ") if read.date() == local.date() else UNREADABLE
    except (KeyError, ValueError, ArithmeticError) as error:
        return "?zone" if isinstance(error, KeyError) else UNREADABLE


def number(cell: str, decimal: str | None) -> str:
    """Return an amount as plain digits, without its currency and thousands separators.

    A lone point is a decimal point unless `decimal` is ",".
    """
    from price_parser import Price
    from price_parser.parser import CURRENCY_CODES

    # `12,-` and `100/-` are whole amounts.
    text = re.sub(r"(?<=\d)[\s'’_](?=\d)|(?<=\d[.,])[-–]+|(?<=\d) ?/-", "", cell)  # noqa: RUF001
    if not (amount := _AMOUNT.search(text)):
        return UNREADABLE
    before = text[: amount.start()]
    after = text[amount.end() :]
    rest = f"{before} {after}"
    point = amount["point"] or ("," if "." in amount[0] else ".")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", amount[0]):
        if "," in amount[0] and not decimal:
            return "?comma"
        point = decimal or "."
    # An amount may have both a currency's code and its symbol, as in `$12.50 (USD)`.
    rest = re.sub(r"\b[A-Z]{3}\b", lambda code: "" if code[0] in CURRENCY_CODES else code[0], rest)
    price = Price.fromstring(f"0{amount[0]} {rest}", decimal_separator=point)
    if price.amount is None or re.search(r"[\w%]", rest.replace(price.currency or "", "", 1)):
        return UNREADABLE
    return f"{-price.amount if _is_negative(before, after) else price.amount:f}"


def _is_negative(before: str, after: str) -> bool:
    """Return whether the text around an amount has a minus sign, or the parentheses in which accountants put a loss.

    Parentheses around only the currency are neither, and nor is a dash that stands between the amount and it.
    """
    is_in_parentheses = before.count("(") > before.count(")")
    after = re.sub(rf"^\s+{_MINUS}\s+(?=\S)", "", after)
    return is_in_parentheses or bool(re.search(_MINUS, before + after))


def setting(cell: str, decimal: str | None) -> str:
    """Respell a cell of `campaigns` that may override a setting: 5% becomes 0.05, and other text stays as it is."""
    if not decimal and re.fullmatch(r"[1-9]\d{0,2}\.000", cell):
        return "?comma"
    digits = number(cell.removesuffix("%"), decimal)
    if digits.startswith(UNREADABLE):
        return cell if digits == UNREADABLE else digits
    return f"{(Decimal(digits) / (100 if cell.endswith('%') else 1)).normalize():f}"


def trait(cell: str, decimal: str | None) -> str:
    """Respell a number in `users`, where 45,000 is forty-five thousand unless `decimal` says otherwise."""
    return f"{Decimal(cell):f}" if "+" in cell else setting(cell, decimal or ("." if "," in cell else None))
