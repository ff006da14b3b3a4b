"""How the pooled models see a user: the weighted profile, and a few dense columns in front of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.memory import Memories, Memory, weighted
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.weighting import Weighting, row_lengths
from conv_assets.maths.bayes import presence
from conv_assets.maths.precision import rounded
from conv_assets.maths.products import leading_directions, times
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.settings.models import ModelSettings
from conv_assets.training.columns import (
    ACTIVITY,
    DEMOGRAPHIC,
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

_RANK, _MAJOR_RANK = 48, 12
_LATENT_FEATURES = 30_000


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None], 1e-12)


def _projection(matrix: sparse.csr_array, weighting: Weighting) -> np.ndarray:
    """The leading directions of the profiles, as a map (features, rank) from their weighted values.

    They are learned from presence alone, so that fuller profiles say more. As in correspondence analysis,
    features count by the inverse root of their holders, in place of the weighting's own scale, so that the
    directions follow what is done together and not what is merely common.
    """
    holders = np.bincount(matrix.indices, minlength=matrix.shape[1]) * weighting.activity
    columns = np.sort(np.argsort(-holders, kind="stable")[: min(_LATENT_FEATURES, (holders >= 3).sum())])
    rank = min(_RANK, len(columns) // 4, matrix.shape[0] // 20)
    projection = np.zeros((matrix.shape[1], rank), np.float32)
    if rank:
        part, weight = matrix[:, columns], 1 / np.sqrt(holders[columns] + np.median(holders[columns]))
        part.data[:] = weight[part.indices]
        projection[columns] = rounded(
            leading_directions(part, rank, 4) * (weight / weighting.scale[columns])[:, None]
        )
    return projection


@dataclass(frozen=True)
class Encoder:
    """Learned from profiles alone, never from labels."""

    weighting: Weighting
    memory: Memory
    sparse_groups: np.ndarray
    projection: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    """The reciprocal scale of each summary and latent column; 0 switches it off."""

    @staticmethod
    def learn(features: pd.DataFrame, sample: Snapshot, settings: ModelSettings) -> "Encoder":
        weighting, memory = Weighting.of(features, settings), Memory.of(features)
        matrix = weighting.matrix(sample)
        projection = _projection(matrix if "latent" in settings.extras else matrix[:0], weighting)
        summaries, latent = summary_columns(sample, memory), _unit_rows(times(matrix, projection))
        columns = (
            np.hstack([summaries, latent]) if len(latent) else np.zeros((1, summaries.shape[1]), np.float32)
        )
        deviations = columns.std(axis=0)
        wanted = np.full(summaries.shape[1], "summary" in settings.extras)
        wanted &= ~OF_EXPOSURE & (~OF_AD_HISTORY | ("history" in settings.extras))
        size = max(float(np.linalg.norm(deviations[len(wanted) :])), 1e-3)
        spread = np.concatenate(
            [wanted / np.maximum(deviations[: len(wanted)], 0.5), np.full(latent.shape[1], 1 / size)]
        )
        groups = features["source"].map({"history": HISTORY, "demographic": DEMOGRAPHIC}).fillna(ACTIVITY)
        return Encoder(
            weighting,
            memory,
            groups.to_numpy(np.int64),
            projection,
            columns.mean(axis=0),
            spread.astype(np.float32),
        )

    @property
    def dense(self) -> int:
        return PAIR_COLUMNS + len(self.centre)

    @property
    def summaries(self) -> slice:
        return slice(PAIR_COLUMNS, self.latent.start)

    @property
    def latent(self) -> slice:
        return slice(self.dense - self.projection.shape[1], self.dense)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each column's group."""
        latent = np.where(np.arange(self.projection.shape[1]) < _MAJOR_RANK, MAJOR, MINOR)
        summaries = np.full(self.latent.start - PAIR_COLUMNS, SUMMARIES)
        pairs = np.where(np.arange(len(PAIR_NAMES)) < MATCHES, MATCH, OWN_HISTORY)
        return np.concatenate([np.full(PAIRS.start, STRATUM), pairs, summaries, latent, self.sparse_groups])

    def embed(self, matrix: sparse.csr_array) -> np.ndarray:
        return _unit_rows(times(matrix, self.projection))

    def encode(self, snapshot: Snapshot) -> "Users":
        """Unlabelled rows, with the pair columns at zero."""
        matrix = self.weighting.matrix(snapshot)
        dense = np.zeros((matrix.shape[0], self.dense), np.float32)
        dense[:, PAIR_COLUMNS:] = (
            np.hstack([summary_columns(snapshot, self.memory), self.embed(matrix)]) - self.centre
        ) * self.spread
        return Users(self, snapshot, matrix, dense)

    def to_arrays(self) -> dict[str, np.ndarray]:
        fields = {**vars(self.weighting), **vars(self)}
        names = "method", "scale", "activity", "sparse_groups", "projection", "centre", "spread"
        return {name: np.asarray(fields[name]) for name in names}

    @staticmethod
    def from_arrays(arrays: dict[str, np.ndarray], features: pd.DataFrame) -> "Encoder":
        weighting = Weighting(str(arrays["method"]), arrays["scale"], arrays["activity"])
        return Encoder(
            weighting,
            Memory.of(features),
            *(arrays[name] for name in ("sparse_groups", "projection", "centre", "spread")),
        )


@dataclass(frozen=True)
class Users:
    """Encoded profiles, with what every campaign derives from them worked out once."""

    encoder: Encoder
    snapshot: Snapshot
    sparse: sparse.csr_array
    dense: np.ndarray

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def latent(self) -> np.ndarray:
        return self.dense[:, self.encoder.latent]

    @lazy
    def summaries(self) -> np.ndarray:
        return np.asfortranarray(self.dense[:, self.encoder.summaries])

    @lazy
    def memories(self) -> Memories:
        return Memories(self.encoder.memory, self.snapshot)

    @lazy
    def _history(self) -> list[sparse.csc_array]:
        (counts, ages), marked = self.snapshot.ranges, self.encoder.memory.is_history.astype(np.float32)
        factors = (counts, np.ones_like(ages)), (np.ones_like(counts), ages)
        return [weighted(self.snapshot, marked, *each).tocsc() for each in factors]

    def history(self, column: int) -> np.ndarray:
        """Each user's count of one feature of ad history, and the days since. Both are 0 without it, or for -1."""
        found = np.zeros((2, len(self)), np.float32)
        for line, matrix in zip(found, self._history, strict=True) if column >= 0 else ():
            held = slice(*matrix.indptr[column : column + 2])
            line[matrix.indices[held]] = matrix.data[held]
        return found

    def matrix(self, name: str) -> sparse.csr_array:
        """What a `Probe` may name: `sparse`, the `presence` of its features, or one of `memories`."""
        if name == "presence":
            return presence(self.sparse)
        return self.sparse if name == "sparse" else getattr(self.memories, name)

    @lazy
    def recent_latent(self) -> np.ndarray:
        """The short memory's latent position, as long as that memory is."""
        short = self.memories.short
        return self.encoder.embed(short) * row_lengths(short)[:, None]
