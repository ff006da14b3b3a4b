"""Columns as Arrow dictionaries. Most of a log's columns have few distinct values, and each is cleaned only once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_SAMPLE_ROWS, _ROWS_PER_VALUE = 4_000, 4


def coded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """One chunk of a dictionary, if the column is one or a sample of it has few values. Else it stays as it is."""
    if not is_coded(column):
        sample = column.take(np.arange(0, len(column), 1 + len(column) // _SAMPLE_ROWS))
        if not len(sample) or len(sample.unique()) * _ROWS_PER_VALUE > len(sample):
            return column
        column = column.dictionary_encode()
    return pa.chunked_array([column.combine_chunks()])


def is_coded(column: pa.ChunkedArray) -> bool:
    return pa.types.is_dictionary(column.type)


def values_of(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The distinct values of a column that `coded` has made a dictionary."""
    return pa.chunked_array([column.chunk(0).dictionary])


def recoded(column: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column with these in place of its `values_of`. They may repeat, or be null."""
    if not values.null_count and values.equals(values_of(column)):
        return column
    new = values.combine_chunks().dictionary_encode()
    codes = new.indices.take(column.chunk(0).indices)
    return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, new.dictionary, safe=False)])


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(column.type.value_type) if is_coded(column) else column


def equals(column: pa.ChunkedArray, text: str) -> np.ndarray:
    """For each row of a column without nulls."""
    if not is_coded(column):
        return pc.equal(column, text).to_numpy()
    column = coded(column)
    return equals(values_of(column), text)[column.chunk(0).indices.to_numpy()]


def all_decoded(rows: pa.Table) -> pa.Table:
    return pa.table(list(map(decoded, rows.columns)), rows.column_names)
