"""One batch of a file in the table's own columns and types, with the reason for each row that must go."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.basics.errors import InputError
from conv_assets.ingest import dated, rules, spelling, values
from conv_assets.ingest.batches import Input
from conv_assets.ingest.cells import Cells
from conv_assets.ingest.columns import Layout, Place, plain_name
from conv_assets.ingest.drops import masked
from conv_assets.ingest.rules import plain, raw
from conv_assets.tables import goals
from conv_assets.tables.sql import among, like, literal

_EVENTS = {
    **dict.fromkeys(("view", "views", "impression", "impressions", "imp"), "view"),
    **dict.fromkeys(("click", "clicks"), "click"),
    **dict.fromkeys(("conversion", "conversions", "conv"), "conversion"),
    **dict.fromkeys(("holdout", "holdouts", "hold-out", "hold_out", "hold out"), "holdout"),
}
_NO_IDS = ("NULL", "null", r"\N", "NaN", "nan", "(not set)")
_AD_IDS = ("campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id", "item_id")
_IDS = (*_AD_IDS, *rules.JOINED_IDS, *goals.COLUMNS, "category")
_VERBATIM = ("user_id", "timestamp", "url", "landing_url")
_LABELS = ("kind", "goal_kind", "event", "pricing")
"""Words from a short list, which are the same in full-width letters."""
_SQL_TYPES = {pa.timestamp("us"): "TIMESTAMP", pa.date32(): "DATE", pa.float64(): "DOUBLE"}


def clean(cells: Cells, layout: Layout, source: Input, sql: duckdb.DuckDBPyConnection) -> pa.Table:
    """The table's columns and the extra ones, in no set order of rows, and then:

    `_key`, the value of `unique_by` if that is set; `_hash`, a digest of all these; `_row`, the row's number;
    `_reason` and `_value`, why it is dropped; and `_blanked`, true when an unreadable `value` became null.
    """
    try:
        query = _Query(cells, layout, sql)
        text = query.text()
        sql.register("raw", pa.table(query.columns))
        rows = sql.sql(text).to_arrow_table()
    except (duckdb.InvalidInputException, duckdb.BinderException) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source.url} cannot be read with its ingest settings: {cause}") from None
    if rows["_stop"].null_count < len(rows):
        first = rows.filter(rows["_stop"].is_valid()).sort_by("_row")[:1].to_pylist()[0]
        kind, name, value = first["_stop"].split(":", 2)
        shown = "the value" if source.feed.table in ("users", "opt_outs") else repr(masked(value))
        where = f"{source.url}, row {first['_row']}, column {layout.title(name)}"
        raise InputError(f"{where}: {shown} {rules.STOPS[kind]}.")
    return rows.drop_columns("_stop")


class _Query:
    """SQL over the view `raw`, whose `columns` are gathered while the query is written."""

    def __init__(self, cells: Cells, layout: Layout, sql: duckdb.DuckDBPyConnection) -> None:
        self.cells, self.layout, self.feed, self.sql = cells, layout, layout.feed, sql
        self.columns = {"_row": pa.array(cells.rows), "_element": pa.array(cells.element)}
        self.given = {name: self._at(places) for name, places in layout.places.items()}
        for name, value in self.feed.defaults.items():
            self.given[name] = [*self.given.get(name, []), self._constant(value)]
        self.given |= {
            plain_name(name): [self._constant(value)] for name, value in self.feed.constants.items()
        }
        # In activity, a mapped quantity multiplies the value and is not stored.
        extra = set(self.given) - {*self.feed.schema.names, *["quantity"] * (self.feed.table == "activity")}
        self.names = [*self.feed.schema.names, *([] if self.feed.table == "opt_outs" else sorted(extra))]
        # Times that Arrow can read never pass through text in SQL, which is slower.
        self.clock = None
        if self.feed.is_log and len(self.given.get("timestamp", [])) == 1:
            self.columns["clock"] = _typed_times(self.given["timestamp"][0], self.feed.time_format)
            self.clock = self._clock(self.columns["clock"].type)

    def _at(self, places: list[Place]) -> list[pa.ChunkedArray]:
        return [self.cells.columns[place] for place in places]

    def _constant(self, value: str) -> pa.ChunkedArray:
        return pa.chunked_array([pa.repeat(pa.scalar(value or None, pa.string()), len(self.cells.rows))])

    def _clock(self, kind: pa.DataType) -> str | None:
        if pa.types.is_timestamp(kind) and kind.tz:
            return "make_timestamp(epoch_us(clock))"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return values.in_utc("clock::TIMESTAMP", self.feed)
        return values.epoch("clock", self.feed) if kind == pa.int64() and not self.feed.time_format else None

    def _text(self, column: pa.ChunkedArray, is_id: bool = False) -> str:
        self.columns[name := f"c{len(self.columns)}"] = column
        return values.text(name, column.type, is_id)

    def _cell(self, name: str, columns: list[pa.ChunkedArray], respelt: list[str] | None = None) -> str:
        """The first of the columns that holds more than a placeholder, or its spelling in `respelt`."""
        columns = columns if name in _VERBATIM else [_one_form(each, name in _LABELS) for each in columns]
        cells = [self._text(column, name in rules.JOINED_IDS) for column in columns]
        # An opt-out keeps its spelling, and gains the other when the table is merged.
        if name in _IDS and not self.feed.literal_ids and self.feed.table != "opt_outs":
            cells = list(map(values.whole_id, cells))
        if name in _AD_IDS or self.feed.table == "opt_outs":
            cells = [
                f"CASE WHEN NOT {among(c, (*_NO_IDS, *self.feed.blank_ids))} THEN {c} END" for c in cells
            ]
        results = respelt or cells
        if len(cells) > 1:
            is_blank = partial(rules.is_placeholder, self.feed) if name in rules.JOINED_IDS else _says_null
            results = [
                _case((f"NOT {is_blank(c)}", r) for c, r in zip(cells, results, strict=True)),
                *results,
            ]
        cell = f"coalesce({', '.join(results)})" if cells else "NULL::VARCHAR"
        if name == "user_id" and self.feed.email_ids:
            return f"lower({cell})"
        return cell if name in _VERBATIM else f"nfc_normalize({cell})"

    def _kind(self, name: str) -> str | None:
        """The SQL type of a column, if it is not text."""
        if name == "quantity" and name not in self.names:
            return "DOUBLE"
        return _SQL_TYPES.get(self.feed.schema.field(name).type) if name in self.feed.schema.names else None

    def _may_be_numbers(self, name: str) -> bool:
        """Whether a column of text may override a numeric setting, or be a numeric demographic."""
        return name not in (*self.feed.schema.names, *_IDS) and self.feed.table in ("campaigns", "users")

    def _respelt(self, name: str, column: pa.ChunkedArray) -> str:
        feed, kind = self.feed, self._kind(name)
        if kind in ("TIMESTAMP", "DATE") and feed.time_format:
            column = self._as_told(column, feed.time_format)
        if column.type != pa.string():
            return self._text(column)
        if kind == "DOUBLE":
            pattern, spell = spelling.PLAIN_NUMBER, partial(spelling.number, decimal=feed.decimal)
        elif kind:
            pattern, spell = (
                spelling.PLAIN_TIME,
                partial(spelling.time, order=feed.date_order, zone=feed.time_zone),
            )
        elif feed.table == "campaigns":
            pattern, spell = spelling.NUMERIC_SETTING, partial(spelling.setting, decimal=feed.decimal)
        else:
            pattern, spell = spelling.NUMERIC_TRAIT, partial(spelling.trait, decimal=feed.decimal)
        return self._text(spelling.respell(column, spell, pattern, matching=not kind))

    def _as_told(self, column: pa.ChunkedArray, time_format: str) -> pa.ChunkedArray:
        """The cells that fit `time_format`, as ISO text. A zone's abbreviation is left for `spelling`."""
        column = column.cast(pa.string())
        self.sql.register("told", pa.table({"cell": column.unique()}))
        zone = r"regexp_extract(cell, ' ?([A-Za-z_/]+)$', 1)" if time_format.endswith("%Z") else "''"
        told = f"try_strptime(trim(cell[: len(cell) - len({zone})]), {literal(time_format.removesuffix('%Z').strip())})"
        pairs = self.sql.sql(
            f"SELECT cell, trim({told}::VARCHAR || ' ' || {zone}) FROM told"
        ).to_arrow_table()
        return pc.coalesce(pairs[1].take(pc.index_in(column, pairs[0].combine_chunks())), column)

    def _event(self, cell: str) -> str:
        """By its name, or else by the first of the feed's flag columns that is set."""
        names = _EVENTS | {_label(key): event for key, event in self.feed.events.items()}
        patterns = sorted(names, key=lambda key: ("*" in key, -len(key)))
        flags = [
            (f"{self._cell('flag', self._at(places))} IN ('1', 'true')", literal(self.feed.flags[flag]))
            for flag, places in self.layout.flags.items()
        ]
        has_all = flags and all(self.layout.flags.values())
        unflagged = [(rf"regexp_full_match({cell}, '\d+')", "'skip'")] if has_all else []
        return _case(
            [*((like(f"lower({cell})", key), literal(names[key])) for key in patterns), *flags, *unflagged]
        )

    def _parsed(self, name: str) -> str:
        cell, feed, kind = raw(name), self.feed, self._kind(name)
        if kind and name not in self.given:
            return f"NULL::{kind}"
        if kind == "TIMESTAMP":
            return "_clock" if self.clock else values.time(plain(name), feed)
        if kind == "DATE":
            day = values.time(plain(name), feed.model_copy(update={"time_zone": "UTC", "time_unit": None}))
            return f"list_filter([({day})::DATE], lambda day: year(day) >= 1980)[1]"
        if kind == "DOUBLE":
            number = f"try_cast({plain(name)} AS DOUBLE)"
            if name == "value" and "quantity" in self.given and "quantity" not in self.names:
                # A refund may have its minus on the price, on the quantity or on both.
                count = f"coalesce(try_cast({plain('quantity')} AS DOUBLE), 1)"
                number = f"round(abs({number} * {count}), 9) * if(least({number}, {count}) < 0, -1, 1)"
            is_bought = among(f"lower({raw('kind')})", feed.purchases) if feed.purchases else "true"
            return f"CASE WHEN isfinite({number}) AND {is_bought} THEN {number} END"
        if name == "event" and feed.table == "ad_events":
            return plain(name)
        if name not in (*feed.schema.names, *_IDS):
            cell = plain(name) if self._may_be_numbers(name) else cell
            return rf"CASE WHEN suffix({cell}, '.0') THEN regexp_replace({cell}, '^(-?\d+)\.0$', '\1') ELSE {cell} END"
        return f"lower({cell})" if name in ("kind", "pricing") else cell

    def _selected(self) -> str:
        """A row must match one of a column's values, if it lists any, and none of those that start with `!`."""
        tests = []
        for name, places in self.layout.filters.items():
            cell = self._cell(name, self._at(places))
            cell = self._event(cell) if name == "event" and self.feed.flags else f"lower({cell})"
            listed = [
                _label(value) if name in _LABELS else value.lower().replace("\u00a0", " ")
                for value in self.feed.only[name]
            ]
            wanted = [like(cell, value) for value in listed if not value.startswith("!")]
            unwanted = [like(cell, value[1:]) for value in listed if value.startswith("!")]
            tests += [f"({' OR '.join(wanted) or 'false'})"] if wanted or not unwanted else []
            tests += [f"NOT coalesce({test}, false)" for test in unwanted]
        return f"coalesce({' AND '.join(tests) or 'true'}, false)"

    def text(self) -> str:
        feed, layout = self.feed, self.layout
        cells = {raw(name): self._cell(name, self.given.get(name, [])) for name in (*self.names, *self.given)}
        if self.clock:
            cells[raw("timestamp")] = "clock"
        respelt = [n for n in self.given if self._kind(n) or self._may_be_numbers(n)]
        respelt = [n for n in respelt if n != "timestamp" or not self.clock]
        for name in respelt:
            spellings = [self._respelt(name, column) for column in self.given[name]]
            cells[plain(name)] = self._cell(name, self.given[name], spellings)
        if feed.table == "ad_events":
            cells[plain("event")] = self._event(cells[raw("event")])
        stored = ", ".join([f'"{name}"' for name in self.names] + ["_key"] * bool(layout.key))
        reasons, stops = rules.reasons(layout), rules.stops(layout, respelt)
        stop = _case((test, f"'{kind}:{name}:' || coalesce({raw(name)}, '')") for kind, name, test in stops)
        shown = _case(
            (f"_reason = '{reason}'", f"{cell}::VARCHAR") for reason, _, cell in reasons if cell != "NULL"
        )
        unread = f"NOT coalesce(isfinite(try_cast({plain('value')} AS DOUBLE)), false)"
        blanked = f"{unread} AND {values.is_filled(raw('value'))}" if "value" in respelt else "false"
        placed = f"REPLACE ({dated.at_end_of_day(feed.time_zone)} AS timestamp)" * (feed.table == "ad_events")
        reason = _case((test, literal(reason)) for reason, test, _ in reasons)
        key = f"{self._cell('key', self._at(layout.key))} || if(_element > 0, '#' || _element, '')"
        return f"""
            WITH cells AS (
                SELECT _row, {key} AS _key, {self.clock or "NULL"} AS _clock, {self._selected()} AS _selected,
                    {", ".join(f"{cell} AS {name}" for name, cell in cells.items())}
                FROM raw
            ), parsed AS (
                SELECT *, {", ".join(f'{self._parsed(name)} AS "{name}"' for name in self.names)} FROM cells
            ), judged AS (
                SELECT * {placed}, {reason} AS _reason FROM parsed
            )
            SELECT {stored}, hash(hash({literal(stored)}, {stored})) AS _hash, _row, _reason,
                {shown} AS _value, {blanked} AS _blanked,
                CASE WHEN coalesce(_reason, '') NOT IN ('not selected', 'footer') THEN {stop} END AS _stop
            FROM judged"""


def _label(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _one_form(column: pa.ChunkedArray, is_label: bool) -> pa.ChunkedArray:
    if column.type != pa.string() or pc.all(pc.string_is_ascii(column)).as_py():
        return column
    return pc.utf8_normalize(column, "NFKC") if is_label else pc.replace_substring(column, "\u00a0", " ")


def _says_null(cell: str) -> str:
    return among(cell, _NO_IDS)


def _case(branches: Iterable[tuple[str, str]]) -> str:
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {whens} END" if whens else "NULL::VARCHAR"


def _typed_times(column: pa.ChunkedArray, time_format: str | None) -> pa.ChunkedArray:
    if column.type == pa.string() and not time_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                column[:100].cast(kind)  # A cast that fails is slow, so it is tried on a few first.
                return column.cast(kind)
    return column
