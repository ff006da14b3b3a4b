"""One batch of a file in the table's own columns and types, with the reason for each row that must go."""

import duckdb
import pyarrow as pa

from conv_assets.basics.errors import InputError
from conv_assets.ingest import dated, rules, values
from conv_assets.ingest.batches import Input
from conv_assets.ingest.cell_sql import IDS, LABELS, CellSql, case, label
from conv_assets.ingest.cells import Cells
from conv_assets.ingest.columns import Layout, Place, plain_name
from conv_assets.ingest.drops import masked
from conv_assets.ingest.rules import plain, raw
from conv_assets.tables.sql import among, like, literal

_EVENTS = {
    **dict.fromkeys(("view", "views", "impression", "impressions", "imp"), "view"),
    **dict.fromkeys(("click", "clicks"), "click"),
    **dict.fromkeys(("conversion", "conversions", "conv"), "conversion"),
    **dict.fromkeys(("holdout", "holdouts", "hold-out", "hold_out", "hold out"), "holdout"),
}


def clean(cells: Cells, layout: Layout, source: Input, sql: duckdb.DuckDBPyConnection) -> pa.Table:
    """The table's columns and the extra ones, in no set order of rows, and then:

    `_key`, the value of `unique_by` if that is set; `_hash`, a digest of all these; `_row`, the row's number;
    `_reason` and `_value`, why it is dropped; and `_blanked`, true when an unreadable `value` became null.
    """
    try:
        query = _Query(cells, layout, sql)
        text = query.text()
        sql.register("raw", pa.table(query.raw.columns | {"_row": cells.rows, "_element": cells.element}))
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
    """The query that cleans a batch: it selects, types and judges each row."""

    def __init__(self, cells: Cells, layout: Layout, sql: duckdb.DuckDBPyConnection) -> None:
        self.cells, self.layout, self.feed = cells, layout, layout.feed
        self.raw = CellSql(self.feed, sql)
        self.given = {name: self._at(places) for name, places in layout.places.items()}
        for name, value in self.feed.defaults.items():
            self.given[name] = [*self.given.get(name, []), self._constant(value)]
        self.given |= {
            plain_name(name): [self._constant(value)] for name, value in self.feed.constants.items()
        }
        # In activity, a mapped quantity multiplies the value and is not stored.
        extra = set(self.given) - {*self.feed.schema.names, *["quantity"] * (self.feed.table == "activity")}
        self.names = [*self.feed.schema.names, *([] if self.feed.table == "opt_outs" else sorted(extra))]
        times = self.given.get("timestamp", [])
        self.clock = self.raw.clock(times[0]) if self.feed.is_log and len(times) == 1 else None

    def _at(self, places: list[Place]) -> list[pa.ChunkedArray]:
        return [self.cells.columns[place] for place in places]

    def _constant(self, value: str) -> pa.ChunkedArray:
        return pa.chunked_array([pa.repeat(pa.scalar(value or None, pa.string()), len(self.cells.rows))])

    def _event(self, cell: str) -> str:
        """By its name, or else by the first of the feed's flag columns that is set."""
        names = _EVENTS | {label(key): event for key, event in self.feed.events.items()}
        patterns = sorted(names, key=lambda key: ("*" in key, -len(key)))
        flags = [
            (f"{self.raw.cell('flag', self._at(places))} IN ('1', 'true')", literal(self.feed.flags[flag]))
            for flag, places in self.layout.flags.items()
        ]
        has_all = flags and all(self.layout.flags.values())
        unflagged = [(rf"regexp_full_match({cell}, '\d+')", "'skip'")] if has_all else []
        return case(
            [*((like(f"lower({cell})", key), literal(names[key])) for key in patterns), *flags, *unflagged]
        )

    def _parsed(self, name: str) -> str:
        cell, feed, kind = raw(name), self.feed, self.raw.kind(name)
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
        if name not in (*feed.schema.names, *IDS):
            cell = plain(name) if self.raw.may_be_numbers(name) else cell
            return rf"CASE WHEN suffix({cell}, '.0') THEN regexp_replace({cell}, '^(-?\d+)\.0$', '\1') ELSE {cell} END"
        return f"lower({cell})" if name in ("kind", "pricing") else cell

    def _selected(self) -> str:
        """A row must match one of a column's values, if it lists any, and none of those that start with `!`."""
        tests = []
        for name, places in self.layout.filters.items():
            cell = self.raw.cell(name, self._at(places))
            cell = self._event(cell) if name == "event" and self.feed.flags else f"lower({cell})"
            listed = [
                label(value) if name in LABELS else value.lower().replace("\u00a0", " ")
                for value in self.feed.only[name]
            ]
            wanted = [like(cell, value) for value in listed if not value.startswith("!")]
            unwanted = [like(cell, value[1:]) for value in listed if value.startswith("!")]
            tests += [f"({' OR '.join(wanted) or 'false'})"] if wanted or not unwanted else []
            tests += [f"NOT coalesce({test}, false)" for test in unwanted]
        return f"coalesce({' AND '.join(tests) or 'true'}, false)"

    def text(self) -> str:
        feed, layout = self.feed, self.layout
        cells = {
            raw(name): self.raw.cell(name, self.given.get(name, []))
            for name in dict.fromkeys([*self.names, *self.given])
        }
        if self.clock:
            cells[raw("timestamp")] = "clock"
        respelt = [n for n in self.given if self.raw.kind(n) or self.raw.may_be_numbers(n)]
        respelt = [n for n in respelt if n != "timestamp" or not self.clock]
        for name in respelt:
            spellings = [self.raw.respelt(name, column) for column in self.given[name]]
            cells[plain(name)] = self.raw.cell(name, self.given[name], spellings)
        if feed.table == "ad_events":
            cells[plain("event")] = self._event(cells[raw("event")])
        stored = ", ".join([f'"{name}"' for name in self.names] + ["_key"] * bool(layout.key))
        reasons, stops = rules.reasons(layout), rules.stops(layout, respelt)
        stop = case((test, f"'{kind}:{name}:' || coalesce({raw(name)}, '')") for kind, name, test in stops)
        shown = case(
            (f"_reason = '{reason}'", f"{cell}::VARCHAR") for reason, _, cell in reasons if cell != "NULL"
        )
        unread = f"NOT coalesce(isfinite(try_cast({plain('value')} AS DOUBLE)), false)"
        blanked = f"{unread} AND {values.is_filled(raw('value'))}" if "value" in respelt else "false"
        placed = f"REPLACE ({dated.at_end_of_day(feed.time_zone)} AS timestamp)" * (feed.table == "ad_events")
        reason = case((test, literal(reason)) for reason, test, _ in reasons)
        key = f"{self.raw.cell('key', self._at(layout.key))} || if(_element > 0, '#' || _element, '')"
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
