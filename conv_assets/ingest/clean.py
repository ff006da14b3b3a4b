"""One batch of a file in the table's own columns and types, with the reason for each row that must go."""

from collections.abc import Iterable
from contextlib import suppress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.errors import InputError
from conv_assets.ingest import dated, rules, values
from conv_assets.ingest.columns import MAX_FIELD_BYTES, Layout, Place, plain_name
from conv_assets.ingest.delimited import Batch, too_long
from conv_assets.ingest.drops import masked
from conv_assets.ingest.formats import InputFile
from conv_assets.ingest.rules import raw
from conv_assets.ingest.values import among, literal
from conv_assets.tables import goals

_EVENTS = {
    **dict.fromkeys(("view", "views", "impression", "impressions", "imp"), "view"),
    **dict.fromkeys(("click", "clicks"), "click"),
    **dict.fromkeys(("conversion", "conversions", "conv"), "conversion"),
}
_BLANKS = " \t\r\n\0"
_WIDE_BLANKS = "\u00a0\u200b\ufeff\u3000"
_NO_IDS = ("NULL", "null", r"\N", "NaN", "nan", "(not set)")
_AD_IDS = ("campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id", "item_id")
_IDS = (*_AD_IDS, *rules.JOINED_IDS, *goals.COLUMNS, "category")
_SQL_TYPES = {pa.timestamp("us"): "TIMESTAMP", pa.date32(): "DATE", pa.float64(): "DOUBLE"}


def clean(batch: Batch, file: InputFile, sql: duckdb.DuckDBPyConnection) -> pa.Table:
    """The table's columns and the extra ones, in no set order of rows, and then:

    `_key`, the value of `unique_by` if that is set; `_hash`, a digest of all these; `_row`, the row's number;
    `_reason` and `_value`, why it is dropped; and `_blanked`, true when an unreadable `value` became null.
    """
    query = _Query(batch, file)
    sql.register("raw", query.cells)
    try:
        rows = sql.sql(query.text()).to_arrow_table()
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{file.url} cannot be read with its ingest settings: {cause}") from None
    if rows["_stop"].null_count < len(rows):
        first = rows.filter(rows["_stop"].is_valid()).sort_by("_row")[:1].to_pylist()[0]
        kind, name, value = first["_stop"].split(":", 2)
        shown = "the value" if file.feed.table in ("users", "opt_outs") else repr(masked(value))
        where = f"{file.url}, row {first['_row']}, column {query.layout.title(name)}"
        raise InputError(f"{where}: {shown} {rules.STOPS[kind]}.")
    return rows.drop_columns("_stop")


