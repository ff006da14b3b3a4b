"""The columns that depend on both the user and the campaign. Training and serving fill them by this one code."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np
from scipy import sparse

from conv_assets.maths.design import Rows
from conv_assets.maths.products import Probe, Products, multiply
from conv_assets.project.basics.lazy import lazy
from conv_assets.training.columns import PAIR_NAMES, PAIRS
from conv_assets.training.encoder import Users

_LEAST_SPREAD = np.array([0.01, 0.05, np.inf, 0.05, 0.05, 0.05])
"""Of each match, so that words that hardly anyone uses do not make outliers. The third keeps its own scale."""
_CONVERSION_HALF_LIFE = 28


@dataclass(frozen=True)
class Pairing:
    """What is needed of one campaign. `words` and `history` list sparse features, each beside its values."""

    words: np.ndarray
    word_values: np.ndarray
    position: np.ndarray
    """Of its words, among the latent directions."""
    history: np.ndarray
    history_values: np.ndarray
    """For clicks and conversions on other campaigns: how alike each is to this one."""
    own: np.ndarray
    """The features for clicks and for conversions on this very campaign; -1 where there is none."""
    scale: np.ndarray

    ARRAYS: ClassVar = [
        f"pairing {name}"
        for name in ("words", "word_values", "position", "history", "history_values", "own", "scale")
    ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(self.ARRAYS, (getattr(self, each.name) for each in fields(self)), strict=True))

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Pairing":
        return Pairing(*(arrays[name] for name in Pairing.ARRAYS))

    @lazy
    def probes(self) -> list[Probe]:
        """Of the matrices of `Users`."""
        words = self.words, self.word_values[:, None]
        return [
            Probe("sparse", *words),
            Probe("sparse", self.history, self.history_values[:, None]),
            Probe("short", *words),
        ]

    def columns(self, users: Users, found: Products | None = None) -> np.ndarray:
        """(users, `PAIR_NAMES`). The first `FOLDED` are linear in the user's own columns.

        `found` has the products with `probes`, if they are known.
        """
        found = found or multiply(users.matrix, self.probes)
        (words,), (history,), (recent_words,) = map(found.__getitem__, self.probes)
        # Not BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        long, short = (
            np.einsum("ij,j->i", each, self.position) for each in (users.latent, users.recent_latent)
        )
        (clicks, _), (conversions, since) = map(users.history, self.own)
        own = (
            np.log1p(clicks),
            np.log1p(conversions),
            (conversions > 0) * np.exp2(-since / _CONVERSION_HALF_LIFE),
        )
        raw = np.array([words, long, history, np.sqrt(words), np.sqrt(recent_words), short, *own], np.float32)
        return (raw * self.scale.astype(np.float32)[:, None]).T

    def rows(self, users: Users, labels: np.ndarray) -> Rows:
        """The users as a model of this campaign sees them when it scores. Pair columns stand in for `own`."""
        dense, matrix = users.dense.copy(), users.sparse
        dense[:, PAIRS] = self.columns(users)
        values = matrix.data.copy()
        for column in self.own[self.own >= 0]:
            values[matrix.indices == np.int32(column)] = 0
        return Rows(sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape), dense, labels)


def match_scales(unscaled: np.ndarray) -> np.ndarray:
    """The `Pairing.scale` that gives each match about unit spread in this sample of its columns."""
    scale, matches = np.ones(len(PAIR_NAMES), np.float32), len(_LEAST_SPREAD)
    spread = np.hypot(unscaled[:, :matches].std(axis=0) if len(unscaled) else 1, _LEAST_SPREAD)
    scale[:matches] = np.where(np.isfinite(spread), 1 / spread, 1)
    return scale
