"""The one prior behind the merge, interaction and global+local models.

Campaign c's weights are w_c = β + D z_c + β_c. The solvers work on θ = (β, D, β_c), each weight divided by its
prior standard deviation, so that the L2 penalty is ½‖θ‖². A deviation of 0 switches a weight off.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conv_assets.maths import pooled_kernels
from conv_assets.maths.design import DesignPiece


@dataclass(frozen=True)
class GlobalPart:
    """The weights that all campaigns share.

    Attributes:
        shared: (features,). β.
        interaction: (rank, filtered features). The transpose of D.
        filtered: (filtered features,). The positions of the features that D covers.
    """

    shared: np.ndarray
    interaction: np.ndarray
    filtered: np.ndarray

    @staticmethod
    def zero(features: int, rank: int) -> "GlobalPart":
        """Return the part that has learned nothing, for this number of features and length of z."""
        return GlobalPart(
            np.zeros(features, np.float32), np.zeros((rank, 0), np.float32), np.zeros(0, np.int64)
        )

    def from_metadata(self, metadata: np.ndarray) -> np.ndarray:
        """Return D z, (features,), for one campaign's metadata z, (rank,)."""
        weights = np.zeros_like(self.shared)
        weights[self.filtered] = metadata @ self.interaction
        return weights

    def weights(self, metadata: np.ndarray) -> np.ndarray:
        """Return β + D z, (features,), for one campaign's metadata z, (rank,)."""
        return self.shared + self.from_metadata(metadata)


@dataclass(frozen=True)
class Prior:
    """The prior standard deviation of every weight, in float32, and the map from β and D to a campaign's weights.

    Attributes:
        shared: (features,). The deviations of β.
        interaction: (filtered features,). The deviations of D, alike in every dimension of z.
        own: (features,). Times `campaign`, the deviations of β_c.
        campaign: (campaigns,). Each campaign's factor on `own`.
        filtered: (filtered features,). The positions of the features that D covers.
        metadata: (campaigns, rank). Each campaign's z_c.
    """

    shared: np.ndarray
    interaction: np.ndarray
    own: np.ndarray
    campaign: np.ndarray
    filtered: np.ndarray
    metadata: np.ndarray

    @staticmethod
    def of(
        features: int,
        metadata: np.ndarray,
        *,
        shared: float | np.ndarray = 0.0,
        interaction: float | np.ndarray = 0.0,
        own: float | np.ndarray = 0.0,
        campaign: float | np.ndarray = 1.0,
        filtered: np.ndarray | None = None,
    ) -> "Prior":
        """Build a prior from variances. Each is one number, or an array of the shape given here.

        Args:
            features: The number of features.
            metadata: (campaigns, rank).
            shared: (features,). The variances of β.
            interaction: (features,). The variances of D, of which only the `filtered` are used.
            own: (features,). The variances of β_c.
            campaign: (campaigns,). Each campaign's factor on `own`.
            filtered: The positions of the features that D covers, if any.
        """

        def deviations(variance: float | np.ndarray, size: int) -> np.ndarray:
            return np.sqrt(np.broadcast_to(variance, size), dtype=np.float32)

        covered = np.zeros(0, np.int64) if filtered is None else filtered
        return Prior(
            deviations(shared, features),
            deviations(interaction, features)[covered],
            deviations(own, features),
            deviations(campaign, len(metadata)),
            covered,
            metadata.astype(np.float32),
        )

    @cached_property
    def has_own(self) -> bool:
        """Whether the model has weights β_c."""
        return bool(self.own.any())

    @cached_property
    def global_sd(self) -> np.ndarray:
        """The deviations of β and of D, flattened as in θ."""
        return np.concatenate([self.shared, np.tile(self.interaction, self.metadata.shape[1])])

    @cached_property
    def _position(self) -> np.ndarray:
        """Each feature's column of D. Those outside the filter share a spare one."""
        position = np.full(len(self.shared), len(self.filtered), np.uint32)
        position[self.filtered] = np.arange(len(self.filtered))
        return position

    def unflatten(self, flat: np.ndarray) -> GlobalPart:
        """Cut a vector that is laid out like `global_sd` into β and D."""
        shape = self.metadata.shape[1], len(self.filtered)
        return GlobalPart(flat[: len(self.shared)], flat[len(self.shared) :].reshape(shape), self.filtered)

    def own_sd(self, piece: DesignPiece) -> np.ndarray:
        """Return the deviation of β_c on each of the piece's slots."""
        return self.own[piece.columns] * np.repeat(self.campaign[piece.campaigns], np.diff(piece.slot_start))

    def expand(self, piece: DesignPiece, flat: np.ndarray) -> np.ndarray:
        """Return β + D z_c on the piece's slots, from β and D as one vector of weights."""
        part = self.unflatten(flat)
        metadata = self.metadata[piece.campaigns]
        by_campaign = np.zeros((len(metadata), len(self.filtered) + 1), np.float32)
        by_campaign[:, :-1] = np.dot(metadata, part.interaction)
        return pooled_kernels.expand(
            piece.slot_start, piece.columns, self._position, part.shared, by_campaign
        )

    def collapse(self, piece: DesignPiece, vector: np.ndarray, power: int = 1) -> np.ndarray:
        """Apply the transpose of `expand` to `vector`, (slots,); with `power` 2, that of its elementwise square."""
        shared, by_campaign = pooled_kernels.collapse(
            piece.slot_start, piece.columns, self._position, len(self.filtered) + 1, vector
        )
        interaction = np.dot(self.metadata[piece.campaigns].T ** power, by_campaign[:, :-1])
        return np.concatenate([shared, interaction.ravel()])
