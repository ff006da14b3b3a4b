"""What the trees read, and their fits on all campaigns' examples.

Likeness to earlier converters goes to the trees alone. Beside a campaign's own weights, which are fitted on all its
converters, a linear model subtracts the earlier ones to single out the later ones, and delivers less.
"""

from functools import partial

import numpy as np

from conv_assets.maths.design import Design, Piece
from conv_assets.maths.folds import FITS, each_fit
from conv_assets.maths.trees import Trees
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.columns import MATCHES, PAIR_NAMES, PAIRS, SUMMARY_NAMES
from conv_assets.training.corpus import Corpus

TREE_NAMES = (*PAIR_NAMES, *SUMMARY_NAMES, *LIKENESS)
_RISING = np.isin(TREE_NAMES, [*PAIR_NAMES[:MATCHES], *LIKENESS[:OF_CONVERTERS]])
_DENSE = slice(PAIRS.start, PAIRS.stop + len(SUMMARY_NAMES))


def tree_columns(dense: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """(rows, `TREE_NAMES`), from the encoder's dense columns with the pair columns filled."""
    return np.hstack([dense[:, _DENSE], likeness])


def _piece_columns(piece: Piece) -> np.ndarray:
    return piece.dense[:, _DENSE]


def _examples(seed_set: SeedSet, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
    """The likeness columns and, for each fit, the log-odds to boost and whether it may learn from the example."""
    split = seed_set.split.take(chosen)
    fits = [split.training(fit) for fit in FITS]
    return seed_set.likeness()[chosen], np.column_stack(list(map(split.offsets, fits))), np.column_stack(fits)


def _fit(examples: tuple[np.ndarray, ...], fit: int) -> Trees:
    columns, labels, weights, offsets, _ = (each[examples[-1][:, fit]] for each in examples)
    return Trees.fit(columns, labels, weights, offsets[:, fit].copy(), _RISING)


def fit_trees(corpus: Corpus, design: Design) -> list[Trees]:
    """One model for all campaigns in each of `FITS`. `design` holds the corpus's `shared_examples`."""
    engine = design.engine
    found = engine.map(_examples, corpus.seed_sets, corpus.shared_examples)
    likeness, offsets, fits = map(np.concatenate, zip(*found, strict=True))
    columns = np.hstack([np.vstack(list(engine.map(_piece_columns, design.pieces))), likeness])
    return each_fit(
        partial(engine.map, partial(_fit, (columns, design.labels, design.weights, offsets, fits)))
    )
