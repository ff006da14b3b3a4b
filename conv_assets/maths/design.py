"""The training rows of many campaigns, laid out for the pooled solvers.

Each campaign numbers only the features it has seen. One such (campaign, feature) pair is a *slot*, and all
per-campaign weights are vectors over slots, so the cost follows the stored values and not campaigns × features.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from conv_assets.maths.jit import kernel
from conv_assets.maths.products import times
from conv_assets.project.basics.runs import split_evenly
from conv_assets.project.engine import SERIAL, Engine

T = TypeVar("T")

_ROWS_PER_PIECE = 10_000
_MOST_PIECES = 16
_MANY_SLOTS = 4_000_000


@dataclass(frozen=True)
class Rows:
    """One campaign's examples. The features are the dense columns followed by the sparse ones.

    Attributes:
        sparse: (rows, sparse features).
        dense: (rows, dense features).
        labels: (rows,) booleans, true for a converter.
        weights: (rows,). How much each example counts in a fit. None is 1 for all.
    """

    sparse: sparse.csr_array
    dense: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None = None

    @staticmethod
    def of(matrix: sparse.csr_array, labels: np.ndarray) -> "Rows":
        """Make unweighted rows that have no dense features."""
        return Rows(matrix, np.zeros((len(labels), 0), np.float32), labels)

    def take(self, rows: np.ndarray) -> "Rows":
        """Select rows by their positions or by a mask."""
        weights = None if self.weights is None else self.weights[rows]
        return Rows(self.sparse[rows], self.dense[rows], self.labels[rows], weights)

    def compact(self) -> tuple["Rows", np.ndarray]:
        """Drop the sparse features that no row holds.

        Returns:
            The narrower rows, and the former position of each feature that is left, dense ones included.
        """
        matrix = self.sparse
        slots = np.empty(self.sparse.nnz, np.uint32)
        seen = renumber(matrix.indices, matrix.shape[1], 0, slots)
        width = self.dense.shape[1]
        narrow = sparse.csr_array(
            (matrix.data, slots.view(np.int32), matrix.indptr), (matrix.shape[0], len(seen))
        )
        return replace(self, sparse=narrow), np.concatenate([np.arange(width), width + seen])

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Return x·w for every row: (rows,) for `weights` of (features,), and (rows, models) for (features, models)."""
        width = self.dense.shape[1]
        sparse_scores = (
            self.sparse @ weights[width:] if weights.ndim == 1 else times(self.sparse, weights[width:])
        )
        return self.dense @ weights[:width] + sparse_scores


@kernel
def renumber(indices: np.ndarray, width: int, reserved: int, out: np.ndarray) -> np.ndarray:
    """Number the sparse columns that are in use consecutively, after the dense ones.

    Args:
        indices: (stored values,). The column of each value of a sparse matrix.
        width: That matrix's number of columns.
        reserved: The number of dense columns, which keep the numbers below it.
        out: (stored values,) uint32. Receives each value's new number.

    Returns:
        (slots,). The feature of each new number, with the dense columns counted first.
    """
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
class DesignPiece:
    """The rows of some adjacent campaigns: the unit of parallel work.

    Indices are unsigned, so that kernels skip the check for negative ones.

    Attributes:
        campaigns: The campaigns' positions in the design.
        features: The number of features, dense and sparse.
        row_start: (campaigns + 1,). Where each campaign's rows begin.
        slot_start: (campaigns + 1,). Where each campaign's slots begin. Its dense features come first.
        columns: (slots,). The feature of each slot.
        indptr: (rows + 1,). Where each row's sparse values begin.
        indices: (stored values,). The slot of each value, counted from its campaign's first.
        values: (stored values,).
        dense: (rows, dense features).
        sign: (rows,). 1 for a converter, else −1.
        weights: (rows,). How much each row counts in a fit.
    """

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
        """The arrays that the kernels take as their `matrix`."""
        return self.row_start, self.slot_start, self.indptr, self.indices, self.values, self.dense


def _starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return where consecutive runs of these sizes begin, followed by where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(arrays[0] if len(arrays) == 1 else np.concatenate(arrays), np.float32)


def _load_piece(load: Callable[[int], Rows], campaigns: slice) -> DesignPiece:
    loaded = [load(campaign) for campaign in range(campaigns.start, campaigns.stop)]
    reserved = loaded[0].dense.shape[1]
    width = loaded[0].sparse.shape[1]
    value_start = _starts([rows.sparse.nnz for rows in loaded])
    indices = np.empty(value_start[-1], np.uint32)
    columns = [
        renumber(rows.sparse.indices, width, reserved, indices[first:last])
        for rows, (first, last) in zip(loaded, pairwise(value_start), strict=True)
    ]
    return DesignPiece(
        campaigns=campaigns,
        features=reserved + width,
        row_start=_starts([len(rows.labels) for rows in loaded]),
        slot_start=_starts([len(seen) for seen in columns]),
        columns=np.concatenate(columns),
        indptr=_starts(np.concatenate([np.diff(rows.sparse.indptr) for rows in loaded])).astype(np.uint64),
        indices=indices,
        values=_concatenate([rows.sparse.data for rows in loaded]),
        dense=_concatenate([rows.dense for rows in loaded]),
        sign=_concatenate([np.where(rows.labels, 1.0, -1.0) for rows in loaded]),
        weights=_concatenate(
            [np.ones(len(rows.labels)) if rows.weights is None else rows.weights for rows in loaded]
        ),
    )


