"""Writes the SQL for one cell: which of the mapped columns supplies it, and in which spelling."""

import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning import rules, spelling, values
from conv_assets.ingest.cleaning.byte_tests import is_ascii, may_hold_floats
from conv_assets.ingest.columns import ORDER_AMOUNTS
from conv_assets.ingest.feeds import Feed
from conv_assets.project.tables import goals
from conv_assets.project.tables.sql import literal, sql_in

NO_IDS = ("NULL", "null", r"\N", "NaN", "nan", "(not set)")
AD_IDS = ("campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id", "item_id")
IDS = (*AD_IDS, *rules.JOINED_IDS, *goals.COLUMNS, "category")
_VERBATIM = (*rules.PERSON_IDS, "timestamp", "url", "landing_url")
LABELS = ("kind", "goal_kind", "event", "pricing")
"""Words from a short list, which are the same in full-width letters."""
_SQL_TYPES = {pa.timestamp("us"): "TIMESTAMP", pa.date32(): "DATE", pa.float64(): "DOUBLE"}
_ORDER_TYPES = {"order_updated_at": "TIMESTAMP", **dict.fromkeys(("quantity", *ORDER_AMOUNTS), "DOUBLE")}


class CellSql:
    """Writes SQL over the view `raw`, and collects in `columns` the Arrow columns that the view must hold."""

    def __init__(self, feed: Feed, sql: duckdb.DuckDBPyConnection) -> None:
        self.feed = feed
        self.sql = sql
        self.columns: dict[str, pa.ChunkedArray] = {}

    def clock(self, column: pa.ChunkedArray) -> str | None:
        """Return SQL for a column's UTC times if Arrow can parse it, which is faster than parsing text in SQL."""
        self.columns["clock"] = _typed_times(column, self.feed.time_format)
        kind = self.columns["clock"].type
        if pa.types.is_timestamp(kind) and kind.tz:
            self.columns["clock"] = self.columns["clock"].cast(pa.timestamp("us"))
            return "clock"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return values.in_utc("clock::TIMESTAMP", self.feed)
        return values.epoch("clock", self.feed) if kind == pa.int64() and not self.feed.time_format else None

    def add(self, column: pa.ChunkedArray) -> str:
        """Add a column to the view, and return its name there."""
        name = f"c{len(self.columns)}"
        self.columns[name] = column
        return name

    def _text(self, column: pa.ChunkedArray, is_id: bool = False) -> str:
        return values.text(self.add(column), column.type, is_id)

    def run(self, query: str) -> pa.Table:
        """Run a query over the view, and return its rows in the view's order.

        The query must select the view's row number `_at`, which is dropped from the result.
        """
        order = np.arange(len(next(iter(self.columns.values()))))
        # One batch is scanned by one thread, which seldom changes the order.
        cells = pa.table(self.columns | {"_at": order}).combine_chunks()
        self.sql.register("raw", cells.__arrow_c_stream__())
        rows = self.sql.sql(query).to_arrow_table()
        returned_order = rows["_at"].to_numpy()
        if not np.array_equal(returned_order, order):
            rows = rows.take(np.argsort(returned_order, kind="stable"))
        return rows.drop_columns("_at")

    def cell(self, name: str, columns: list[pa.ChunkedArray], respelt: list[str] | None = None) -> str:
        """Return SQL for the text of the table's column `name`: the first of `columns` that is no placeholder.

        If `respelt` is given, it has an expression for each of the columns, and the chosen one of these is the
        result.
        """
        is_verbatim = name in _VERBATIM or all(map(is_ascii, columns))
        columns = (
            columns
            if is_verbatim
            else [_normalise_unicode(unnormalised, name in LABELS) for unnormalised in columns]
        )
        cells = [self._text(column, name in rules.JOINED_IDS) for column in columns]
        # An opt-out keeps its spelling, and gains the other when the table is merged.
        if name in IDS and not self.feed.literal_ids and self.feed.table != "opt_outs":
            cells = [
                values.whole_id(cell) if may_hold_floats(column) else cell
                for cell, column in zip(cells, columns, strict=True)
            ]
        if name in AD_IDS or self.feed.table == "opt_outs":
            cells = [
                f"CASE WHEN NOT {sql_in(text, (*NO_IDS, *self.feed.blank_ids))} THEN {text} END"
                for text in cells
            ]
        results = respelt or cells
        if len(cells) > 1:
            is_blank = partial(rules.is_placeholder, self.feed) if name in rules.JOINED_IDS else _says_null
            results = [
                case((f"NOT {is_blank(text)}", result) for text, result in zip(cells, results, strict=True)),
                *results,
            ]
        cell = f"coalesce({', '.join(results)})" if len(results) > 1 else next(iter(results), "NULL::VARCHAR")
        if name == "user_id" and self.feed.email_ids:
            return f"lower({cell})"
        return cell if is_verbatim else f"nfc_normalize({cell})"

    def kind(self, name: str) -> str | None:
        """Return the SQL type of a column of the table, or None if it is text."""
        if self.feed.table == "activity" and name in _ORDER_TYPES:
            return _ORDER_TYPES[name]
        return _SQL_TYPES.get(self.feed.schema.field(name).type) if name in self.feed.schema.names else None

    def may_be_numbers(self, name: str) -> bool:
        """Whether a column of text may override a numeric setting, or be a numeric demographic."""
        return name not in (*self.feed.schema.names, *IDS) and self.feed.table in ("campaigns", "users")

    def respelt(self, name: str, column: pa.ChunkedArray) -> str:
        """Return SQL for a column with its dates or numbers in standard spelling."""
        feed = self.feed
        kind = self.kind(name)
        if kind in ("TIMESTAMP", "DATE") and feed.time_format:
            column = self._parse_with_format(column, feed.time_format)
        if column.type != pa.string():
            return self._text(column)
        if kind == "DOUBLE":
            pattern = spelling.PLAIN_NUMBER
            spell = partial(spelling.number, decimal=feed.decimal)
        elif kind:
            pattern = spelling.PLAIN_TIME
            spell = partial(spelling.time, order=feed.date_order, zone=feed.time_zone)
        elif feed.table == "campaigns":
            pattern = spelling.NUMERIC_SETTING
            spell = partial(spelling.setting, decimal=feed.decimal)
        else:
            pattern = spelling.NUMERIC_TRAIT
            spell = partial(spelling.trait, decimal=feed.decimal)
        column = column if kind else _normalise_unicode(column, is_label=False)
        return self._text(spelling.respell(column, spell, pattern, matching=not kind))

    def translated(self, column: pa.ChunkedArray, spell: Callable[[str], str]) -> str:
        """Return SQL for a column of labels, in which each distinct text is replaced by what `spell` makes of it."""
        return self.add(spelling.respell(column.cast(pa.string()), spell, "(?s:.*)", matching=True))

    def _parse_with_format(self, column: pa.ChunkedArray, time_format: str) -> pa.ChunkedArray:
        """Rewrite the cells that fit `time_format` as ISO text. A zone's abbreviation is left for `spelling`."""
        column = column.cast(pa.string())
        self.sql.register("told", pa.table({"cell": column.unique()}))
        zone = r"regexp_extract(cell, ' ?([A-Za-z_/]+)$', 1)" if time_format.endswith("%Z") else "''"
        format_without_zone = literal(time_format.removesuffix("%Z").strip())
        parsed = f"try_strptime(trim(cell[: len(cell) - len({zone})]), {format_without_zone})"
        pairs = self.sql.sql(
            f"SELECT cell, trim({parsed}::VARCHAR || ' ' || {zone}) FROM told"
        ).to_arrow_table()
        return pc.coalesce(pairs[1].take(pc.index_in(column, pairs[0].combine_chunks())), column)


def label(text: str) -> str:
    """Normalise a value from the settings as the cells of the `LABELS` columns are normalised."""
    return unicodedata.normalize("NFKC", text).strip().lower()


def _normalise_unicode(column: pa.ChunkedArray, is_label: bool) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    return pc.utf8_normalize(column, "NFKC") if is_label else pc.replace_substring(column, "\u00a0", " ")


def _says_null(cell: str) -> str:
    return sql_in(cell, NO_IDS)


def case(branches: Iterable[tuple[str, str]]) -> str:
    """Return a CASE expression from pairs of a condition and a result. It is null if no condition holds."""
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {whens} END" if whens else "NULL::VARCHAR"


def _typed_times(column: pa.ChunkedArray, time_format: str | None) -> pa.ChunkedArray:
    """Cast a text column to timestamps or integers if all its cells allow it, or else return it unchanged."""
    if column.type == pa.string() and not time_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                column[:100].cast(kind)  # A cast that fails is slow, so it is tried on a few first.
                return column.cast(kind)
    return column
