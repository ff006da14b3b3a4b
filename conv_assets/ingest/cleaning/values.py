"""SQL expressions that turn a cell into text, an id or a time."""

import pyarrow as pa

from conv_assets.ingest.cleaning.spelling import ISO
from conv_assets.ingest.feeds import Feed
from conv_assets.project.tables.sql import literal, sql_in

ROUNDED = r"-?(\d([.,]\d+)?[eE]\+\d\d?|\d[.,]\d+[eE]\d\d?|\d{16,}[.,]0+)"
"""An id in the notation of a float that may have been too short for its digits."""
_MICROSECONDS = {"s": "1000000", "ms": "1000", "us": "1"}
NO_VALUE = ("nan", "na", "n/a", "#n/a", "null", "none", "-", r"\n")


def text(column: str, kind: pa.DataType, is_id: bool = False) -> str:
    """Return SQL for a column as text. An id too large for its float gets an exponent, so that it is refused."""
    if pa.types.is_floating(kind):
        exact = 2**63
        if is_id:
            exact = 2**24 if kind == pa.float32() else 2**53
        return f"""CASE WHEN isnan({column}) THEN NULL
            WHEN abs({column}) >= {exact} THEN printf('%.5E', {column})
            WHEN {column} = trunc({column}) THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
    return column if pa.types.is_string(kind) else f"{column}::VARCHAR"


def whole_id(cell: str) -> str:
    """Return SQL that reads 12637.0 as 12637. Tools write ids so once a blank has made the column one of floats."""
    whole = rf"regexp_replace({cell}, '^(0|-?[1-9]\d{{0,14}})[.,]0+$', '\1')"
    return f"CASE WHEN contains({cell}, '.0') OR contains({cell}, ',0') THEN {whole} ELSE {cell} END"


def in_utc(local: str, feed: Feed) -> str:
    """Return SQL that converts a time in the feed's zone to UTC."""
    return local if feed.time_zone == "UTC" else f"timezone({literal(feed.time_zone)}, {local})::TIMESTAMP"


def epoch(number: str, feed: Feed) -> str:
    """Return SQL for the UTC time that a number stands for.

    Without `time_unit`, its size tells the unit: from 1980 to 2100, no two units overlap.
    """
    if feed.time_unit == "excel":
        return in_utc(f"try(make_timestamp(round(({number} - 25569) * 86400)::BIGINT * 1000000))", feed)
    times = {
        unit: f"try(make_timestamp(({number} * {scale})::BIGINT))" for unit, scale in _MICROSECONDS.items()
    }
    times["ns"] = f"try(make_timestamp({number}::BIGINT // 1000))"
    if feed.time_unit:
        return times[feed.time_unit]
    digits = f"try_strptime({number}::BIGINT::VARCHAR, ['%Y%m%d', '%Y%m%d%H%M%S'])"
    return f"""CASE
        WHEN {number} BETWEEN 19800101 AND 99991231 OR {number} BETWEEN 1.98e13 AND 2.1e13
        THEN {in_utc(digits, feed)}
        WHEN {number} < 1e11 THEN {times["s"]} WHEN {number} < 1e14 THEN {times["ms"]}
        WHEN {number} < 1e17 THEN {times["us"]} ELSE {times["ns"]} END"""


def time(cell: str, feed: Feed) -> str:
    """Return SQL for the UTC time of a text that matches `spelling.PLAIN_TIME`. Other texts give null."""
    return rf"""CASE
        WHEN regexp_full_match({cell}, '{ISO}') THEN {in_utc(f"try_cast({cell} AS TIMESTAMP)", feed)}
        WHEN regexp_full_match({cell}, '-?[\d.]+') THEN {epoch(f"try_cast({cell} AS DECIMAL(28, 9))", feed)}
        ELSE try_cast({cell} AS TIMESTAMPTZ)::TIMESTAMP END"""


def is_filled(cell: str) -> str:
    """Return SQL for whether a cell holds more than a word for a missing value, such as `n/a`."""
    return f"NOT {sql_in(f'lower({cell})', NO_VALUE)}"