@kernel
def _copy_rows(
    matrix: tuple[np.ndarray, ...], kept: np.ndarray, indices: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Fill `indices` and `values` from the rows marked `kept`, renumbered. Returns a mask of the slots that remain."""
    row_start, slot_start, indptr, old_indices, old_values, dense = matrix
    remains, size = np.zeros(slot_start[-1], np.bool_), np.uint64(0)
    for c in range(len(row_start) - 1):
        used, first = remains[slot_start[c] : slot_start[c + 1]], size
        used[: dense.shape[1]] = True
        for i in range(row_start[c], row_start[c + 1]):
            if kept[i]:
                for t in range(indptr[i], indptr[i + 1]):
                    indices[size], values[size], used[old_indices[t]] = old_indices[t], old_values[t], True
                    size += np.uint64(1)
        number = np.cumsum(used) - 1
        for t in range(first, size):
            indices[t] = number[indices[t]]
    return remains


def _select_rows(piece: DesignPiece, kept: np.ndarray) -> DesignPiece:
    indptr = _starts(np.diff(piece.indptr)[kept]).astype(np.uint64)
    indices = np.empty(indptr[-1], np.uint32)
    values = np.empty(indptr[-1], np.float32)
    slots = np.flatnonzero(_copy_rows(piece.matrix, kept, indices, values))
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


def _summary(piece: DesignPiece) -> tuple[Any, ...]:
    """Return what `Design` needs to know of a piece, whose large arrays stay with the engine."""
    sizes = np.diff(piece.row_start), np.diff(piece.slot_start)
    return piece.campaigns, piece.features, *sizes, piece.columns, piece.sign > 0, piece.weights


class Design:
    """The rows of all campaigns, one campaign after another. The pieces stay with the engine between passes.

    How campaigns are cut into pieces depends on their sizes alone, so results do not depend on the engine.

    Attributes:
        campaigns: The number of campaigns.
        features: The number of features.
        row_start: (campaigns + 1,). Where each campaign's rows begin.
        slot_start: (campaigns + 1,). Where each campaign's slots begin.
        columns: (slots,). The feature of each slot.
        labels: (rows,) booleans.
        weights: (rows,). How much each row counts in a fit.
        row_campaign: (rows,). The position of each row's campaign.
    """

    def __init__(self, pieces: Sequence[DesignPiece], engine: Engine) -> None:
        """Take `pieces` as the handles that `engine.persist` returned."""
        self.pieces = pieces
        self.engine = engine
        self._campaigns, features, *joined = zip(*engine.map(_summary, pieces), strict=True)
        rows, slots, self.columns, self.labels, self.weights = map(np.concatenate, joined)
        self.campaigns = len(rows)
        self.features = int(features[0])
        self.row_start = _starts(rows)
        self.slot_start = _starts(slots)
        self.row_campaign = np.repeat(np.arange(self.campaigns), rows)

    @staticmethod
    def loaded(load: Callable[[int], Rows], sizes: Sequence[int], engine: Engine = SERIAL) -> "Design":
        """Lay out campaigns that are loaded where their pieces will stay.

        Args:
            load: Gives a campaign's rows by its position.
            sizes: The number of rows of each campaign.
            engine: Holds the pieces and runs the passes over them.
        """
        # A power of two, so that the pieces divide evenly among the usual numbers of cores.
        count = 2 ** int(np.log2(np.clip(sum(sizes) // _ROWS_PER_PIECE, 1, _MOST_PIECES)))
        runs = [slice(run[0], run[-1] + 1) for run in split_evenly(range(len(sizes)), sizes, count)]
        return Design(engine.persist(partial(_load_piece, load), runs), engine)

    @staticmethod
    def of(campaigns: Sequence[Rows], engine: Engine = SERIAL) -> "Design":
        """Lay out campaigns whose rows are already in memory."""
        return Design.loaded(campaigns.__getitem__, [len(rows.labels) for rows in campaigns], engine)

    def only(self, rows: np.ndarray) -> "Design":
        """Select rows by a mask, (rows,), and drop the slots that none of them holds, which makes a fit cheaper."""
        if rows.all():
            return self
        return Design(self.engine.persist(_select_rows, self.pieces, self.split_rows(rows)), self.engine)

    def places(self, subset: "Design") -> np.ndarray:
        """Return the position in this design of each slot of `subset`, which came from `only`."""
        places = np.empty(len(subset.columns), np.int32)
        for campaign in range(self.campaigns):
            first, end = self.slot_start[campaign : campaign + 2]
            kept = slice(*subset.slot_start[campaign : campaign + 2])
            places[kept] = first + np.searchsorted(self.columns[first:end], subset.columns[kept])
        return places

    def map_nested(self, fit: Callable[[Any], T], tasks: Sequence[Any]) -> Iterator[T]:
        """Run independent fits to these rows, in parallel unless their vectors over slots would take much memory."""
        return self.engine.map_nested(fit, tasks) if len(self.columns) < _MANY_SLOTS else map(fit, tasks)

    def split_rows(self, vector: np.ndarray) -> list[np.ndarray]:
        """Cut a vector over rows into one view for each piece."""
        return [vector[self.row_start[span.start] : self.row_start[span.stop]] for span in self._campaigns]

    def split_slots(self, vector: np.ndarray) -> list[np.ndarray]:
        """Cut a vector over slots into one view for each piece."""
        return [vector[self.slot_start[span.start] : self.slot_start[span.stop]] for span in self._campaigns]

    def class_totals(self, weight: np.ndarray) -> np.ndarray:
        """Sum the row weights, (rows,), into (campaigns, 2): each campaign's non-converters and converters."""
        return np.bincount(2 * self.row_campaign + self.labels, weight, 2 * self.campaigns).reshape(-1, 2)
