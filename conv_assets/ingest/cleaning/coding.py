"""Dictionary encoding of columns. Most columns of a log have few distinct values, and each is cleaned only once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE_ROWS = 4_000
_ROWS_PER_VALUE = 4
"""A column is encoded if its sample has at least this many rows for each distinct value."""


def coded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the column as one dictionary-encoded chunk if it is encoded or has few values, or else unchanged."""
    if not is_coded(column):
        sample = column.take(np.arange(0, len(column), 1 + len(column) // _SAMPLE_ROWS))
        if not len(sample) or len(sample.unique()) * _ROWS_PER_VALUE > len(sample):
            return column
        column = column.dictionary_encode()
    return pa.chunked_array([column.combine_chunks()])


def is_coded(column: pa.ChunkedArray) -> bool:
    """Tell whether a column is dictionary-encoded."""
    return pa.types.is_dictionary(column.type)


def values_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the dictionary of a column that `coded` has encoded."""
    return pa.chunked_array([column.chunk(0).dictionary])


def recoded(column: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return an encoded column with its dictionary replaced, entry by entry. The new values may repeat or be null."""
    if not values.null_count and values.equals(values_of(column)):
        return column
    new = values.combine_chunks().dictionary_encode()
    codes = new.indices.take(column.chunk(0).indices)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, new.dictionary, safe=False)])


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column without dictionary encoding."""
    return column.cast(column.type.value_type) if is_coded(column) else column


def equals(column: pa.ChunkedArray, text: str) -> np.ndarray:
    """Return a boolean for each row: whether it equals the text. The column must have no nulls."""
    if not is_coded(column):
        return pc.equal(column, text).to_numpy()
    column = coded(column)
    return equals(values_of(column), text)[column.chunk(0).indices.to_numpy()]


def all_decoded(rows: pa.Table) -> pa.Table:
    """Return a table without dictionary encoding."""
    return pa.table(list(map(decoded, rows.columns)), rows.column_names)
