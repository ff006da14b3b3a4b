"""Lists of integers packed into 16-bit units, the form in which terms are stored and cached.

A value below `WIDE` takes one unit, and most do. Any other takes two: `WIDE` plus its upper bits, and then its lower
sixteen bits.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from conv_assets.features.arrays import Lists, from_raw, offsets_of, raw, truncate
from conv_assets.maths.jit import kernel

Array = np.ndarray
WIDE = 0xF000
"""The lowest value that takes two units. It leaves room for values below 2**28."""


@dataclass(frozen=True)
class Packed:
    """Packed lists of integers. List i is encoded in `units[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    units: Array

    @staticmethod
    def of(lists: Lists, order: Array | None = None) -> "Packed":
        """Pack the lists, in the given order of their positions if there is one."""
        offsets, units = np.zeros_like(lists.offsets), np.empty(2 * len(lists.values), np.uint16)
        _pack(lists.offsets, lists.values, np.arange(len(lists)) if order is None else order, offsets, units)
        return Packed(offsets, truncate(units, offsets[-1]))

    def lists(self) -> Lists:
        """Return the lists unpacked."""
        offsets, values = np.zeros_like(self.offsets), np.empty(len(self.units), np.int32)
        _unpack(self.offsets, self.units, offsets, values)
        return Lists(offsets, values[: offsets[-1]])

    def take(self, rows: Array) -> "Packed":
        """Return the lists at these positions."""
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        offsets = offsets_of(lengths)
        return Packed(offsets, self.units[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])])

    def renumbered(self, numbers: Array) -> "Packed":
        """Return the lists with `numbers[value]` in place of each value, and without those for which that is -1."""
        offsets, units = np.zeros_like(self.offsets), np.empty(2 * len(self.units), np.uint16)
        _renumber(self.offsets, self.units, numbers, offsets, units)
        return Packed(offsets, truncate(units, offsets[-1]))

    def to_column(self) -> pa.Array:
        """Return each list as bytes, which Parquet reads and writes far faster than a list column."""
        return from_raw(self.offsets * 2, self.units, pa.large_binary())

    @staticmethod
    def from_column(column: pa.ChunkedArray) -> "Packed":
        """Read lists that `to_column` wrote."""
        byte_offsets, content = raw(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks())
        units = content[byte_offsets[0] : byte_offsets[-1]].view(np.uint16)
        return Packed((byte_offsets - byte_offsets[0]) // units.itemsize, units.copy())


@kernel
def next_value(units: Array, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the value that starts at position `at`, and the position of the next value."""
    value, one = np.uint64(units[at]), np.uint64(1)
    if value < WIDE:
        return value, at + one
    return (value - np.uint64(WIDE)) << np.uint64(16) | np.uint64(units[at + one]), at + one + one


@kernel
def _put(units: Array, at: np.uint64, value: int) -> np.uint64:
    """Write a value at position `at`, and return the position of the next value."""
    if value >= WIDE:
        units[at] = WIDE + (value >> 16)
        at += np.uint64(1)
    units[at] = value & 0xFFFF
    return at + np.uint64(1)


@kernel
def _pack(offsets: Array, values: Array, order: Array, ends: Array, units: Array) -> None:
    size = np.uint64(0)
    for place, row in enumerate(order):
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            size = _put(units, size, values[at])
        ends[place + 1] = size


@kernel
def _renumber(offsets: Array, old: Array, numbers: Array, ends: Array, units: Array) -> None:
    at, size = np.uint64(0), np.uint64(0)
    for row in range(1, len(offsets)):
        while at < np.uint64(offsets[row]):
            value, at = next_value(old, at)
            if numbers[value] >= 0:
                size = _put(units, size, numbers[value])
        ends[row] = size


@kernel
def _unpack(offsets: Array, units: Array, ends: Array, values: Array) -> None:
    at, size = np.uint64(0), np.uint64(0)
    for row in range(1, len(offsets)):
        while at < np.uint64(offsets[row]):
            values[size], at = next_value(units, at)
            size += np.uint64(1)
        ends[row] = size
