"""The training rows of many campaigns, laid out for the pooled solvers.

Each campaign numbers only the features it has seen. One such (campaign, feature) pair is a *slot*, and all
per-campaign weights are vectors over slots, so the cost follows the stored values and not campaigns × features.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from conv_assets.maths.jit import kernel
from conv_assets.maths.products import times
from conv_assets.project.basics.runs import even_runs
from conv_assets.project.engine import SERIAL, Engine

T = TypeVar("T")

_ROWS_PER_PIECE = 10_000
_MOST_PIECES = 16
_MANY_SLOTS = 4_000_000


@dataclass(frozen=True)
class Rows:
    """One campaign's examples. The features are the dense columns followed by the sparse ones."""

    sparse: sparse.csr_array
    dense: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None
    """How much each example counts in a fit. None is 1 for all."""

    @staticmethod
    def of(matrix: sparse.csr_array, labels: np.ndarray) -> "Rows":
        return Rows(matrix, np.zeros((len(labels), 0), np.float32), labels)

    def take(self, rows: np.ndarray) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.sparse[rows], self.dense[rows], self.labels[rows], weights)

    def compact(self) -> tuple["Rows", np.ndarray]:
        """Without the sparse features that no row holds; and the features that are left, dense ones included."""
        matrix, slots = self.sparse, np.empty(self.sparse.nnz, np.uint32)
        seen, width = renumber(matrix.indices, matrix.shape[1], 0, slots), self.dense.shape[1]
        narrow = sparse.csr_array(
            (matrix.data, slots.view(np.int32), matrix.indptr), (matrix.shape[0], len(seen))
        )
        return replace(self, sparse=narrow), np.concatenate([np.arange(width), width + seen])

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """`weights` is (features,) or (features, models)."""
        width = self.dense.shape[1]
        rest = self.sparse @ weights[width:] if weights.ndim == 1 else times(self.sparse, weights[width:])
        return self.dense @ weights[:width] + rest


@kernel
def renumber(indices: np.ndarray, width: int, reserved: int, out: np.ndarray) -> np.ndarray:
    """Number the columns in use from `reserved` up, into `out`. Returns each new number's shifted column."""
    number = np.zeros(reserved + width, np.uint32)
    shifted = number[reserved:]
    for t in range(len(indices)):
        shifted[np.uint32(indices[t])] = 1
    columns, slots = np.zeros(len(number), np.uint32), 0
    for column in range(len(number)):
        if column < reserved or number[column]:
            columns[slots], number[column] = column, slots
            slots += 1
    for t in range(len(indices)):
        out[t] = shifted[np.uint32(indices[t])]
    return columns[:slots]


@dataclass(frozen=True)
class Piece:
    """Some adjacent campaigns, the unit of parallel work. Indices are unsigned so that kernels skip checks."""

    campaigns: slice
    features: int
    row_start: np.ndarray
    slot_start: np.ndarray
    columns: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    dense: np.ndarray
    sign: np.ndarray
    weights: np.ndarray

    @property
    def matrix(self) -> tuple[np.ndarray, ...]:
        return self.row_start, self.slot_start, self.indptr, self.indices, self.values, self.dense


def _starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), np.float32)


def _piece(load: Callable[[int], Rows], campaigns: slice) -> Piece:
    loaded = [load(campaign) for campaign in range(campaigns.start, campaigns.stop)]
    reserved, width = loaded[0].dense.shape[1], loaded[0].sparse.shape[1]
    value_start = _starts([rows.sparse.nnz for rows in loaded])
    indices = np.empty(value_start[-1], np.uint32)
    columns = [
        renumber(rows.sparse.indices, width, reserved, indices[first:last])
        for rows, (first, last) in zip(loaded, pairwise(value_start), strict=True)
    ]
    return Piece(
        campaigns=campaigns,
        features=reserved + width,
        row_start=_starts([len(rows.labels) for rows in loaded]),
        slot_start=_starts([len(seen) for seen in columns]),
        columns=np.concatenate(columns),
        indptr=_starts(np.concatenate([np.diff(rows.sparse.indptr) for rows in loaded])).astype(np.uint64),
        indices=indices,
        values=_joined([rows.sparse.data for rows in loaded]),
        dense=_joined([rows.dense for rows in loaded]),
        sign=_joined([np.where(rows.labels, 1.0, -1.0) for rows in loaded]),
        weights=_joined(
            [np.ones(len(rows.labels)) if rows.weights is None else rows.weights for rows in loaded]
        ),
    )


