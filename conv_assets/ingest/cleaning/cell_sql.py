"""SQL for the value of a cell: which of its columns counts, and in which spelling."""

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
from conv_assets.project.tables.sql import among, literal

_NO_IDS = ("NULL", "null", r"\N", "NaN", "nan", "(not set)")
_AD_IDS = ("campaign_id", "creative_id", "advertiser_id", "conversion_id", "impression_id", "item_id")
IDS = (*_AD_IDS, *rules.JOINED_IDS, *goals.COLUMNS, "category")
_VERBATIM = (*rules.PERSON_IDS, "timestamp", "url", "landing_url")
LABELS = ("kind", "goal_kind", "event", "pricing")
"""Words from a short list, which are the same in full-width letters."""
_SQL_TYPES = {pa.timestamp("us"): "TIMESTAMP", pa.date32(): "DATE", pa.float64(): "DOUBLE"}
_ORDER_TYPES = {"order_updated_at": "TIMESTAMP", **dict.fromkeys(("quantity", *ORDER_AMOUNTS), "DOUBLE")}


class CellSql:
    """Writes SQL over the view `raw`, and gathers in `columns` what that view must hold."""

    def __init__(self, feed: Feed, sql: duckdb.DuckDBPyConnection) -> None:
        self.feed, self.sql = feed, sql
        self.columns: dict[str, pa.ChunkedArray] = {}

    def clock(self, column: pa.ChunkedArray) -> str | None:
        """The UTC times, if Arrow can read the column. They then never pass through text in SQL, which is slower."""
        self.columns["clock"] = _typed_times(column, self.feed.time_format)
        kind = self.columns["clock"].type
        if pa.types.is_timestamp(kind) and kind.tz:
            self.columns["clock"] = self.columns["clock"].cast(pa.timestamp("us"))
            return "clock"
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return values.in_utc("clock::TIMESTAMP", self.feed)
        return values.epoch("clock", self.feed) if kind == pa.int64() and not self.feed.time_format else None

    def add(self, column: pa.ChunkedArray) -> str:
        """The name that the column gets in the view."""
        self.columns[name := f"c{len(self.columns)}"] = column
        return name

    def _text(self, column: pa.ChunkedArray, is_id: bool = False) -> str:
        return values.text(self.add(column), column.type, is_id)

    def run(self, query: str) -> pa.Table:
        """The query's rows in the order of the view's. It must select the view's `_at`, which is then dropped."""
        order = np.arange(len(next(iter(self.columns.values()))))
        # One batch is scanned by one thread, which seldom changes the order.
        cells = pa.table(self.columns | {"_at": order}).combine_chunks()
        self.sql.register("raw", cells.__arrow_c_stream__())
        rows = self.sql.sql(query).to_arrow_table()
        if not np.array_equal(found := rows["_at"].to_numpy(), order):
            rows = rows.take(np.argsort(found, kind="stable"))
        return rows.drop_columns("_at")

    def cell(self, name: str, columns: list[pa.ChunkedArray], respelt: list[str] | None = None) -> str:
        """The first of the columns that holds more than a placeholder, or its spelling in `respelt`."""
        is_verbatim = name in _VERBATIM or all(map(is_ascii, columns))
        columns = columns if is_verbatim else [_one_form(each, name in LABELS) for each in columns]
        cells = [self._text(column, name in rules.JOINED_IDS) for column in columns]
        # An opt-out keeps its spelling, and gains the other when the table is merged.
        if name in IDS and not self.feed.literal_ids and self.feed.table != "opt_outs":
            cells = [
                values.whole_id(cell) if may_hold_floats(column) else cell
                for cell, column in zip(cells, columns, strict=True)
            ]
        if name in _AD_IDS or self.feed.table == "opt_outs":
            cells = [
                f"CASE WHEN NOT {among(c, (*_NO_IDS, *self.feed.blank_ids))} THEN {c} END" for c in cells
            ]
        results = respelt or cells
        if len(cells) > 1:
            is_blank = partial(rules.is_placeholder, self.feed) if name in rules.JOINED_IDS else _says_null
            results = [
                case((f"NOT {is_blank(c)}", r) for c, r in zip(cells, results, strict=True)),
                *results,
            ]
        cell = f"coalesce({', '.join(results)})" if len(results) > 1 else next(iter(results), "NULL::VARCHAR")
        if name == "user_id" and self.feed.email_ids:
            return f"lower({cell})"
        return cell if is_verbatim else f"nfc_normalize({cell})"

    def kind(self, name: str) -> str | None:
        """The SQL type of a column, if it is not text."""
        if self.feed.table == "activity" and name in _ORDER_TYPES:
            return _ORDER_TYPES[name]
        return _SQL_TYPES.get(self.feed.schema.field(name).type) if name in self.feed.schema.names else None

    def may_be_numbers(self, name: str) -> bool:
        """Whether a column of text may override a numeric setting, or be a numeric demographic."""
        return name not in (*self.feed.schema.names, *IDS) and self.feed.table in ("campaigns", "users")

    def respelt(self, name: str, column: pa.ChunkedArray) -> str:
        feed, kind = self.feed, self.kind(name)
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
        column = column if kind else _one_form(column, is_label=False)
        return self._text(spelling.respell(column, spell, pattern, matching=not kind))

    def translated(self, column: pa.ChunkedArray, spell: Callable[[str], str]) -> str:
        """Return SQL for a column of labels, in which each distinct text is replaced by what `spell` makes of it."""
        return self.add(spelling.respell(column.cast(pa.string()), spell, "(?s:.*)", matching=True))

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


def label(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _one_form(column: pa.ChunkedArray, is_label: bool) -> pa.ChunkedArray:
    if column.type != pa.string():
        return column
    return pc.utf8_normalize(column, "NFKC") if is_label else pc.replace_substring(column, "\u00a0", " ")


def _says_null(cell: str) -> str:
    return among(cell, _NO_IDS)


def case(branches: Iterable[tuple[str, str]]) -> str:
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return f"CASE {whens} END" if whens else "NULL::VARCHAR"


def _typed_times(column: pa.ChunkedArray, time_format: str | None) -> pa.ChunkedArray:
    if column.type == pa.string() and not time_format:
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64()):
            with suppress(pa.ArrowInvalid):
                column[:100].cast(kind)  # A cast that fails is slow, so it is tried on a few first.
                return column.cast(kind)
    return column
