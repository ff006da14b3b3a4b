"""Cheap tests on the bytes of a whole column, which usually show that a slow cleaning step can be skipped."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from conv_assets.ingest.cleaning.coding import is_coded, values_of


def _chunks(column: pa.ChunkedArray) -> Iterator[tuple[pa.Array, np.ndarray, np.ndarray]]:
    """Yield each chunk of a text column, the offsets of its cells' starts and of the last one's end, and its bytes."""
    for chunk in filter(len, column.chunks):
        _, offsets, content = chunk.buffers()
        ends = np.frombuffer(offsets, np.int32, len(chunk) + 1, 4 * chunk.offset)
        yield chunk, ends - ends[0], np.frombuffer(content, np.uint8)[ends[0] : ends[-1]]


def is_ascii(column: pa.ChunkedArray) -> bool:
    """Tell whether a column has no character outside ASCII. That holds for any column that is not text."""
    return column.type != pa.string() or all(content.max(initial=0) < 128 for *_, content in _chunks(column))


def may_hold_floats(column: pa.ChunkedArray) -> bool:
    """Tell whether some cell may be spelt like 12.0 or 1E+11. Only a False is certain."""
    column = values_of(column) if is_coded(column) else column
    if column.type != pa.string():
        return not pa.types.is_integer(column.type)
    contents = (content.tobytes() for *_, content in _chunks(column))
    return any(mark in content for content in contents for mark in b".,+")


def is_trim(column: pa.ChunkedArray) -> bool:
    """Tell whether every cell of a text column is null, or begins and ends with a visible ASCII character."""
    for chunk, offsets, content in _chunks(column):
        cells = np.flatnonzero(chunk.is_valid()) if chunk.null_count else slice(None)
        starts = offsets[:-1][cells]
        ends = offsets[1:][cells]
        if (starts == ends).any():
            return False
        edges = content[np.concatenate([starts, ends - 1])]
        if ((edges <= ord(" ")) | (edges >= 128)).any():
            return False
    return True
