"""Gradient-boosted trees on dense columns. LightGBM grows them, and they are kept and applied as plain arrays."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conv_assets.maths.jit import kernel

if TYPE_CHECKING:
    import lightgbm

_ROUNDS, _LEAVES = 100, 8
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
    nodes: np.ndarray
    """(trees, nodes) records, each tree's root first. A row goes to the node `left` if its `column` is at most
    `threshold`, else to the node after that. A leaf's `left` is 0. `value` is the node's log-odds."""

    @staticmethod
    def fit(
        columns: np.ndarray, labels: np.ndarray, weights: np.ndarray, offsets: np.ndarray, rising: np.ndarray
    ) -> "Trees":
        """Boosts the log-odds `offsets`, which scores leave out. A score never falls with a column marked `rising`."""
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
        return Trees(np.zeros((0, 1), _NODE))

    @staticmethod
    def of(booster: "lightgbm.Booster") -> "Trees":
        grown = booster.dump_model()["tree_info"]
        nodes = np.zeros((len(grown), 2 * max(tree["num_leaves"] for tree in grown) - 1), _NODE)
        for own, tree in zip(nodes, grown, strict=True):
            queue: list[dict[str, Any]] = [tree["tree_structure"]]
            for place, node in enumerate(queue):
                if "leaf_value" in node:
                    own[place] = 0, 0, 0, node["leaf_value"]
                else:
                    own[place] = node["split_feature"], len(queue), node["threshold"], node["internal_value"]
                    queue += node["left_child"], node["right_child"]
        return Trees(nodes)

    def scores(self, columns: np.ndarray) -> np.ndarray:
        _scores(self.nodes, np.ascontiguousarray(columns.T, np.float32), scores := np.zeros(len(columns)))
        return scores

    def contributions(self, columns: np.ndarray) -> np.ndarray:
        """What each column adds to each row's score, beyond `base`: every split's step is put down to its column."""
        return _contributions(self.nodes, np.ascontiguousarray(columns, np.float32))

    @property
    def base(self) -> float:
        return float(self.nodes["value"][:, 0].sum())


@kernel
def _scores(nodes: np.ndarray, columns: np.ndarray, scores: np.ndarray) -> None:
    """Each node's value for a block of rows is chosen from its children's, leaves first. That needs no branch.

    `columns` is (columns, rows).
    """
    values = np.empty((nodes.shape[1], _BLOCK), np.float32)
    for first in range(0, len(scores), _BLOCK):
        size = min(_BLOCK, len(scores) - first)
        total = scores[first : first + size]
        for tree in range(len(nodes)):
            for place in range(nodes.shape[1] - 1, -1, -1):
                node, own = nodes[tree, place], values[place]
                if node.left:
                    read, low, high = columns[node.column, first:], values[node.left], values[node.left + 1]
                    threshold = np.float32(
                        node.threshold
                    )  # rounded down, it parts single-precision values alike
                    if threshold > node.threshold:
                        threshold = np.nextafter(threshold, np.float32(-np.inf))
                    for row in range(size):
                        below, above = low[row], high[row]
                        own[row] = above if read[row] > threshold else below
                else:
                    value = np.float32(node.value)
                    for row in range(size):
                        own[row] = value
            for row in range(size):
                total[row] += values[0, row]


@kernel
def _contributions(nodes: np.ndarray, columns: np.ndarray) -> np.ndarray:
    added = np.zeros(columns.shape)
    for row in range(len(columns)):
        for tree in nodes:
            node = tree[0]
            while node.left:
                child = tree[node.left + (columns[row, node.column] > node.threshold)]
                added[row, node.column] += child.value - node.value
                node = child
    return added
