"""Dates and numbers as people and shops write them, respelt as ISO 8601 and plain digits.

`dateutil` and `price_parser` do the reading. What is ours is to refuse their guesses: a cell is read by
itself, never by its neighbours. One that cannot be read becomes `UNREADABLE`, and one that can be read in two
ways becomes `?` and a key of `rules.STOPS`.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser, tz
from price_parser import Price

UNREADABLE = "?"
ISO = r"\d{4}-\d\d?-\d\d?([ T][\d:.]+)?"
PLAIN_TIME = rf"{ISO}(Z| UTC|[+-][\d:]+| \w+/[\w/]+)?|-?\d+(\.\d+)?"
PLAIN_NUMBER = r"-?(\d+|\d*\.(\d\d?|\d{4,})|[\d.]+[eE][+-]?\d+)"
NUMERIC_SETTING = r"[\pN\s\pZ.,'’%．，]*([\s\pZ,'’%０-９]|\.\d{3})[\pN\s\pZ.,'’%．，]*"  # noqa: RUF001
NUMERIC_TRAIT = r"[1-9]\d{0,2}([\pZ.,'’]\d{3})+([.,]\d+)?|\d(\.\d+)?[eE]\+\d\d?|[０-９．]+"  # noqa: RUF001
_CLOCK = re.compile(r"(\d)(:\d\d(?::\d\d(?:[.,]\d+)?)?)")
_DAY_OR_MONTH = re.compile(r"(?:[A-Z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d\d+)")


def respell(
    cells: pa.ChunkedArray, spell: Callable[[str], str], pattern: str, matching: bool
) -> pa.ChunkedArray:
    """Apply `spell` once to each distinct text that matches the pattern, or to each that does not."""
    odd = cells.filter(pc.equal(pc.match_substring_regex(cells, f"^(?:{pattern})$"), matching)).unique()
    spelt = pa.array([spell(unicodedata.normalize("NFKC", cell)) for cell in odd.to_pylist()], pa.string())
    return pc.coalesce(spelt.take(pc.index_in(cells, odd)), cells) if len(odd) else cells


def time(cell: str, order: str | None, zone: str) -> str:
    """Minutes and seconds are set aside while the rest is parsed, so that a log has few distinct texts."""
    clock = _CLOCK.search(cell)
    hour = _hour(f"{cell[: clock.end(1)]}:00{cell[clock.end() :]}" if clock else cell, order, zone)
    if not clock or hour.startswith(UNREADABLE):
        return hour
    return hour[:13] + clock[2].replace(",", ".") + ":00" * (len(clock[2]) == 3) + hour[19:]


@lru_cache(maxsize=1 << 17)
def _hour(cell: str, order: str | None, zone: str) -> str:
    # dateutil takes GMT+2 to be west of Greenwich, and does not know a zone's name after its offset.
    text = re.sub(
        r"(UTC|GMT)(?=[+-]\d)|(?<=\d{4}) ?\([A-Z ]+\)$|\[.*\]$|[()]", "", " ".join(cell.upper().split())
    )
    if not (numeric := _DAY_OR_MONTH.match(text)):
        return _parse(text, False, zone)
    if not order and numeric[2] == "-" and len(numeric[4]) == 2:
        return "?day"
    readings = set()
    for each in [order] if order else ["dmy", "mdy"]:
        day, month = (numeric[1], numeric[3]) if each == "dmy" else (numeric[3], numeric[1])
        if (read := _parse(text, each == "dmy", zone))[5:10] == f"{month:0>2}-{day:0>2}" or read == "?zone":
            readings.add(read)
    return "?day" if len(readings) > 1 else readings.pop() if readings else UNREADABLE


def _parse(text: str, day_first: bool, zone: str) -> str:
    """Parsed against two defaults, so that a text that leaves out the year, month or day is found out."""
    names: list[str] = []

    def offset_of(name: str | None, offset: int | None) -> tzinfo | None:
        names.extend([name] if name and offset is None else [])
        return None if offset is None else tz.tzoffset(None, offset)

    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=offset_of)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
        if names:
            # An abbreviation means what it means in the zone: CST is Chicago's, or Shanghai's.
            seasons = (one.replace(month=month, day=1, tzinfo=ZoneInfo(zone)) for month in (1, 7, one.month))
            if not (known := [each.utcoffset() for each in seasons if each.tzname() == names[0]]):
                return "?zone"
            return (
                one.replace(tzinfo=tz.tzoffset(None, known[-1])).isoformat(" ")
                if one == other
                else UNREADABLE
            )
        return one.isoformat(" ") if one == other else UNREADABLE
    except (ValueError, ArithmeticError):
        return UNREADABLE


def number(cell: str, decimal: str | None) -> str:
    """Currencies and thousands separators are dropped. A lone point is a decimal point unless `decimal` is ","."""
    text = re.sub(r"(?<=\d)[\s'’_](?=\d)|(?<=\d[.,])[-–]+", "", cell)  # noqa: RUF001
    if not (found := re.search(r"[.,]?\d([\d.,]*\d)?", text)):
        return UNREADABLE
    digits, rest = found[0], text.replace(found[0], " ", 1)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        if "," in digits and not decimal:
            return "?comma"
        point = decimal or "."
    else:
        marks = re.findall("[.,]", digits) or ["."]
        point = marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")
    price = Price.fromstring(f"0{digits} {rest}", decimal_separator=point)
    is_grouped = re.fullmatch(r"\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3}", digits.partition(point)[0])
    if (
        price.amount is None
        or not is_grouped
        or re.search(r"[\w%]", rest.replace(price.currency or "", "", 1))
    ):
        return UNREADABLE
    return f"{-price.amount if re.search(r'[-−(]', rest) else price.amount:f}"


def setting(cell: str, decimal: str | None) -> str:
    """A cell that may override a setting: 5% is 0.05, and text that is no number stays as it is."""
    if not decimal and re.fullmatch(r"[1-9]\d{0,2}\.000", cell):
        return "?comma"
    if (digits := number(cell.removesuffix("%"), decimal)).startswith(UNREADABLE):
        return cell if digits == UNREADABLE else digits
    return f"{(Decimal(digits) / (100 if cell.endswith('%') else 1)).normalize():f}"


def trait(cell: str, decimal: str | None) -> str:
    """A number in `users`, where 45,000 is an amount unless `decimal` says otherwise."""
    return f"{Decimal(cell):f}" if "+" in cell else setting(cell, decimal or ("." if "," in cell else None))