@kernel
def _narrow(
    matrix: tuple[np.ndarray, ...], kept: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Fills `indices` and `values` with the kept rows' cells, numbered anew. Marks the slots that remain."""
    row_start, slot_start, indptr, old_indices, old_values, dense = matrix
    remains, size = np.zeros(slot_start[-1], np.bool_), np.uint64(0)
    for c in range(len(row_start) - 1):
        mine, first = remains[slot_start[c] : slot_start[c + 1]], size
        mine[: dense.shape[1]] = True
        for i in range(row_start[c], row_start[c + 1]):
            if kept[i]:
                for t in range(indptr[i], indptr[i + 1]):
                    indices[size], values[size], mine[old_indices[t]] = old_indices[t], old_values[t], True
                    size += np.uint64(1)
        number = np.cumsum(mine) - 1
        for t in range(first, size):
            indices[t] = number[indices[t]]
    return remains


def _only(piece: Piece, kept: np.ndarray) -> Piece:
    indptr = _starts(np.diff(piece.indptr)[kept]).astype(np.uint64)
    indices, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
    slots = np.flatnonzero(_narrow(piece.matrix, kept, indices, values))
    return replace(
        piece,
        row_start=_starts(kept)[piece.row_start],
        slot_start=np.searchsorted(slots, piece.slot_start),
        columns=piece.columns[slots],
        indptr=indptr,
        indices=indices,
        values=values,
        dense=piece.dense[kept],
        sign=piece.sign[kept],
        weights=piece.weights[kept],
    )


def _outline(piece: Piece) -> tuple[Any, ...]:
    sizes = np.diff(piece.row_start), np.diff(piece.slot_start)
    return piece.campaigns, piece.features, *sizes, piece.columns, piece.sign > 0, piece.weights


class Design:
    """Rows of all campaigns, one campaign after another. The pieces stay with the engine between passes.

    How campaigns are cut into pieces depends on their sizes alone, so results do not depend on the engine.
    """

    def __init__(self, pieces: Sequence[Piece], engine: Engine) -> None:
        """`pieces` are handles from the engine's `keep`."""
        self.pieces, self.engine = pieces, engine
        self._campaigns, features, *joined = zip(*engine.map(_outline, pieces), strict=True)
        rows, slots, self.columns, self.labels, self.weights = map(np.concatenate, joined)
        self.campaigns, self.features = len(rows), int(features[0])
        self.row_start, self.slot_start = _starts(rows), _starts(slots)
        self.row_campaign = np.repeat(np.arange(self.campaigns), rows)

    @staticmethod
    def loaded(load: Callable[[int], Rows], sizes: Sequence[int], engine: Engine = SERIAL) -> "Design":
        """`load` gives a campaign's rows by its position, and `sizes` says how many each has."""
        count = 2 ** int(np.log2(np.clip(sum(sizes) // _ROWS_PER_PIECE, 1, _MOST_PIECES)))
        runs = [slice(run[0], run[-1] + 1) for run in even_runs(range(len(sizes)), sizes, count)]
        return Design(engine.persist(partial(_piece, load), runs), engine)

    @staticmethod
    def of(campaigns: Sequence[Rows], engine: Engine = SERIAL) -> "Design":
        return Design.loaded(campaigns.__getitem__, [len(rows.labels) for rows in campaigns], engine)

    def only(self, rows: np.ndarray) -> "Design":
        """The marked rows, and the slots that they hold. A fit to a few rows is then spared the others' slots."""
        if rows.all():
            return self
        return Design(self.engine.persist(_only, self.pieces, self.split_rows(rows)), self.engine)

    def places(self, fewer: "Design") -> np.ndarray:
        """Where the slots of a design from `only` stand in this one."""
        ends, places = pairwise(self.slot_start), np.empty(len(fewer.columns), np.int32)
        for (first, last), own in zip(ends, starmap(slice, pairwise(fewer.slot_start)), strict=True):
            places[own] = first + np.searchsorted(self.columns[first:last], fewer.columns[own])
        return places

    def map_nested(self, fit: Callable[[Any], T], tasks: Sequence[Any]) -> Iterator[T]:
        """Independent fits to these rows, side by side unless their vectors over slots would take much memory."""
        return self.engine.map_nested(fit, tasks) if len(self.columns) < _MANY_SLOTS else map(fit, tasks)

    def split_rows(self, vector: np.ndarray) -> list[np.ndarray]:
        return [vector[self.row_start[each.start] : self.row_start[each.stop]] for each in self._campaigns]

    def split_slots(self, vector: np.ndarray) -> list[np.ndarray]:
        return [vector[self.slot_start[each.start] : self.slot_start[each.stop]] for each in self._campaigns]

    def class_totals(self, weight: np.ndarray) -> np.ndarray:
        """(campaigns, 2): the weight of each campaign's negatives and positives."""
        return np.bincount(2 * self.row_campaign + self.labels, weight, 2 * self.campaigns).reshape(-1, 2)
