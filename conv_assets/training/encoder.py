"""How the pooled models see a user: the weighted profile, and a few dense columns in front of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.memory import Memories, Memory
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.weighting import Weighting, row_lengths
from conv_assets.maths.bayes import presence
from conv_assets.maths.precision import rounded
from conv_assets.maths.products import leading_directions, times
from conv_assets.people.history import NEVER
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.settings.models import ModelSettings
from conv_assets.training.columns import (
    ACTIVITY,
    DEMOGRAPHIC,
    GOAL_NAMES,
    HISTORY,
    MAJOR,
    MATCH,
    MATCHES,
    MINOR,
    OF_AD_HISTORY,
    OF_EXPOSURE,
    OWN_HISTORY,
    PAIR_COLUMNS,
    PAIR_NAMES,
    PAIRS,
    STRATUM,
    SUMMARIES,
    summary_columns,
)

_RANK = 48
"""The most latent directions."""
_MAJOR_RANK = 12
"""How many of them, from the first, form the group `MAJOR`."""
_LATENT_FEATURES = 30_000
"""The directions are learned from so many of the most widely held features."""


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None], 1e-12)


def _projection(matrix: sparse.csr_array, weighting: Weighting) -> np.ndarray:
    """Return the leading directions of the profiles, as a map (features, rank) from their weighted values.

    They are learned from presence alone, so that fuller profiles say more. As in correspondence analysis,
    features count by the inverse root of their holders, in place of the weighting's own scale, so that the
    directions follow what is done together and not what is merely common.
    """
    holders = np.bincount(matrix.indices, minlength=matrix.shape[1]) * weighting.activity
    columns = np.sort(np.argsort(-holders, kind="stable")[: min(_LATENT_FEATURES, (holders >= 3).sum())])
    rank = min(_RANK, len(columns) // 4, matrix.shape[0] // 20)
    projection = np.zeros((matrix.shape[1], rank), np.float32)
    if rank:
        weight = 1 / np.sqrt(holders[columns] + np.median(holders[columns]))
        held = matrix[:, columns]
        held.data[:] = weight[held.indices]
        projection[columns] = rounded(
            leading_directions(held, rank, 4) * (weight / weighting.scale[columns])[:, None]
        )
    return projection


@dataclass(frozen=True)
class Encoder:
    """Turns profiles into the columns that the pooled models read. It is learned from profiles, never from labels.

    Attributes:
        weighting: Turns a profile's counts into sparse values.
        memory: Gives the short-term and long-term forms of a profile.
        sparse_groups: The group of each feature, from `columns`.
        projection: The map from the sparse values to the latent directions, (features, rank).
        centre: The mean of each summary and latent column.
        spread: The reciprocal scale of each summary and latent column. A 0 switches the column off.
        goal_columns: The number of `GOAL_NAMES`, or 0 if the models do not read a user's history with the goal.
    """

    weighting: Weighting
    memory: Memory
    sparse_groups: np.ndarray
    projection: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    goal_columns: int

    @staticmethod
    def learn(features: pd.DataFrame, sample: Snapshot, settings: ModelSettings) -> "Encoder":
        """Learn the latent directions and the scales of the dense columns from a sample of profiles."""
        weighting = Weighting.of(features, settings)
        memory = Memory.of(features)
        matrix = weighting.matrix(sample)
        if "latent" in settings.extras:
            projection = _projection(matrix, weighting)
        else:
            projection = np.zeros((matrix.shape[1], 0), np.float32)
        summaries = summary_columns(sample, memory)
        latent = _unit_rows(times(matrix, projection))
        summary_count = summaries.shape[1]
        columns = np.hstack([summaries, latent]) if len(latent) else np.zeros((1, summary_count), np.float32)
        deviations = columns.std(axis=0)

        is_used = np.full(summary_count, "summary" in settings.extras) & ~OF_EXPOSURE
        if "history" not in settings.extras:
            is_used &= ~OF_AD_HISTORY
        summary_spread = np.where(is_used, 1 / np.maximum(deviations[:summary_count], 0.5), 0)
        latent_size = max(float(np.linalg.norm(deviations[summary_count:])), 1e-3)
        spread = np.concatenate([summary_spread, np.full(latent.shape[1], 1 / latent_size)])
        groups = features["source"].map({"history": HISTORY, "demographic": DEMOGRAPHIC}).fillna(ACTIVITY)
        return Encoder(
            weighting=weighting,
            memory=memory,
            sparse_groups=groups.to_numpy(np.int64),
            projection=projection,
            centre=columns.mean(axis=0),
            spread=spread.astype(np.float32),
            goal_columns=len(GOAL_NAMES) if "history" in settings.extras else 0,
        )

    @property
    def dense(self) -> int:
        """The number of dense columns."""
        return self.goal.stop

    @property
    def summaries(self) -> slice:
        """Where the summaries lie among the dense columns."""
        return slice(PAIR_COLUMNS, self.latent.start)

    @property
    def latent(self) -> slice:
        """Where the latent directions lie among the dense columns."""
        return slice(self.goal.start - self.projection.shape[1], self.goal.start)

    @property
    def goal(self) -> slice:
        """Where the history with the campaign's goal lies among the dense columns."""
        start = PAIR_COLUMNS + len(self.centre)
        return slice(start, start + self.goal_columns)

    @cached_property
    def groups(self) -> np.ndarray:
        """The group of every column, dense and then sparse. The columns of a group share their prior scales."""
        latent = np.where(np.arange(self.projection.shape[1]) < _MAJOR_RANK, MAJOR, MINOR)
        summaries = np.full(self.latent.start - PAIR_COLUMNS, SUMMARIES)
        pairs = np.where(np.arange(len(PAIR_NAMES)) < MATCHES, MATCH, OWN_HISTORY)
        strata, goal = np.full(PAIRS.start, STRATUM), np.full(self.goal_columns, OWN_HISTORY)
        return np.concatenate([strata, pairs, summaries, latent, goal, self.sparse_groups])

    def pair_weights(self, weights: np.ndarray) -> np.ndarray:
        """Pick from weights over all its columns those of `PAIR_NAMES` and then `GOAL_NAMES`, with 0 for any unread."""
        return np.concatenate(
            [weights[PAIRS], weights[self.goal], np.zeros(len(GOAL_NAMES) - self.goal_columns, weights.dtype)]
        )

    def embed(self, matrix: sparse.csr_array) -> np.ndarray:
        """Return the latent positions of these weighted profiles, as unit vectors, (users, rank)."""
        return _unit_rows(times(matrix, self.projection))

    def encode(self, snapshot: Snapshot) -> "Users":
        """Encode these profiles. The columns that depend on a campaign are left at zero."""
        matrix = self.weighting.matrix(snapshot)
        dense = np.zeros((matrix.shape[0], self.dense), np.float32)
        dense[:, PAIR_COLUMNS : self.goal.start] = (
            np.hstack([summary_columns(snapshot, self.memory), self.embed(matrix)]) - self.centre
        ) * self.spread
        return Users(self, snapshot, matrix, dense, days=np.full(len(dense), NEVER))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the encoder as arrays to store. Its `memory` is left out, since the features determine it."""
        return {
            "method": np.asarray(self.weighting.method),
            "scale": self.weighting.scale,
            "activity": self.weighting.activity,
            "sparse_groups": self.sparse_groups,
            "projection": self.projection,
            "centre": self.centre,
            "spread": self.spread,
            "goal_columns": np.asarray(self.goal_columns),
        }

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray], features: pd.DataFrame) -> "Encoder":
        """Restore an encoder from the result of `to_arrays` and the features that it was learned with."""
        weighting = Weighting(str(arrays["method"]), arrays["scale"], arrays["activity"])
        return Encoder(
            weighting,
            Memory.of(features),
            goal_columns=int(arrays.get("goal_columns", 0)),
            **{name: arrays[name] for name in ("sparse_groups", "projection", "centre", "spread")},
        )


@dataclass(frozen=True)
class Users:
    """Some users' encoded profiles. What every campaign derives from them is computed once and cached.

    Attributes:
        encoder: The encoder that made them.
        snapshot: The profiles as counts.
        sparse: The weighted profiles, (users, features).
        dense: The dense columns, (users, `encoder.dense`). Those that depend on a campaign are zero.
        days: The cut-off day of each example, or `NEVER` for users who are scored with all that is known of a campaign.
    """

    encoder: Encoder
    snapshot: Snapshot
    sparse: sparse.csr_array
    dense: np.ndarray
    days: np.ndarray

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def latent(self) -> np.ndarray:
        """The standardised latent columns, (users, rank)."""
        return self.dense[:, self.encoder.latent]

    @lazy
    def summaries(self) -> np.ndarray:
        """The standardised summary columns, laid out column by column as the trees read them."""
        return np.asfortranarray(self.dense[:, self.encoder.summaries])

    @lazy
    def memories(self) -> Memories:
        """The short-term and long-term forms of the profiles."""
        return Memories(self.encoder.memory, self.snapshot)

    def matrix(self, name: str) -> sparse.csr_array:
        """Return the matrix that a `Probe` names: `sparse`, the `presence` of its features, or one of `memories`."""
        if name == "presence":
            return presence(self.sparse)
        return self.sparse if name == "sparse" else getattr(self.memories, name)

    @lazy
    def recent_latent(self) -> np.ndarray:
        """The latent position of each user's short-term profile, scaled to that profile's length."""
        short = self.memories.short
        return self.encoder.embed(short) * row_lengths(short)[:, None]