class _Query:
    def __init__(self, batch: Batch, file: InputFile) -> None:
        self.feed, self.layout = file.feed, Layout(batch.cells.column_names, file.feed)
        self.layout.check_names(file.url)
        self.constants = {plain_name(name): value for name, value in self.feed.constants.items()}
        columns = {f"c{i}": _trimmed(batch, i, file) for i in self.layout.used}
        # Times that Arrow can read never pass through text in SQL, which is slower.
        self.clock = None
        if self.feed.is_log and len(at := self.layout.known.get("timestamp", [])) == 1 and not at[0][1]:
            columns["clock"] = _typed_times(columns[f"c{at[0][0]}"], self.feed.time_format)
            self.clock = self._clock(columns["clock"].type)
        self.cells = pa.table(columns | {"_row": batch.rows})
        extra = {*self.layout.places, *self.constants} - set(self.feed.schema.names)
        self.names = [*self.feed.schema.names, *([] if self.feed.table == "opt_outs" else sorted(extra))]

    def _clock(self, kind: pa.DataType) -> str | None:
        if pa.types.is_timestamp(kind) and kind.tz:
            return "make_timestamp(epoch_us(clock))"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return values.in_utc("clock::TIMESTAMP", self.feed)
        return values.epoch("clock", self.feed) if kind == pa.int64() and not self.feed.time_format else None

    def _cell(self, name: str, places: list[Place]) -> str:
        cells = [
            values.text(f"c{i}", self.cells[f"c{i}"].type, path, name in rules.JOINED_IDS)
            for i, path in places
        ]
        # An opt-out keeps its spelling, and gains the other when the table is merged.
        if name in _IDS and not self.feed.literal_ids and self.feed.table != "opt_outs":
            cells = list(map(values.whole_id, cells))
        if name in _AD_IDS or self.feed.table == "opt_outs":
            cells = [
                f"CASE WHEN NOT {among(c, (*_NO_IDS, *self.feed.blank_ids))} THEN {c} END" for c in cells
            ]
        cell = f"coalesce({', '.join(cells)})" if cells else "NULL::VARCHAR"
        return cell if name in ("user_id", "timestamp", "url", "landing_url") else f"nfc_normalize({cell})"

    def _parsed(self, name: str) -> str:
        cell, feed = raw(name), self.feed
        kind = _SQL_TYPES.get(feed.schema.field(name).type) if name in feed.schema.names else None
        if kind and name not in self.layout.places and name not in self.constants:
            return f"NULL::{kind}"
        if kind == "TIMESTAMP":
            return "_clock" if self.clock else values.time(cell, feed)
        if kind == "DATE":
            day = values.time(cell, feed.model_copy(update={"time_zone": "UTC", "time_unit": None}))
            return f"list_filter([({day})::DATE], lambda day: year(day) >= 1980)[1]"
        if kind == "DOUBLE":
            typed = all(self.cells[f"c{i}"].type != pa.string() for i, _ in self.layout.places.get(name, []))
            return values.number(cell, feed.model_copy(update={"decimal": "."}) if typed else feed)
        if name == "event" and feed.table == "ad_events":
            names = _EVENTS | {key.strip().lower(): event for key, event in feed.events.items()}
            patterns = sorted(names, key=lambda key: ("*" in key, -len(key)))
            return _case((_like(f"lower({cell})", key), literal(names[key])) for key in patterns)
        if name not in feed.schema.names and name not in (*_AD_IDS, *goals.COLUMNS):
            return values.extra(cell, is_setting=feed.table == "campaigns")
        return f"lower({cell})" if name in ("kind", "pricing") else cell

    def text(self) -> str:
        feed, layout = self.feed, self.layout
        cells = {
            name: self._cell(name, layout.places.get(name, [])) for name in (*self.names, *layout.places)
        }
        cells |= {name: f"nullif({literal(value)}, '')" for name, value in self.constants.items()}
        if self.clock:
            cells["timestamp"] = "clock"
        filters = [
            " OR ".join(_like(f"lower({self._cell(name, at)})", value.lower()) for value in feed.only[name])
            for name, at in layout.filters.items()
        ]
        stored = ", ".join([f'"{name}"' for name in self.names] + ["_key"] * bool(layout.key))
        reasons, stops = rules.reasons(layout), rules.stops(layout, times_are_text=not self.clock)
        stop = _case((test, f"'{kind}:{name}:' || coalesce({raw(name)}, '')") for kind, name, test in stops)
        shown = _case(
            (f"_reason = '{reason}'", f"{cell}::VARCHAR") for reason, _, cell in reasons if cell != "NULL"
        )
        blanked = f"value IS NULL AND {values.is_filled(raw('value'))}" if feed.is_log else "false"
        placed = f"REPLACE ({dated.at_end_of_day(feed.time_zone)} AS timestamp)" * (feed.table == "ad_events")
        selected = " AND ".join(f"({test or 'false'})" for test in filters) or "true"
        reason = _case((test, literal(reason)) for reason, test, _ in reasons)
        return f"""
            WITH cells AS (
                SELECT _row, {self._cell("user_id", layout.key)} AS _key, {self.clock or "NULL"} AS _clock,
                    coalesce({selected}, false) AS _selected,
                    {", ".join(f"{cell} AS {raw(name)}" for name, cell in cells.items())}
                FROM raw
            ), parsed AS (
                SELECT *, {", ".join(f'{self._parsed(name)} AS "{name}"' for name in self.names)} FROM cells
            ), judged AS (
                SELECT * {placed}, {reason} AS _reason FROM parsed
            )
            SELECT {stored}, hash(hash({literal(stored)}, {stored})) AS _hash, _row, _reason,
                {shown} AS _value, {blanked} AS _blanked,
                CASE WHEN _reason IS DISTINCT FROM 'not selected' THEN {stop} END AS _stop
            FROM judged"""


def _case(branches: Iterable[tuple[str, str]]) -> str:
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {whens} END" if whens else "NULL::VARCHAR"


def _like(cell: str, pattern: str) -> str:
    return f"{cell} {'GLOB' if '*' in pattern else '='} {literal(pattern)}"


def _trimmed(batch: Batch, position: int, file: InputFile) -> pa.ChunkedArray:
    column = batch.cells[position]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.null()):
        return column
    where = f"column {masked(batch.cells.column_names[position])}"
    try:
        column = column.cast(pa.string())
    except pa.ArrowInvalid:
        raise InputError(f"{file.url}, {where}: the values are bytes. Export them as text.") from None
    is_ascii = pc.all(pc.string_is_ascii(column)).as_py()
    column = pc.ascii_trim(column, _BLANKS) if is_ascii else pc.utf8_trim(column, _BLANKS + _WIDE_BLANKS)
    sizes = pc.binary_length(column)
    if (longest := pc.max(sizes).as_py() or 0) > MAX_FIELD_BYTES:
        row = batch.rows[pc.index(sizes, longest).as_py()]
        raise too_long(f"{file.url}, row {row}, {where}")
    return pc.if_else(pc.equal(sizes, 0), None, column) if pc.min(sizes).as_py() == 0 else column


def _typed_times(column: pa.ChunkedArray, time_format: str | None) -> pa.ChunkedArray:
    if column.type == pa.string() and not time_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                column[:100].cast(kind)  # A cast that fails is slow, so it is tried on a few first.
                return column.cast(kind)
    return column
