"""Flattens a batch into one trimmed Arrow column for each place that is read, in types that DuckDB accepts."""

import uuid
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.cleaning.byte_tests import is_ascii, is_trim
from conv_assets.ingest.cleaning.coding import all_decoded, coded, decoded, is_coded, recoded, values_of
from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.cleaning.first_lines import fill_later_lines, is_filled
from conv_assets.ingest.cleaning.phones import with_standard_phones
from conv_assets.ingest.columns import Layout, Place
from conv_assets.ingest.formats import nested
from conv_assets.ingest.formats.batches import Batch, Input
from conv_assets.project.basics.errors import InputError

MAX_FIELD_BYTES = 100_000
_CONTINUES = "\0continues"
"""A name that no column of a file has."""
BLANKS = " \t\r\n\0"
WIDE_BLANKS = "\u00a0\u200b\ufeff\u3000"
_AS_THEY_ARE = (
    pa.types.is_integer,
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_float32,
    pa.types.is_float64,
)


@dataclass(frozen=True)
class Cells:
    """The flat columns of a batch. A path with `[*]` expands one row of the input into several.

    Attributes:
        columns: A column for each place. One with few distinct values is dictionary-encoded by `coding.coded`.
        rows: Each row's number in the input. Expanded rows share theirs.
        element: Each row's position among those that were expanded from one, from 0.
    """

    columns: dict[Place, pa.ChunkedArray]
    rows: np.ndarray
    element: np.ndarray
    is_continuation: np.ndarray
    """Whether each row is a line that took its customer, time or status from its order's first line."""


def flatten_batch(batch: Batch, layout: Layout, source: Input) -> Cells:
    """Extract the places of the layout from a batch. Raises `InputError` for an overlong or binary field."""
    places = layout.every_place
    nested_positions = {position for position, path in places if path}
    roots = {position: _nested_column(batch, position, source) for position in nested_positions}
    lists = {
        (position, path): roots[position].all_values_at(path)
        for position, path in places
        if nested.EACH in path
    }
    counts = np.ones(len(batch.rows), int)
    for per_row in lists.values():
        counts = np.maximum(counts, list(map(len, per_row)))
    source_row = np.repeat(np.arange(len(counts)), counts)
    element = np.arange(len(source_row)) - (np.cumsum(counts) - counts)[source_row]
    numbers = batch.rows[source_row]
    columns = {}
    for position, path in places:
        column = batch.cells[position]
        if (position, path) in lists:
            values = chain(
                *(
                    elements + [None] * (count - len(elements))
                    for elements, count in zip(lists[position, path], counts, strict=True)
                )
            )
            column = pa.chunked_array([nested.as_texts(list(values), source.feed)])
        elif path:
            column = pa.chunked_array([nested.as_texts(roots[position].first_values_at(path), source.feed)])
        column = column.take(source_row) if len(column) < len(source_row) else column
        where = f"column {masked(batch.cells.column_names[position])}"
        is_coded_text = column.type == pa.dictionary(pa.int32(), pa.string())
        column = column if is_coded_text else _simple(column, source, where)
        columns[position, path] = _trimmed(coded(pa.chunked_array([column.combine_chunks()])))
        _refuse_long(columns[position, path], numbers, source.url, where)
    if _CONTINUES in batch.cells.column_names:
        return Cells(columns, numbers, element, batch.cells[_CONTINUES].to_numpy()[source_row])
    return Cells(columns, numbers, element, np.zeros(len(numbers), bool))


def _nested_column(batch: Batch, position: int, source: Input) -> nested.NestedColumn:
    decoder = nested.json_decoder(source.feed)
    if position in batch.objects:
        return nested.NestedColumn(batch.objects[position], decoder)
    cells = batch.cells[position].to_pylist()
    return nested.NestedColumn([nested.unpacked(cell, decoder) for cell in cells], decoder)


def as_text(cells: pa.Table, source: Input) -> pd.DataFrame:
    """Return every column as trimmed text, with blanks as missing values."""
    simple = [_simple(column, source, "a column").cast(pa.string()) for column in cells.columns]
    trimmed = [_or_null(pc.utf8_trim_whitespace(column)) for column in simple]
    return pd.DataFrame(
        {
            name: pd.Series(column, dtype="str")
            for name, column in zip(cells.column_names, trimmed, strict=True)
        }
    )


def _simple(column: pa.ChunkedArray, source: Input, where: str) -> pa.ChunkedArray:
    """Convert a column to text, unless it holds integers, floats, booleans, dates or times."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _simple(
            pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type), source, where
        )
    if pa.types.is_dictionary(kind):
        return _simple(column.cast(kind.value_type), source, where)
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if any(test(kind) for test in _AS_THEY_ARE):
        return column
    if kind == pa.binary(16):
        return pa.chunked_array(
            [[cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]], pa.string()
        )
    if pa.types.is_nested(kind) or pa.types.is_decimal(kind) or pa.types.is_floating(kind):
        values = [
            Decimal(f"{value:f}".rstrip("0")) if isinstance(value, Decimal) and "." in f"{value:f}" else value
            for value in column.to_pylist()
        ]
        return pa.chunked_array([nested.as_texts(values, source.feed)])
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"{source.url}, {where}: the values are {kind}, not text. Export them as text."
        ) from None


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_coded(column):
        return recoded(column, _trimmed(values_of(column)))
    if column.type != pa.string() or is_trim(column):
        return column
    return _or_null(
        pc.ascii_trim(column, BLANKS) if is_ascii(column) else pc.utf8_trim(column, BLANKS + WIDE_BLANKS)
    )


def _refuse_long(column: pa.ChunkedArray, rows: np.ndarray, url: str, where: str) -> None:
    values = values_of(column) if is_coded(column) else column
    if values.type != pa.string() or (pc.max(pc.binary_length(values)).as_py() or 0) <= MAX_FIELD_BYTES:
        return
    # A dictionary may hold values that no row of this batch has.
    first_long = pc.index(pc.greater(pc.binary_length(decoded(column)), MAX_FIELD_BYTES), True).as_py()
    if first_long >= 0:
        raise InputError(
            f"{url}, row {rows[first_long]}, {where}: a field is over the limit of {MAX_FIELD_BYTES:,} bytes."
        )


class OrderFiller:
    """Prepares the batches of an export of orders, in turn: respells their phones, and completes their lines."""

    def __init__(self) -> None:
        self._last_line: pa.Table | None = None

    def fill(self, batch: Batch, layout: Layout) -> None:
        """Change the batch's cells, and add the column `_CONTINUES`. An order may have begun in the batch before."""
        batch.cells = with_standard_phones(batch.cells, layout)
        if not layout.order_id or layout.feed.has_nested_lines or any(path for _, path in layout.order_id):
            return
        lines = all_decoded(batch.cells)
        if self._last_line is not None and self._last_line.schema == lines.schema:
            lines = pa.concat_tables([self._last_line, lines])
        carried = len(lines) - len(batch.cells)
        lines, is_continuation = fill_later_lines(lines, layout)
        order_lines = np.flatnonzero(is_filled(lines, layout.order_id))
        if len(order_lines):
            self._last_line = lines.slice(order_lines[-1], 1)
        batch.cells = lines.append_column(_CONTINUES, pa.array(is_continuation))[carried:]


def _or_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.equal(column, ""), None, column) if column.type == pa.string() else column
