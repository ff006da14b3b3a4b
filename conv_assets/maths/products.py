"""Products of a sparse matrix with a few dense columns. Equal rows give equal results, wherever they stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from math import ceil

import numpy as np
from scipy import linalg, sparse

from conv_assets.maths.jit import kernel
from conv_assets.maths.simd import LANES, load, spread, store

Array = np.ndarray


def _whole_blocks(columns: int) -> int:
    """Round a number of columns up to a multiple of `LANES`."""
    return ceil(columns / LANES) * LANES


def cells(matrix: sparse.csr_array) -> tuple[Array, Array, Array]:
    """Return a CSR matrix's `indptr`, `indices` and `data`, in the types for which the kernels are compiled."""
    indices = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), indices, matrix.data.astype(np.float32, copy=False)


def times(matrix: sparse.csr_array, table: Array, rows: Array | None = None) -> Array:
    """Compute `matrix[rows] @ table` in single precision.

    Args:
        matrix: (all rows, features).
        table: (features, columns).
        rows: The positions of the wanted rows. None is all.
    """
    rows = np.arange(matrix.shape[0]) if rows is None else rows
    width = table.shape[1]
    blocks = ceil(table.shape[1] / LANES)
    if width % LANES:
        padded = np.zeros((len(table), blocks * LANES), np.float32)
        padded[:, :width] = table
        table = padded
    out = np.empty((len(rows) * blocks, LANES), np.float32)
    lanes = np.ascontiguousarray(table, np.float32).reshape(-1, LANES)
    _times(*cells(matrix), rows.astype(np.uint64), lanes, np.uint64(blocks), out)
    return out.reshape(len(rows), blocks * LANES)[:, :width]


@dataclass(frozen=True, eq=False)
class Probe:
    """A request to multiply a named matrix by some columns. Probes are compared and hashed by identity.

    Attributes:
        matrix: The matrix's name.
        features: The features at which the columns are not zero.
        values: (those features, columns).
    """

    matrix: str
    features: Array | slice
    values: Array


Products = Mapping[Probe, Array]
"""For each probe, (its columns, the matrix's rows)."""


def multiply(matrix_of: Callable[[str], sparse.csr_array], probes: Sequence[Probe]) -> Products:
    """Compute the products that the probes ask for. `matrix_of` gives a matrix by its name.

    A pass over a matrix serves eight columns as quickly as one, so all probes of a matrix share their passes.
    """
    products: dict[Probe, Array] = {}
    for name in dict.fromkeys(probe.matrix for probe in probes):
        matrix = matrix_of(name)
        matrix_probes = [probe for probe in probes if probe.matrix == name]
        ends = [0, *accumulate(probe.values.shape[1] for probe in matrix_probes)]
        table = np.zeros((matrix.shape[1], _whole_blocks(ends[-1])), np.float32)
        places = dict(zip(matrix_probes, starmap(slice, pairwise(ends)), strict=True))
        for probe, place in places.items():
            table[probe.features, place] = probe.values
        product = np.ascontiguousarray(times(matrix, table).T[: ends[-1]])
        products |= {probe: product[place] for probe, place in places.items()}
    return products


def leading_directions(matrix: sparse.csr_array, rank: int, rounds: int) -> Array:
    """Return the first `rank` right singular vectors, (columns, rank), after `rounds` of a seeded power iteration.

    This is Halko, Martinsson and Tropp's randomised SVD, on `times`, which is quicker than SciPy's product. Each
    vector's largest entry is positive.
    """
    transposed = matrix.T.tocsr()
    width = min(_whole_blocks(rank + LANES), *matrix.shape)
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
    """Multiply into `out`. Each row of the table and of the result is `blocks` consecutive rows of `LANES` columns.

    Three blocks share a pass where they can. Each adds up in the same order either way.
    """
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    first_single = blocks - blocks % three
    for i in range(len(rows)):
        first, end, out_row = indptr[rows[i]], indptr[rows[i] + one], np.uint64(i) * blocks
        for block in range(np.uint64(0), first_single, three):
            a = b = c = spread(0.0)
            for t in range(first, end):
                table_row = indices[t] * blocks + block
                a = a + values[t] * load(table, table_row)
                b = b + values[t] * load(table, table_row + one)
                c = c + values[t] * load(table, table_row + two)
            store(out, out_row + block, a)
            store(out, out_row + block + one, b)
            store(out, out_row + block + two, c)
        for block in range(first_single, blocks):
            a = spread(0.0)
            for t in range(first, end):
                a = a + values[t] * load(table, indices[t] * blocks + block)
            store(out, out_row + block, a)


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
    """Return ‖x‖² for each row, in single precision."""
    indptr, _, values = cells(matrix)
    return _squared_norms(indptr, values)
