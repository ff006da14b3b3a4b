"""SQL that turns a cell into text, a time or a number. A cell is read by itself, never by its neighbours."""

from collections.abc import Collection

import pyarrow as pa

from conv_assets.ingest.columns import Feed

ROUNDED = r"-?(\d([.,]\d+)?[eE]\+\d\d?|\d[.,]\d+[eE]\d\d?|\d{16,}[.,]0+)"
"""An id in the notation of a float that may have been too short for its digits."""
_MICROSECONDS = {"s": "1000000", "ms": "1000", "us": "1", "ns": "0.001"}
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_NAMED_DAYS = ("%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d/%b/%Y", "%a %d %b %Y")
_ZONE = r"^(.*:\d\d(?:\.\d+)?(?: [AP]M)?) ?(Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)$"
_PARAMETERS = '[{"key": "VARCHAR", "value": "MAP(VARCHAR, VARCHAR)"}]'
_NO_NUMBER = ("nan", "na", "n/a", "#n/a", "null", "none", "-", r"\n")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", "") + "'"


def among(value: str, options: Collection[str]) -> str:
    return f"{value} IN ({', '.join(map(literal, sorted(options)))})" if options else "false"


def text(column: str, kind: pa.DataType, path: str = "", is_id: bool = False) -> str:
    """A float id too large to be exact gets an exponent, so that it is refused like one in a CSV file."""
    if path:
        nested = f"to_json({column})" if pa.types.is_nested(kind) else f"try_cast({column} AS JSON)"
        if path[0] == "[" and not path[1].isdigit():
            entries = f"from_json({nested}, '{_PARAMETERS}')"
            entry = f"list_filter({entries}, lambda entry: entry.key = {literal(path[1:-1])})[1]"
            return f"nullif(trim(list_any_value(map_values({entry}.value))), '')"
        return f"nullif(trim(json_extract_string({nested}, {literal('$' + path)})), '')"
    if pa.types.is_floating(kind):
        exact = 2**24 if kind == pa.float32() and is_id else 2**53 if is_id else 2**63
        return f"""CASE WHEN isnan({column}) THEN NULL
            WHEN abs({column}) >= {exact} THEN printf('%.5E', {column})
            WHEN {column} = trunc({column}) THEN {column}::BIGINT::VARCHAR ELSE {column}::VARCHAR END"""
    if pa.types.is_decimal(kind):
        return rf"regexp_replace({column}::VARCHAR, '\.0+$', '')"
    return column if pa.types.is_string(kind) else f"{column}::VARCHAR"


def whole_id(cell: str) -> str:
    """12637.0 is 12637, as a tool writes it once a blank has made the column one of floats."""
    whole = rf"regexp_replace({cell}, '^(0|-?[1-9]\d{{0,14}})[.,]0+$', '\1')"
    return f"CASE WHEN contains({cell}, '.0') OR contains({cell}, ',0') THEN {whole} ELSE {cell} END"


def in_utc(local: str, feed: Feed) -> str:
    return local if feed.time_zone == "UTC" else f"timezone({literal(feed.time_zone)}, {local})::TIMESTAMP"


def _formats(value: str, formats: list[str]) -> str:
    return f"try_strptime({value}, [{', '.join(map(literal, formats))}])"


def _tidy(cell: str) -> str:
    """Without its zone, and with one spelling of the separators."""
    bare = rf"regexp_replace(regexp_replace(upper({cell}), '{_ZONE}', '\1'), '[,\s\p{{Z}}]+', ' ', 'g')"
    return rf"regexp_replace({bare}, '^(\w+)[-.](\w+)[-.](\d+)', '\1/\2/\3')"


def _ordered(cell: str, order: str) -> str:
    day = "%d/%m" if order == "dmy" else "%m/%d"
    return _formats(_tidy(cell), [f"{day}/{year}{clock}" for year in ("%y", "%Y") for clock in _CLOCKS])


def ambiguous_day(cell: str, feed: Feed) -> str:
    """True for 03/04/2025 and 25-01-02, unless a setting says which is the month."""
    if feed.date_order:
        return "false"
    told = f"try_strptime({cell}, {literal(feed.time_format)}) NOT NULL" if feed.time_format else "false"
    return rf"""CASE WHEN {told} OR NOT regexp_matches({cell}, '^\d\d?[-/.]\d') THEN false
        WHEN regexp_matches({cell}, '^\d\d-\d\d-\d\d\b') THEN true
        ELSE {_ordered(cell, "dmy")} <> {_ordered(cell, "mdy")} END"""


