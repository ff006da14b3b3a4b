"""Decomposes a model's logit, less an average user's, into a sum over columns that have names.

The named columns are the summaries and then the features. A profile x has the latent position u = xP / |xP|,
which weights w score as w·u - b, with b the average user's. Since u·u = 1, that is exactly the sum over
features of x_i P_i·(w - b u) / |xP|: the latent columns are handed back to the features behind them.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conv_assets.training.encoder import Encoder, Users


@dataclass(frozen=True)
class FeatureStatistics:
    """Statistics of some users' features, from which any linear model's contributions follow.

    Its arrays cover only the features that at least one of the users has.
    """

    encoder: Encoder
    summaries: np.ndarray
    """The standardised summary columns, as users × summaries."""
    columns: np.ndarray
    """The numbers of the features that the arrays cover."""
    share: np.ndarray
    """The share of the users who have each feature. The next three fields are means over those users."""
    value: np.ndarray
    """The feature's weighted value x_i."""
    pull: np.ndarray
    """The feature's part of the latent position, x_i P_i / |xP|, as features × rank."""
    alignment: np.ndarray
    """That part's projection on the whole latent position, x_i P_i·u / |xP|."""

    @staticmethod
    def of(encoder: Encoder, users: Users) -> "FeatureStatistics":
        """Compute the statistics of these encoded users."""
        holders = np.bincount(users.sparse.indices, minlength=users.sparse.shape[1])
        columns = np.flatnonzero(holders)
        matrix, projection = users.sparse[:, columns], encoder.projection[columns]
        latent = matrix @ projection
        inverse = 1 / np.maximum(np.linalg.norm(latent, axis=1), 1e-12)
        means = (matrix @ sparse.diags_array(1 / holders[columns])).T
        return FeatureStatistics(
            encoder,
            users.dense[:, encoder.summaries],
            columns,
            holders[columns] / max(len(latent), 1),
            means.sum(axis=1),
            (projection * (means @ inverse)[:, None]).astype(np.float32),
            (projection * (means @ (latent * inverse[:, None] * inverse[:, None]))).sum(axis=1),
        )

    def split(self, weights: np.ndarray, reads_presence: bool) -> tuple[np.ndarray, np.ndarray, float]:
        """Split a model's weights over the encoder's columns into contributions of named columns.

        Returns:
            The summaries' weights, what each feature adds for a typical user who has it, and the average user's
                latent score b. A user without a latent position gets -b, which no feature accounts for.
        """
        encoder, first = self.encoder, self.summaries.shape[1]
        latent = weights[encoder.latent] * encoder.spread[first:]
        average = float(latent @ encoder.centre[first:])
        direct = weights[encoder.dense :][self.columns] * (1 if reads_presence else self.value)
        features = direct + self.pull @ latent - average * self.alignment
        return weights[encoder.summaries], features, average
