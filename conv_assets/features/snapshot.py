"""The in-memory form of profiles: a sparse matrix of counts, with a few summary columns for each user."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from conv_assets.features.arrays import Lists, offsets_of
from conv_assets.project.basics.lazy import lazy

SUMMARY = (
    "events",
    "active_days",
    "events_last_week",
    "days_since_active",
    "days_known",
    "ad_views",
    "ad_clicks",
    "conversions",
    "campaigns_seen",
    "days_since_conversion",
    "active_days_last_week",
    "events_last_month",
    "active_days_last_month",
    "active_days_last_quarter",
    "events_ever",
    "active_days_ever",
    "conversions_last_month",
    "spend_last_quarter",
    "spend_ever",
)
"""Stored models rely on the order: append.

`events` and `active_days` cover `features.profile_days`. A month is 28 days and a quarter 91. "Ever", and the counts of
ads, conversions and campaigns viewed or clicked, cover `features.history_days`. Spend is the sum of `activity.value`.
`days_since_...` and `days_known`, which counts from the first activity, are capped at `history_days`. For the former
that also means never.
"""


@dataclass(frozen=True)
class Snapshot:
    """The profiles of some users, one in each row. Each row may be as of another day."""

    counts: sparse.csr_array
    """A float32 matrix of rows × features, with sorted int32 indices: the number of events that have the feature."""
    ages: np.ndarray
    """For each value of `counts.data`, the days since the feature was last seen: 1 for yesterday and for
    demographics.
    """
    summary: np.ndarray
    """A float32 array of rows × `SUMMARY`."""

    def __len__(self) -> int:
        return len(self.summary)

    @lazy
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The whole numbers from 0 to the largest count, and from 0 to the largest age.

        A function of the count or age is evaluated on these once, and then looked up for each cell.
        """
        counts = np.arange(self.counts.data.max(initial=0) + 1, dtype=np.float32)
        ages = np.arange(self.ages.max(initial=0) + 1, dtype=np.float32)
        return counts, ages

    def column(self, name: str) -> np.ndarray:
        """Return the column of `summary` with this name from `SUMMARY`."""
        return self.summary[:, SUMMARY.index(name)]

    def take(self, rows: ArrayLike | slice) -> "Snapshot":
        """Return a snapshot of the given rows, which are positions, a slice or a boolean mask."""
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else _index(rows)]
        arrays, offsets = self.to_arrays(), self.counts.indptr.astype(np.int64)
        for name in ("indices", "data", "ages"):
            taken = Lists(offsets, arrays[name].view(np.int32)).take(chosen)
            arrays[name] = taken.values.view(arrays[name].dtype)
        return Snapshot.from_arrays(arrays | {"indptr": taken.offsets, "summary": self.summary[chosen]})

    @staticmethod
    def stack(snapshots: Iterable["Snapshot"]) -> "Snapshot":
        """Concatenate the rows of several snapshots.

        The inputs' arrays are released as they are copied, so an iterator needs little memory beside the result.
        """
        parts = [snapshot.to_arrays() for snapshot in snapshots]
        joined = {
            name: np.concatenate([arrays.pop(name) for arrays in parts])
            for name in ("indices", "data", "ages", "summary")
        }
        offsets = offsets_of(np.concatenate([np.diff(arrays["indptr"]) for arrays in parts]))
        return Snapshot.from_arrays(joined | {"indptr": offsets, "width": parts[0]["width"]})

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the snapshot as plain arrays by name, for `Folder.write_arrays`."""
        return {
            "indptr": self.counts.indptr,
            "indices": self.counts.indices.astype(np.int32, copy=False),
            "data": self.counts.data,
            "ages": self.ages,
            "summary": self.summary,
            "width": np.array(self.counts.shape[1]),
        }

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "Snapshot":
        """Rebuild a snapshot from the result of `to_arrays`. Other keys are ignored."""
        offsets = arrays["indptr"].astype(np.int32 if len(arrays["data"]) < 2**31 else np.int64, copy=False)
        shape = len(arrays["summary"]), int(arrays["width"])
        counts = sparse.csr_array((arrays["data"], arrays["indices"], offsets), shape=shape)
        return Snapshot(counts, arrays["ages"], arrays["summary"])


def _index(rows: ArrayLike) -> np.ndarray:
    """Return the rows as a NumPy index. An empty list would otherwise become an array of floats."""
    index = np.asarray(rows)
    return index if index.size else index.astype(int)
