"""Gradient-boosted trees on dense columns. LightGBM grows them, and they are kept and applied as plain arrays."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conv_assets.maths.jit import kernel

if TYPE_CHECKING:
    import lightgbm

_ROUNDS = 100
_LEAVES = 8
_BLOCK = 256
_OPTIONS = {
    "objective": "binary",
    "learning_rate": 0.09,
    "num_leaves": _LEAVES,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.4,
    "lambda_l2": 20,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "use_missing": False,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_NODE = np.dtype([("column", np.int32), ("left", np.int32), ("threshold", np.float64), ("value", np.float64)])


@dataclass(frozen=True)
class Trees:
    """A boosted ensemble, whose score is the sum of the values of the leaves that a row reaches."""

    nodes: np.ndarray
    """(trees, nodes) records, each tree's root first. A row goes to the node `left` if its `column` is at most
    `threshold`, else to the node after that. A leaf's `left` is 0. `value` is the node's log-odds."""

    @staticmethod
    def fit(
        columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, offsets: np.ndarray, rising: np.ndarray
    ) -> "Trees":
        """Boost trees under the logistic loss. There are none if a class is missing or every column is constant.

        Args:
            columns: (rows, columns).
            labels: (rows,) booleans.
            weights: (rows,). How much each row counts.
            offsets: (rows,). The log-odds that boosting starts from, which `scores` leaves out.
            rising: (columns,) booleans. A score never falls as a marked column grows.
        """
        import lightgbm  # slow to import, and scoring does without it

        if not 0 < labels.sum() < len(labels) or not np.ptp(columns, axis=0).any():
            return Trees.none()
        options = _OPTIONS | {
            "monotone_constraints": rising.astype(int).tolist(),
            "feature_pre_filter": False,
        }
        booster = lightgbm.train(
            options, lightgbm.Dataset(columns, labels, weight=weights, init_score=offsets), _ROUNDS
        )
        return Trees.of(booster)

    @staticmethod
    def none() -> "Trees":
        """Return an ensemble without trees, which scores 0 everywhere."""
        return Trees(np.zeros((0, 1), _NODE))

    @staticmethod
    def of(booster: "lightgbm.Booster") -> "Trees":
        """Convert a LightGBM model with numerical splits into arrays."""
        grown = booster.dump_model()["tree_info"]
        nodes = np.zeros((len(grown), 2 * max(tree["num_leaves"] for tree in grown) - 1), _NODE)
        for records, tree in zip(nodes, grown, strict=True):
            queue: list[dict[str, Any]] = [tree["tree_structure"]]
            for place, node in enumerate(queue):
                if "leaf_value" in node:
                    records[place] = 0, 0, 0, node["leaf_value"]
                else:
                    records[place] = (
                        node["split_feature"],
                        len(queue),
                        node["threshold"],
                        node["internal_value"],
                    )
                    queue += node["left_child"], node["right_child"]
        return Trees(nodes)

    def scores(self, columns: np.ndarray) -> np.ndarray:
        """Return the log-odds that the trees add to each row of `columns`, (rows, columns)."""
        scores = np.zeros(len(columns))
        _scores(self.nodes, np.ascontiguousarray(columns.T, np.float32), scores)
        return scores

    def contributions(self, columns: np.ndarray) -> np.ndarray:
        """Return what each column adds to each row's score beyond `base`, (rows, columns).

        The change in value at every split is put down to the split's column.
        """
        return _contributions(self.nodes, np.ascontiguousarray(columns, np.float32))

    @property
    def base(self) -> float:
        """The score before any column is read: the sum of the roots' values."""
        return float(self.nodes["value"][:, 0].sum())


@kernel
def _scores(nodes: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> None:
    """Add the trees' values to `scores`. `columns` is (columns, rows).

    For a block of rows, each node's value is chosen from its children's, leaves first. That needs no branch.
    """
    values = np.empty((nodes.shape[1], _BLOCK), np.float32)
    for first in range(0, len(scores), _BLOCK):
        size = min(_BLOCK, len(scores) - first)
        total = scores[first : first + size]
        for tree in range(len(nodes)):
            for place in range(nodes.shape[1] - 1, -1, -1):
                node, node_values = nodes[tree, place], values[place]
                if node.left:
                    column, left_values, right_values = (
                        columns[node.column, first:],
                        values[node.left],
                        values[node.left + 1],
                    )
                    # Rounded down, the threshold parts single-precision values just as it did.
                    threshold = np.float32(node.threshold)
                    if threshold > node.threshold:
                        threshold = np.nextafter(threshold, np.float32(-np.inf))
                    for row in range(size):
                        below, above = left_values[row], right_values[row]
                        node_values[row] = above if column[row] > threshold else below
                else:
                    value = np.float32(node.value)
                    for row in range(size):
                        node_values[row] = value
            for row in range(size):
                total[row] += values[0, row]


@kernel
def _contributions(nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    added = np.zeros(columns.shape)
    for row in range(len(columns)):
        for tree in nodes:
            node = tree[0]
            while node.left:
                goes_right = columns[row, node.column] > node.threshold
                child = tree[node.left + 1 if goes_right else node.left]
                added[row, node.column] += child.value - node.value
                node = child
    return added
