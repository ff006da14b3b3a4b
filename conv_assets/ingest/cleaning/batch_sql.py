"""Writes the SQL that types the cells of a batch and finds the rows to drop. `clean` runs it.

A column `x` takes up to three forms in the query: `"raw x"` is the trimmed text of its cell, `"plain x"` is that
text with a date, number or status in standard spelling, and `x` is the typed value that is stored.
"""

from collections.abc import Collection
from functools import partial

import duckdb
import pyarrow as pa

from conv_assets.ingest.cleaning import rules, values
from conv_assets.ingest.cleaning.byte_tests import may_hold_floats
from conv_assets.ingest.cleaning.cell_sql import IDS, LABELS, CellSql, case, label
from conv_assets.ingest.cleaning.cells import Cells
from conv_assets.ingest.cleaning.coding import coded, decoded
from conv_assets.ingest.cleaning.rules import plain, raw
from conv_assets.ingest.columns import ORDER_FIELDS, Layout, Place, plain_name
from conv_assets.ingest.logs import dated
from conv_assets.ingest.orders.order_sql import OrderSql, spell_status
from conv_assets.project.tables.sql import like, literal, sql_in

_EVENTS = {
    **dict.fromkeys(("view", "views", "impression", "impressions", "imp"), "view"),
    **dict.fromkeys(("click", "clicks"), "click"),
    **dict.fromkeys(("conversion", "conversions", "conv"), "conversion"),
    **dict.fromkeys(("holdout", "holdouts", "hold-out", "hold_out", "hold out"), "holdout"),
}


