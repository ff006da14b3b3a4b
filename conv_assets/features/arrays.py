"""Helpers for lists of integers and Arrow strings, in the flat form that the numba kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from conv_assets.maths.jit import kernel

TEXT = pa.large_string()
_SAMPLE_ROWS = 50_000


def offsets_of(sizes: ArrayLike) -> np.ndarray:
    """Return where consecutive lists of these sizes start, followed by their total size."""
    offsets = np.zeros(np.size(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def truncate(array: np.ndarray, size: int) -> np.ndarray:
    """Shorten an array in place and return it. Nothing else may refer to its memory.

    A slice will not do, because SciPy copies one that is under half of its array.
    """
    array.resize(size, refcheck=False)
    return array


def run_offsets(*columns: np.ndarray) -> np.ndarray:
    """Return where each run of equal rows starts, followed by the number of rows."""
    starts = np.ones(len(columns[0]) + 1, bool)
    starts[1:-1] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(starts)


def integers(column: pa.Array | pa.ChunkedArray, dtype: type = np.int64) -> np.ndarray:
    """Copy an Arrow column of integers without nulls into a NumPy array."""
    return np.array(column, dtype)


def flags(column: pa.Array) -> np.ndarray:
    """Convert an Arrow array of booleans into a NumPy mask."""
    return column.to_numpy(zero_copy_only=False)


def texts_of(values: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> pa.Array:
    """Return the values as one contiguous Arrow array of large strings, with "" for null."""
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, TEXT)
    array = array.cast(TEXT).fill_null("")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def distinct(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Dictionary-encode a column of text: return each row's position among the distinct values, and those values."""
    if pa.types.is_dictionary(column.type):
        coded = pa.chunked_array(column).combine_chunks()
        places, values = distinct(pa.concat_arrays([coded.dictionary, pa.nulls(1, coded.dictionary.type)]))
        return places[integers(coded.indices.fill_null(len(places) - 1), np.int32)], values
    encoded = pc.dictionary_encode(texts_of(column))
    return integers(encoded.indices, np.int32), encoded.dictionary


def distinct_if_repetitive(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Do as `distinct`, but leave the rows as they are if a sample shows too few repeats to be worth finding."""
    if len(column[:_SAMPLE_ROWS].unique()) * 2 > _SAMPLE_ROWS:
        return np.arange(len(column), dtype=np.int32), texts_of(column)
    return distinct(column)


def raw(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return read-only views of the offsets and the bytes of an array of large strings."""
    _, offsets, content = texts.buffers()
    arrays = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset), np.frombuffer(content, "u1")
    for array in arrays:
        array.flags.writeable = False  # or each kernel would be compiled twice
    return arrays


def from_raw(offsets: np.ndarray, content: np.ndarray, kind: pa.DataType = TEXT) -> pa.Array:
    """Wrap offsets and bytes as an Arrow array, without copying. This is the reverse of `raw`."""
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(content)])


def hashes(texts: pa.Array) -> np.ndarray:
    """Return an evenly spread number in [0, 2**63) for each string: FNV-1a, mixed. Stored data depends on it."""
    return _hashes(*raw(texts))


@kernel
def mix(value: np.uint64) -> np.uint64:
    """Scramble the bits of a number with SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hashes(offsets: np.ndarray, content: np.ndarray) -> np.ndarray:
    result = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(result)):
        state = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(content[at])) * np.uint64(0x100000001B3)
        result[row] = mix(state) >> np.uint64(1)
    return result


@dataclass(frozen=True)
class Lists:
    """Many lists of integers in two arrays: list i is `values[offsets[i]:offsets[i + 1]]`.

    Offsets are int64 and start at 0. Values are int32.
    """

    offsets: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def of(lists: Sequence[Sequence[int]]) -> "Lists":
        """Flatten Python lists."""
        return Lists(offsets_of([len(values) for values in lists]), np.fromiter(chain(*lists), np.int32))

    @staticmethod
    def empty(count: int) -> "Lists":
        """Return this many empty lists."""
        return Lists(np.zeros(count + 1, np.int64), np.zeros(0, np.int32))

    @staticmethod
    def concatenate(parts: Sequence["Lists"]) -> "Lists":
        """Return the lists of all parts, one part after another."""
        parts = [Lists.of([]), *parts]
        sizes = np.concatenate([np.diff(part.offsets) for part in parts])
        return Lists(offsets_of(sizes), np.concatenate([part.values for part in parts]))

    def take(self, rows: np.ndarray) -> "Lists":
        """Return the lists at these positions."""
        return self.join(rows.reshape(-1, 1))

    def join(self, rows: np.ndarray) -> "Lists":
        """Return one list for each row of the 2-D array `rows`: the lists at that row's positions, end to end."""
        rows = np.ascontiguousarray(rows, np.int32)
        offsets = _joined_offsets(self.offsets, rows)
        joined = Lists(offsets, np.empty(offsets[-1], np.int32))
        _join(self.offsets, self.values, rows, joined.values)
        return joined

    def where(self, keep: np.ndarray) -> "Lists":
        """Return the same lists with only the values that are marked in the mask `keep`."""
        return self if keep.all() else Lists(offsets_of(keep)[self.offsets], self.values[keep])

    def owners(self) -> np.ndarray:
        """Return, for each value, the position of the list that it is in."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))


@kernel
def _joined_offsets(offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    ends, size = np.zeros(len(rows) + 1, np.int64), 0
    for line in range(len(rows)):
        for column in range(rows.shape[1]):
            size += offsets[rows[line, column] + 1] - offsets[rows[line, column]]
        ends[line + 1] = size
    return ends


@kernel
def _join(offsets: np.ndarray, values: np.ndarray, rows: np.ndarray, target: np.ndarray) -> None:
    size = 0
    for row in rows.ravel():
        for at in range(offsets[row], offsets[row + 1]):
            target[np.uint64(size)] = values[np.uint64(at)]
            size += 1
