"""The columns that the trees read, and fitting the trees on all campaigns' examples.

Likeness to earlier converters goes to the trees alone. Beside a campaign's own weights, which are fitted on all its
converters, a linear model subtracts the earlier ones to single out the later ones, and delivers less.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from conv_assets.maths.design import Design, DesignPiece
from conv_assets.maths.folds import FITS, map_fits
from conv_assets.maths.trees import Trees
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.columns import GOAL_NAMES, MATCHES, OF_INTEREST, PAIR_NAMES, PAIRS, SUMMARY_NAMES
from conv_assets.training.corpus import Corpus
from conv_assets.training.encoder import Encoder

TREE_NAMES = (*PAIR_NAMES, *SUMMARY_NAMES, *LIKENESS, *GOAL_NAMES)
"""The names of the trees' columns, in order. Stored trees rely on it: append."""
_RISING = np.isin(TREE_NAMES, [*PAIR_NAMES[:MATCHES], *LIKENESS[:OF_CONVERTERS], *GOAL_NAMES[:OF_INTEREST]])
"""Marks the columns in which the trees' score may only rise."""
_DENSE = slice(PAIRS.start, PAIRS.stop + len(SUMMARY_NAMES))


def tree_columns(encoder: Encoder, dense: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """Return the trees' input, from the dense columns with the pair columns filled, and the likeness columns.

    It is (rows, `TREE_NAMES`), without the goal columns if the encoder has none.
    """
    return np.hstack([dense[:, _DENSE], likeness, dense[:, encoder.goal]])


def _piece_columns(encoder: Encoder, piece: DesignPiece) -> tuple[np.ndarray, np.ndarray]:
    """Return the piece's columns that go before the likeness, and those that go after it."""
    return piece.dense[:, _DENSE], piece.dense[:, encoder.goal]


@dataclass(frozen=True)
class _TreeExamples:
    """All campaigns' examples. `offsets` are the log-odds to boost, and are (examples, fits) as `is_training` is."""

    columns: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    is_training: np.ndarray

    def fit(self, fit: int) -> Trees:
        rows = self.is_training[:, fit]
        rising = _RISING[: self.columns.shape[1]]
        return Trees.fit(
            self.columns[rows], self.labels[rows], self.weights[rows], self.offsets[rows, fit], rising
        )


def _campaign_examples(seed_set: SeedSet, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chosen examples' likeness columns, and their `offsets` and `is_training` of `_TreeExamples`."""
    split = seed_set.split.take(chosen)
    is_training = [split.training(fit) for fit in FITS]
    offsets = [split.offsets(mask) for mask in is_training]
    return seed_set.likeness()[chosen], np.column_stack(offsets), np.column_stack(is_training)


def fit_trees(corpus: Corpus, design: Design, fits: Sequence[int]) -> list[Trees]:
    """Fit one model for all campaigns in each of `fits`. `design` holds the corpus's `shared_examples`."""
    engine = design.engine
    by_campaign = engine.map(_campaign_examples, corpus.seed_sets, corpus.shared_examples)
    likeness, offsets, is_training = map(np.concatenate, zip(*by_campaign, strict=True))
    by_piece = engine.map(partial(_piece_columns, corpus.space.encoder), design.pieces)
    before, after = map(np.vstack, zip(*by_piece, strict=True))
    columns = np.hstack([before, likeness, after])
    examples = _TreeExamples(columns, design.labels, design.weights, offsets, is_training)
    return map_fits(partial(engine.map, examples.fit), fits, Trees.none())
