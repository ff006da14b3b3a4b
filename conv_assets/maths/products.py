"""A sparse matrix times a few dense columns, eight at a time. Equal rows give equal results, wherever they stand."""

import numpy as np
from scipy import sparse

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


@kernel
def _times(
    indptr: Array, indices: Array, values: Array, rows: Array, table: Array, blocks: int, out: Array
) -> None:
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    for k in range(len(rows)):
        for block in range(blocks):
            t, end = indptr[rows[k]], indptr[rows[k] + one]
            a = b = c = d = spread(0.0)
            while t + four <= end:
                a = a + values[t] * load(table, indices[t] * blocks + block)
                b = b + values[t + one] * load(table, indices[t + one] * blocks + block)
                c = c + values[t + two] * load(table, indices[t + two] * blocks + block)
                d = d + values[t + three] * load(table, indices[t + three] * blocks + block)
                t += four
            while t < end:
                a = a + values[t] * load(table, indices[t] * blocks + block)
                t += one
            store(out, np.uint64(k) * blocks + block, (a + b) + (c + d))
