"""What the trees read, and their fits on all campaigns' examples.

Likeness to earlier converters goes to the trees alone. Beside a campaign's own weights, which are fitted on all its
converters, a linear model subtracts the earlier ones to single out the later ones, and delivers less.
"""

from functools import partial

import numpy as np

from conv_assets.engine import Engine
from conv_assets.maths.folds import FITS
from conv_assets.maths.trees import Trees
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.training.corpus import Corpus
from conv_assets.training.encoder import MATCHES, PAIR_NAMES, PAIRS, SUMMARY_NAMES

TREE_NAMES = (*PAIR_NAMES, *SUMMARY_NAMES, *LIKENESS)
_RISING = np.isin(TREE_NAMES, [*PAIR_NAMES[:MATCHES], *LIKENESS[:OF_CONVERTERS]])
_MOST_ROWS = 300_000


def tree_columns(dense: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """(rows, `TREE_NAMES`), from the encoder's dense columns with the pair columns filled."""
    return np.hstack([dense[:, PAIRS.start : PAIRS.stop + len(SUMMARY_NAMES)], likeness])


def _examples(corpus: Corpus, share: float, position: int) -> tuple[np.ndarray, ...]:
    seed_set, split = corpus.seed_sets[position], corpus.seed_sets[position].split
    columns = tree_columns(corpus.rows(position).dense, seed_set.likeness())
    fits = np.column_stack([split.training(fit) for fit in FITS])
    kept = split.draws < share
    return tuple(each[kept] for each in (columns, split.labels, split.recency(), split.offsets(), fits))


def _fit(examples: tuple[np.ndarray, ...], fit: int) -> Trees:
    columns, labels, weights, offsets, _ = (each[examples[-1][:, fit]] for each in examples)
    return Trees.fit(columns, labels, weights, offsets, _RISING)


def fit_trees(corpus: Corpus, engine: Engine) -> list[Trees]:
    """One model for all campaigns in each of `FITS`. Beyond `_MOST_ROWS` examples, it learns from a sample of users."""
    if not corpus.campaigns:
        return [Trees.none()] * len(FITS)
    share = _MOST_ROWS / sum(len(seed_set.split.labels) for seed_set in corpus.seed_sets)
    parts = engine.map(partial(_examples, corpus, share), range(len(corpus.campaigns)))
    examples = tuple(map(np.concatenate, zip(*parts, strict=True)))
    return list(engine.map(partial(_fit, examples), FITS))
