"""The columns that depend on both the user and the campaign. Training and serving fill them by this one code."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np
from scipy import sparse

from conv_assets.maths.design import Rows
from conv_assets.maths.products import Probe, Products, multiply
from conv_assets.project.basics.lazy import lazy
from conv_assets.training.columns import MATCHES, PAIR_NAMES, PAIRS
from conv_assets.training.encoder import Users

_LEAST_SPREAD = np.array([0.01, 0.05, np.inf, 0.05, 0.05, 0.05])
"""The least spread assumed of each match, so that rare words make no outliers. The third keeps its own scale."""
_CONVERSION_HALF_LIFE_DAYS = 28


@dataclass(frozen=True)
class Pairing:
    """What the pair columns need to know of one campaign.

    Attributes:
        words: The columns of the features that are among the campaign's words.
        word_values: The campaign's weight on each of `words`.
        position: The latent position of its words.
        history: The columns of the features for clicks and conversions on other campaigns.
        history_values: For each of `history`, how similar that campaign is to this one.
        own: The columns of the features for clicks and for conversions on this campaign, or -1 where there is none.
        scale: The factor of each pair column. A 0 switches the column off.
    """

    words: np.ndarray
    word_values: np.ndarray
    position: np.ndarray
    history: np.ndarray
    history_values: np.ndarray
    own: np.ndarray
    scale: np.ndarray

    ARRAYS: ClassVar = [
        f"pairing {name}"
        for name in ("words", "word_values", "position", "history", "history_values", "own", "scale")
    ]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return its fields under the names in `ARRAYS`."""
        return {f"pairing {field.name}": getattr(self, field.name) for field in fields(self)}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray]) -> "Pairing":
        """Restore a pairing from the result of `to_arrays`."""
        return Pairing(*(arrays[name] for name in Pairing.ARRAYS))

    @lazy
    def probes(self) -> list[Probe]:
        """The products with the users' sparse matrices that `columns` needs."""
        words = self.words, self.word_values[:, None]
        return [
            Probe("sparse", *words),
            Probe("sparse", self.history, self.history_values[:, None]),
            Probe("short", *words),
        ]

    def columns(self, users: Users, products: Products | None = None) -> np.ndarray:
        """Return the pair columns, (users, `PAIR_NAMES`). The first `FOLDED` are linear in the user's own columns.

        Args:
            users: The encoded users.
            products: Their products with `probes`, if those have been computed.
        """
        products = products or multiply(users.matrix, self.probes)
        word_match, similar_campaigns, recent_word_match = (products[probe][0] for probe in self.probes)
        # This avoids BLAS, whose rounding depends on a row's place in the batch: equal profiles must tie exactly.
        subject_match = np.einsum("ij,j->i", users.latent, self.position)
        recent_subject_match = np.einsum("ij,j->i", users.recent_latent, self.position)
        clicks, _ = users.history(self.own[0])
        conversions, days_since = users.history(self.own[1])
        unscaled = [
            word_match,
            subject_match,
            similar_campaigns,
            np.sqrt(word_match),
            np.sqrt(recent_word_match),
            recent_subject_match,
            np.log1p(clicks),
            np.log1p(conversions),
            np.where(conversions > 0, np.exp2(-days_since / _CONVERSION_HALF_LIFE_DAYS), 0),
        ]
        return (np.array(unscaled, np.float32) * self.scale.astype(np.float32)[:, None]).T

    def rows(self, users: Users, labels: np.ndarray) -> Rows:
        """Return the users as a model of this campaign sees them when it scores.

        The pair columns are filled. The features in `own` are set to zero, since pair columns stand in for them.
        """
        dense = users.dense.copy()
        dense[:, PAIRS] = self.columns(users)
        matrix = users.sparse
        values = matrix.data.copy()
        for column in self.own[self.own >= 0]:
            values[matrix.indices == np.int32(column)] = 0
        return Rows(sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape), dense, labels)


def match_scales(unscaled: np.ndarray) -> np.ndarray:
    """Return the `Pairing.scale` that gives each match about unit spread in this sample of the pair columns."""
    scale = np.ones(len(PAIR_NAMES), np.float32)
    spread = np.hypot(unscaled[:, :MATCHES].std(axis=0) if len(unscaled) else 1, _LEAST_SPREAD)
    scale[:MATCHES] = np.where(np.isfinite(spread), 1 / spread, 1)
    return scale
