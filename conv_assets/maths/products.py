"""Products of a sparse matrix with a few dense columns. Equal rows give equal results, wherever they stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import numpy as np
from scipy import linalg, sparse

from conv_assets.maths.jit import kernel
from conv_assets.maths.simd import LANES, load, spread, store

Array = np.ndarray


def cells(matrix: sparse.csr_array) -> tuple[Array, Array, Array]:
    """The row starts, columns and values, in the types for which the kernels are compiled."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), indices, matrix.data.astype(np.float32, copy=False)


def times(matrix: sparse.csr_array, table: Array, rows: Array | None = None) -> Array:
    """`matrix[rows] @ table` in single precision, for a table of shape (features, columns)."""
    rows = np.arange(matrix.shape[0]) if rows is None else rows
    width, blocks = table.shape[1], -(-table.shape[1] // LANES)
    if width % LANES:
        table, narrow = np.zeros((len(table), blocks * LANES), np.float32), table
        table[:, :width] = narrow
    out = np.empty((len(rows) * blocks, LANES), np.float32)
    lanes = np.ascontiguousarray(table, np.float32).reshape(-1, LANES)
    _times(*cells(matrix), rows.astype(np.uint64), lanes, np.uint64(blocks), out)
    return out.reshape(len(rows), blocks * LANES)[:, :width]


@dataclass(frozen=True, eq=False)
class Probe:
    """Columns to multiply a named matrix by. They hold `values`, (rows, columns), at `features`, and 0 elsewhere."""

    matrix: str
    features: Array | slice
    values: Array


Products = Mapping[Probe, Array]
"""For each probe, (its columns, the matrix's rows)."""


def multiply(matrix_of: Callable[[str], sparse.csr_array], probes: Sequence[Probe]) -> Products:
    """A pass over a matrix serves eight columns as quickly as one, so all probes of a matrix share their passes."""
    found: dict[Probe, Array] = {}
    for name in dict.fromkeys(probe.matrix for probe in probes):
        matrix, own = matrix_of(name), [probe for probe in probes if probe.matrix == name]
        ends = [0, *accumulate(probe.values.shape[1] for probe in own)]
        table = np.zeros((matrix.shape[1], -(-ends[-1] // LANES) * LANES), np.float32)
        places = dict(zip(own, starmap(slice, pairwise(ends)), strict=True))
        for probe, place in places.items():
            table[probe.features, place] = probe.values
        product = np.ascontiguousarray(times(matrix, table).T[: ends[-1]])
        found |= {probe: product[place] for probe, place in places.items()}
    return found


def leading_directions(matrix: sparse.csr_array, rank: int, rounds: int) -> Array:
    """(columns, rank): the first right singular vectors, after so many rounds of a seeded power iteration.

    This is Halko, Martinsson and Tropp's randomised SVD, on `times`, which is quicker than SciPy's product.
    """
    transposed, width = matrix.T.tocsr(), min(-(-(rank + LANES) // LANES) * LANES, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[0], width), np.float32)
    for _ in range(rounds):
        basis = linalg.qr(times(transposed, basis), mode="economic")[0]
        basis = times(matrix, basis)
    directions = linalg.svd(times(transposed, linalg.qr(basis, mode="economic")[0]), full_matrices=False)[0]
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(width)]
    return (directions * np.sign(largest))[:, :rank]


@kernel
def _times(
    indptr: Array, indices: Array, values: Array, rows: Array, table: Array, blocks: int, out: Array
) -> None:
    """Three blocks share a pass where they can. Each adds up in the same order either way."""
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    rest = blocks - blocks % three
    for k in range(len(rows)):
        first, end, line = indptr[rows[k]], indptr[rows[k] + one], np.uint64(k) * blocks
        for block in range(np.uint64(0), rest, three):
            a = b = c = spread(0.0)
            for t in range(first, end):
                at = indices[t] * blocks + block
                a = a + values[t] * load(table, at)
                b = b + values[t] * load(table, at + one)
                c = c + values[t] * load(table, at + two)
            store(out, line + block, a)
            store(out, line + block + one, b)
            store(out, line + block + two, c)
        for block in range(rest, blocks):
            a = spread(0.0)
            for t in range(first, end):
                a = a + values[t] * load(table, indices[t] * blocks + block)
            store(out, line + block, a)


@kernel
def _squared_norms(indptr: Array, values: Array) -> Array:
    norms = np.zeros(len(indptr) - 1, np.float32)
    for i in range(len(norms)):
        total = np.float32(0)
        for t in range(indptr[i], indptr[i + 1]):
            total += values[t] * values[t]
        norms[i] = total
    return norms


def squared_norms(matrix: sparse.csr_array) -> Array:
    indptr, _, values = cells(matrix)
    return _squared_norms(indptr, values)