class BatchSql:
    """Writes the expressions that filter, type and validate the rows of one batch.

    Attributes:
        raw: Collects the Arrow columns that the query reads.
        given: The batch's columns, and the feed's defaults and constants, by the table's column that they fill.
        names: The columns that are stored.
        clock: SQL for the rows' UTC times if Arrow could parse them, or else None.
        respelt: The columns that have a plain form.
    """

    def __init__(self, cells: Cells, layout: Layout, sql: duckdb.DuckDBPyConnection) -> None:
        self.cells = cells
        self.layout = layout
        self.feed = layout.feed
        self.raw = CellSql(self.feed, sql)
        self.given = {
            name: [cells.columns[place] for place in places] for name, places in layout.places.items()
        }
        for name, value in self.feed.defaults.items():
            self.given[name] = [*self.given.get(name, []), self._constant(value)]
        self.given |= {
            plain_name(name): [self._constant(value)] for name, value in self.feed.constants.items()
        }
        self.orders = OrderSql(layout, self.given)
        extra = set(self.given) - set(self.feed.schema.names) - self.orders.given.intersection(ORDER_FIELDS)
        self.names = [*self.feed.schema.names, *([] if self.feed.table == "opt_outs" else sorted(extra))]
        times = self.given.get("timestamp", [])
        self.clock = self.raw.clock(decoded(times[0])) if self.feed.is_log and len(times) == 1 else None
        self.respelt = [
            name
            for name in self.given
            if (self.raw.kind(name) or self.raw.may_be_numbers(name) or self._is_status(name))
            and not (self.clock and name == "timestamp")
        ]

    def _is_status(self, name: str) -> bool:
        return name == "status" and self.feed.table == "activity"

    def _at(self, places: list[Place]) -> list[pa.ChunkedArray]:
        return [decoded(self.cells.columns[place]) for place in places]

    def _constant(self, value: str) -> pa.ChunkedArray:
        return coded(
            pa.chunked_array([pa.repeat(pa.scalar(value or None, pa.string()), len(self.cells.rows))])
        )

    def _event(self, cell: str) -> str:
        """Return SQL for the type of an ad event: by its name, or else by the first flag that is set."""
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

    def parsed(self, name: str) -> str:
        """Return SQL for a column's stored value, in terms of the cells that `cells_of` defines."""
        cell = raw(name)
        feed = self.feed
        kind = self.raw.kind(name)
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
            number = self.orders.less_line_discount(number) if name == "value" else number
            is_bought = sql_in(f"lower({raw('kind')})", feed.purchases) if feed.purchases else "true"
            return f"CASE WHEN isfinite({number}) AND {is_bought} THEN {number} END"
        if name == "event" and feed.table == "ad_events":
            return plain(name)
        if name in ("anonymous_id", "other_id"):
            return f"CASE WHEN NOT {rules.is_placeholder(feed, cell)} THEN {cell} END"
        if name == "order_id" and name in self.given and feed.is_log:
            # The user's `placeholder_ids` name users, and an order may have the same number.
            is_placeholder = rules.is_placeholder(feed.model_copy(update={"placeholder_ids": ()}), cell)
            return f"CASE WHEN NOT {is_placeholder} THEN {cell} END"
        if name not in (*feed.schema.names, *IDS):
            cell = plain(name) if self.raw.may_be_numbers(name) else cell
            return rf"CASE WHEN suffix({cell}, '.0') THEN regexp_replace({cell}, '^(-?\d+)\.0$', '\1') ELSE {cell} END"
        return f"lower({cell})" if name in ("kind", "pricing") else cell

    def _selected(self) -> str:
        """Return SQL for whether a row passes the source's `only`.

        It must match one of each column's values, if any are listed, and none of those that start with `!`.
        """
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
            conditions = [f"({' OR '.join(wanted) or 'false'})"] if wanted or not unwanted else []
            conditions += [f"NOT coalesce({test}, false)" for test in unwanted]
            test = " AND ".join(conditions)
            if name in self.layout.status_filters and self.layout.order_id:
                # An order with a status that is not selected stays for now as unpaid, to replace its earlier copies.
                order_id = self.raw.cell("order_id", self._at(self.layout.order_id))
                test = f"({test} OR ({cell} NOT NULL AND {order_id} NOT NULL))"
            tests.append(test)
        return f"coalesce({' AND '.join(tests) or 'true'}, false)"

    def cells_of(self, writer: CellSql, name: str, columns: list[pa.ChunkedArray]) -> dict[str, str]:
        """Return SQL for the raw form of a column, and for its plain form if it has one, by alias."""
        cells = {raw(name): writer.cell(name, columns)}
        if self._is_status(name):
            states = [writer.translated(column, partial(spell_status, self.layout)) for column in columns]
            cells[plain(name)] = writer.cell(name, columns, states)
        elif name in self.respelt:
            cells[plain(name)] = writer.cell(
                name, columns, [writer.respelt(name, values_column) for values_column in columns]
            )
        if name == "event" and self.feed.table == "ad_events":
            cells[plain(name)] = self._event(cells[raw(name)])
        return cells

    def row_query(self, cells: dict[str, str], wanted: list[str], known: Collection[str]) -> str:
        """Return the query for each row's stored columns, its hash, and its reason to be dropped or to stop.

        Args:
            cells: The expressions of `cells_of`, for all columns.
            wanted: The stored columns to compute and to hash.
            known: Those of them that the caller already has, and that are not returned.
        """
        feed = self.feed
        layout = self.layout
        floats = [name for name in rules.JOINED_IDS if any(map(may_hold_floats, self.given.get(name, [])))]
        reasons = rules.reasons(layout, self.orders.reasons)
        stops = rules.stops(layout, self.respelt, floats)
        stop = case((test, f"'{kind}:{name}:' || coalesce({raw(name)}, '')") for kind, name, test in stops)
        shown = case(
            (f"_reason = '{reason}'", f"{cell}::VARCHAR") for reason, _, cell in reasons if cell != "NULL"
        )
        unread = f"NOT coalesce(isfinite(try_cast({plain('value')} AS DOUBLE)), false)"
        blanked = f"{unread} AND {values.is_filled(raw('value'))}" if "value" in self.respelt else "false"
        final = ""
        if feed.table == "ad_events":
            final = f"REPLACE ({dated.at_end_of_day(feed.time_zone)} AS timestamp)"
        elif feed.table == "activity":
            final = f"REPLACE ({self.orders.net_value} AS value)"
        notes = self.orders.notes
        noted = "".join(f"{expression} AS {name}, " for name, expression in notes.items())
        reason = case((test, literal(reason)) for reason, test, _ in reasons)
        key = f"{self.raw.cell('key', self._at(layout.key))} || if(_element > 0, '#' || _element, '')"
        parsed = [f'{self.parsed(name)} AS "{name}"' for name in wanted if name not in ("_key", *notes)]
        digest = _xor(list(map(cell_hash, wanted)))
        returned = "".join(f'"{name}", ' for name in wanted if name not in known)
        return f"""
            WITH cells AS (
                SELECT _at, _row, _is_continuation, {key} AS _key, {self.clock or "NULL"} AS _clock,
                    {self._selected()} AS _selected, {aliased(cells)}
                FROM raw
            ), parsed AS (
                SELECT {", ".join(["*", *parsed])} FROM cells
            ), judged AS (
                SELECT * {final}, {noted} {reason} AS _reason FROM parsed
            )
            SELECT {returned} {digest} AS _hash, _at, _row, _reason,
                {shown} AS _value, {blanked} AS _blanked,
                CASE WHEN coalesce(_reason, '') NOT IN ('not selected', 'footer', 'repeated header')
                    THEN {stop} END AS _stop
            FROM judged"""


def aliased(cells: dict[str, str]) -> str:
    """Return a select list of the expressions, which are keyed by their aliases."""
    return ", ".join(f"{cell} AS {alias}" for alias, cell in cells.items())


def cell_hash(name: str) -> str:
    """Return SQL for one cell's share of its row's hash. The shares are combined by exclusive or, in any order."""
    return f'hash(hash({literal(name)}, "{name}"))'


def _xor(hashes: list[str]) -> str:
    """Combine the hashes as a balanced tree, since DuckDB limits how deeply expressions nest."""
    if len(hashes) > 1:
        half = len(hashes) // 2
        return f"xor({_xor(hashes[:half])}, {_xor(hashes[half:])})"
    return hashes[0] if hashes else "0::UBIGINT"