def epoch(number: str, feed: Feed) -> str:
    """Without `time_unit` the size tells: from 1980 to 2100, no two units overlap."""
    if feed.time_unit == "excel":
        return in_utc(f"try(make_timestamp(round(({number} - 25569) * 86400)::BIGINT * 1000000))", feed)
    times = {
        unit: f"try(make_timestamp(({number} * {scale})::BIGINT))" for unit, scale in _MICROSECONDS.items()
    }
    times["ns"] = f"try(make_timestamp({number}::BIGINT // 1000))"
    if feed.time_unit:
        return times[feed.time_unit]
    digits = _formats(f"{number}::BIGINT::VARCHAR", ["%Y%m%d", "%Y%m%d%H%M%S"])
    return f"""CASE
        WHEN {number} BETWEEN 19800101 AND 99991231 OR {number} BETWEEN 1.98e13 AND 2.1e13
        THEN {in_utc(digits, feed)}
        WHEN {number} < 1e11 THEN {times["s"]} WHEN {number} < 1e14 THEN {times["ms"]}
        WHEN {number} < 1e17 THEN {times["us"]} ELSE {times["ns"]} END"""


def time(cell: str, feed: Feed) -> str:
    """The UTC time that a text spells, or null. The common spellings come first, since they are quick."""
    orders = [feed.date_order] if feed.date_order else ["dmy", "mdy"]
    named = [*(day + clock for day in _NAMED_DAYS for clock in _CLOCKS), "%Y/%m/%dT%H:%M:%S", "%Y%m%dT%H%M%S"]
    readings = [*(_ordered(cell, order) for order in orders), _formats(_tidy(cell), named)]
    local = f"coalesce({', '.join(readings)})"
    before_zone = f"coalesce({local}, try_cast(regexp_extract(upper({cell}), '{_ZONE}', 1) AS TIMESTAMP))"
    offset = f"regexp_replace(regexp_extract(upper({cell}), '{_ZONE}', 2), '[A-Z]', '', 'g')"
    iso, plain = r"\d{4}-\d\d?-\d\d?([ T][\d:.]+)?", f"try_cast({cell} AS TIMESTAMP)"
    spelt = rf"""CASE
        WHEN regexp_full_match({cell}, '{iso}') THEN {in_utc(plain, feed)}
        WHEN regexp_full_match({cell}, '{iso}(Z| UTC)') THEN {plain}
        WHEN regexp_full_match({cell}, '-?\d+(\.\d+)?')
        THEN {epoch(f"try_cast({cell} AS DECIMAL(28, 9))", feed)}
        WHEN regexp_full_match({cell}, '{iso}([+-][\d:]+| \w+/[\w/]+)')
        THEN try_cast({cell} AS TIMESTAMPTZ)::TIMESTAMP
        WHEN regexp_matches(upper({cell}), '{_ZONE}')
        THEN try_cast({before_zone}::VARCHAR || {offset} AS TIMESTAMPTZ)::TIMESTAMP
        ELSE {in_utc(local, feed)} END"""
    if not feed.time_format:
        return spelt
    told = f"try_strptime({cell}, {literal(feed.time_format)})"
    zoned = "%z" in feed.time_format.lower()
    return f"coalesce({f'{told}::TIMESTAMP' if zoned else in_utc(told, feed)}, {spelt})"


def _bare_number(cell: str) -> str:
    return rf"regexp_replace({cell}, '[\s\p{{Z}}\p{{Sc}}''’]', '', 'g')"  # noqa: RUF001


def number(cell: str, feed: Feed) -> str:
    """Currency signs and thousands separators are dropped. A lone point is a decimal point by default."""
    bare = _bare_number(cell)
    comma = rf"regexp_full_match({bare}, '-?(\d*|\d{{1,3}}(\.\d{{3}})+),\d+|-?\d{{1,3}}(\.\d{{3}}){{2,}}')"
    grouped = rf"regexp_full_match({bare}, '-?[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}(\.\d+)?')"
    if feed.decimal == ",":
        comma, grouped = rf"({comma} OR regexp_full_match({bare}, '-?[1-9]\d{{0,2}}\.\d{{3}}'))", "false"
    value = f"""try_cast(CASE WHEN {grouped} THEN replace({bare}, ',', '')
        WHEN {comma} THEN replace(replace({bare}, '.', ''), ',', '.') ELSE {bare} END AS DOUBLE)"""
    return f"CASE WHEN isfinite({value}) THEN {value} END"


def ambiguous_number(cell: str, feed: Feed) -> str:
    """True for 1,234, unless a setting says what the comma is."""
    return (
        "false" if feed.decimal else rf"regexp_full_match({_bare_number(cell)}, '-?[1-9]\d{{0,2}},\d{{3}}')"
    )


def extra(cell: str, is_setting: bool) -> str:
    """31.0 is 31. In a column that may override a setting, 0,05 and 5% are 0.05."""
    whole = rf"regexp_replace({cell}, '^(-?\d+)\.0$', '\1')"
    tidy = f"CASE WHEN suffix({cell}, '.0') THEN {whole} ELSE {cell} END"
    if not is_setting:
        return tidy
    pointed = f"replace(rtrim({cell}, ' %'), ',', '.')"
    return rf"""CASE
        WHEN regexp_full_match({cell}, '\d+([.,]\d+)? ?%') THEN ({pointed}::DOUBLE / 100)::VARCHAR
        WHEN regexp_full_match({cell}, '0,\d+|\d+,\d\d?') THEN {pointed} ELSE {tidy} END"""


def is_filled(cell: str) -> str:
    return f"NOT {among(f'lower({cell})', _NO_NUMBER)}"
