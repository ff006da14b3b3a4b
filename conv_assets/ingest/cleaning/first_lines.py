"""Exports that write an order's customer, time or status only on its first line."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.rules import PLACEHOLDERS
from conv_assets.ingest.columns import Layout, Place


def fill_later_lines(lines: pa.Table, layout: Layout) -> tuple[pa.Table, np.ndarray]:
    """Give each line of an order the order's cells that it leaves blank.

    They come from the nearest line above with the same order id, or else from the nearest below. Columns that stand
    in for each other, such as an email and a phone, are filled together and only if all are blank.

    Returns the lines, and for each whether it left the customer, the time or the status to another line.
    """
    known = layout.known
    lines = _with_order_ids(lines, layout)
    orders = _order_numbers(lines, layout.order_id)

    is_continuation = np.zeros(len(lines), bool)
    status = [*known.get("status", []), *known.get("cancelled_at", [])]
    listed = [[place] for place in layout.order_columns]
    for group in (known.get("user_id", []), known.get("timestamp", []), status, *listed):
        lines, was_filled = _fill(lines, group, orders, orders >= 0)
        if group not in listed:
            is_continuation |= was_filled
    for name in ("order_refund", "order_updated_at"):
        lines, _ = _fill(lines, known.get(name, []), orders, orders >= 0)

    # On a line that states the order's cells, a blank in these columns is the order's own.
    mapped = {place for places in known.values() for place in places}
    filters = [places for places in layout.filters.values() if not mapped.intersection(places)]
    for group in (known.get("kind", []), *filters):
        lines, _ = _fill(lines, group, orders, is_continuation)
    return lines, is_continuation


def is_filled(lines: pa.Table, places: list[Place]) -> np.ndarray:
    """Return for each line whether any of these columns has more than white space."""
    filled = np.zeros(len(lines), bool)
    for position, _ in places:
        filled |= _trimmed(lines[position]).is_valid().to_numpy()
    return filled


def _with_order_ids(lines: pa.Table, layout: Layout) -> pa.Table:
    """A line with a product, but no order id, customer or time, continues the order on the line above."""
    known = layout.known
    identifying = [*layout.order_id, *known.get("user_id", []), *known.get("timestamp", [])]
    has_product = np.zeros(len(lines), bool)
    for position, _ in (*known.get("item_id", []), *known.get("text", [])):
        product = _trimmed(lines[position]).cast(pa.string())
        is_total = pc.match_substring_regex(product, r"(?i)^(grand |sub ?)?totals?:?$")
        has_product |= pc.invert(is_total).fill_null(False).to_numpy()
    continues = has_product & ~is_filled(lines, identifying)
    if not continues.any():
        return lines
    sources = np.maximum.accumulate(np.where(continues, 0, np.arange(len(lines))))
    return _copied(lines, layout.order_id, sources)


def _order_numbers(lines: pa.Table, places: list[Place]) -> np.ndarray:
    """Number the distinct order ids from 0. A line without one, or with a placeholder, gets -1."""
    ids = pc.coalesce(*(_trimmed(lines[position]).cast(pa.string()) for position, _ in places))
    ids = pc.if_else(pc.is_in(pc.utf8_lower(ids), pa.array(PLACEHOLDERS)), None, ids)
    return ids.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()


def _fill(
    lines: pa.Table, group: list[Place], orders: np.ndarray, may_fill: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    """Fill one group of columns in the lines that `may_fill`. Also returns which lines were changed."""
    positions = np.arange(len(lines))
    filled = is_filled(lines, group)
    if any(path for _, path in group) or not filled.any() or filled[may_fill].all():
        return lines, np.zeros(len(lines), bool)
    by_order = pd.Series(positions).where(filled).groupby(orders)
    nearest = by_order.ffill().fillna(by_order.bfill()).to_numpy()
    sources = np.where(may_fill & ~np.isnan(nearest), nearest, positions).astype(int)
    return _copied(lines, group, sources), sources != positions


def _copied(lines: pa.Table, places: list[Place], sources: np.ndarray) -> pa.Table:
    for position in {position for position, _ in places}:
        lines = lines.set_column(position, lines.column_names[position], lines[position].take(sources))
    return lines


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type not in (pa.string(), pa.large_string()):
        return column
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)
