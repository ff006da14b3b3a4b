"""Reads the cells of one impression, as Python values, to the same result as ingest reads them from a log.

Ingest works on whole columns in SQL, which takes milliseconds however few the rows. A test holds the two together.
"""

import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from conv_assets.ingest.cleaning import spelling
from conv_assets.ingest.cleaning.cell_sql import AD_IDS, IDS, NO_IDS
from conv_assets.ingest.cleaning.cells import BLANKS, WIDE_BLANKS
from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.cleaning.rules import JOINED_IDS, PERSON_IDS, PLACEHOLDERS, STOPS
from conv_assets.ingest.cleaning.values import ROUNDED
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.errors import InputError

HOURS_IN_WEEK = 168
NO_TIME = HOURS_IN_WEEK
"""The hour of the week of a time that is missing or unreadable."""
_BLANKS = BLANKS + WIDE_BLANKS
_WHOLE_ID = re.compile(r"(0|-?[1-9]\d{0,14})[.,]0+", re.ASCII)
_WHOLE_NUMBER = re.compile(r"-?\d+\.0", re.ASCII)
_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_ROUNDED = re.compile(ROUNDED, re.ASCII)
_NAMED_ZONE = re.compile(r"(.*\d) (UTC|\w+/[\w/]+)")
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EXCEL_EPOCH = datetime(1899, 12, 30)


def _as_text(cell: Any, is_id: bool) -> str:
    """Spell a value that is not text. An id too large for its float gets an exponent, so that it is refused."""
    if type(cell) is int:
        return str(cell)
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        if cell != cell:
            return ""
        exact = 2**24 if isinstance(cell, np.float32) else 2**53
        if abs(float(cell)) >= (exact if is_id else 2**63):
            return f"{cell:.5E}"
        return str(int(cell)) if cell.is_integer() else str(cell)
    if isinstance(cell, Decimal):
        return "" if cell.is_nan() else f"{cell.normalize():f}"
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, dict | list | tuple | np.ndarray):
        plain = cell.tolist() if isinstance(cell, np.ndarray) else cell
        return json.dumps(plain, default=str, separators=(",", ":"))
    return str(cell)


def text_reader(name: str, feed: Feed) -> Callable[[Any], str]:
    """Return the function that reads a cell of this column of `ad_events`. A blank cell gives ""."""
    is_joined, is_verbatim = name in JOINED_IDS, name in PERSON_IDS or name in ("url", "landing_url")
    is_id, is_lenient = name in IDS, not feed.literal_ids
    blanks = frozenset((*NO_IDS, *feed.blank_ids) if name in AD_IDS else ())

    def read(cell: Any) -> str:
        text = (cell if isinstance(cell, str) else _as_text(cell, is_joined)).strip(_BLANKS)
        if not (is_verbatim or text.isascii()):
            text = unicodedata.normalize("NFC", text.replace("\u00a0", " "))
        if "." in text or "," in text or "+" in text:
            if not is_id:
                return text[:-2] if _WHOLE_NUMBER.fullmatch(text) else text
            if is_lenient and (whole := _WHOLE_ID.fullmatch(text)):
                return whole[1]
            if is_lenient and is_joined and _ROUNDED.fullmatch(text):
                raise InputError(f"{name}: {masked(text)!r} {STOPS['rounded']}.")
        return "" if text in blanks else text

    return read


def user_reader(feed: Feed) -> Callable[[Any, Any], str]:
    """Return the function that gives an impression's user, from its `user_id` and its `anonymous_id`."""
    read = text_reader("user_id", feed)
    placeholders = frozenset(name.lower() for name in ("", *PLACEHOLDERS, *feed.placeholder_ids))

    def read_user(user_id: Any, anonymous_id: Any) -> str:
        text = read(user_id)
        if anonymous_id is not None and text.lower() in placeholders and text not in feed.real_ids:
            return read(anonymous_id)
        return text

    return read_user


def _in_utc(local: datetime, zone: ZoneInfo) -> datetime:
    """Convert a local time. Where a clock is put back or forward it has two readings, and the later one counts."""
    return max(local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


class TimeReader:
    """Reads a cell of `timestamp` as its hour of the week in UTC, counted from Monday at midnight."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.zone = None if feed.time_zone == "UTC" else ZoneInfo(feed.time_zone)
        self.has_format = bool(feed.time_format)

    def hour_of_week(self, cell: Any) -> int:
        """Return the hour, or `NO_TIME`. Raises `InputError` for a text that could be read in two ways."""
        time: datetime | None
        try:
            if type(cell) is str and cell[4:5] == cell[7:8] == "-" and not self.has_format:
                try:
                    time = datetime.fromisoformat(cell)
                except ValueError:
                    time = self._from_text(cell)
            else:
                time = self._from_any(cell)
            if time is None:
                return NO_TIME
            if time.tzinfo is None and self.zone:
                time = _in_utc(time, self.zone)
            if time.tzinfo is not None and time.tzinfo is not UTC:
                time = time.astimezone(UTC)
        except (ValueError, ArithmeticError, OSError, LookupError) as error:
            if isinstance(error, InputError):
                raise
            return NO_TIME
        return 24 * time.weekday() + time.hour

    def _from_any(self, cell: Any) -> datetime | None:
        if type(cell) is datetime:
            return cell
        if type(cell) in (int, float) and not self.has_format:
            return self._from_number(cell)
        if isinstance(cell, datetime | np.datetime64):
            return None if pd.isna(cell) else pd.Timestamp(cell).to_pydatetime(warn=False)
        if isinstance(cell, date):
            return datetime(cell.year, cell.month, cell.day)
        return self._from_text(cell if isinstance(cell, str) else _as_text(cell, is_id=False))

    def _from_text(self, cell: str) -> datetime | None:
        feed, text = self.feed, cell.strip(_BLANKS)
        if not text:
            return None
        if feed.time_format and not feed.time_format.endswith("%Z"):
            with suppress(ValueError):
                return datetime.strptime(text, feed.time_format)
        elif feed.time_format:  # the zone's abbreviation is left for `spelling`
            clock, _, abbreviation = text.rpartition(" ")
            with suppress(ValueError):
                text = (
                    f"{datetime.strptime(clock, feed.time_format.removesuffix('%Z').strip())} {abbreviation}"
                )
        if _NUMBER.fullmatch(text):
            return self._from_number(float(text) if "." in text else int(text))
        if named := _NAMED_ZONE.fullmatch(text):
            with suppress(ValueError):
                return _in_utc(datetime.fromisoformat(named[1]), ZoneInfo(named[2]))
        spelt = spelling.time(unicodedata.normalize("NFKC", text), feed.date_order, feed.time_zone)
        if fault := STOPS.get(spelt.removeprefix(spelling.UNREADABLE)):
            raise InputError(f"timestamp: {masked(text)!r} {fault}.")
        return datetime.fromisoformat(spelt)

    def _from_number(self, number: float) -> datetime:
        """Without `time_unit`, the number's size tells its unit, as in `values.epoch`."""
        unit = self.feed.time_unit
        if unit == "excel":
            return _EXCEL_EPOCH + timedelta(seconds=round(number * 86_400))
        if unit is None:
            if 19800101 <= number <= 99991231:
                return datetime.strptime(str(round(number)), "%Y%m%d")
            if 1.98e13 <= number <= 2.1e13:
                return datetime.strptime(str(round(number)), "%Y%m%d%H%M%S")
            unit = "s" if number < 1e11 else "ms" if number < 1e14 else "us" if number < 1e17 else "ns"
        return datetime.fromtimestamp(number // _PER_SECOND[unit], UTC)
