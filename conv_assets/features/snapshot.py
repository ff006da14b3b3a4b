"""Profiles of some users, each as of some day."""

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
    counts: sparse.csr_array
    """Rows × features, float32, with sorted int32 indices: the number of events that hold the feature."""
    ages: np.ndarray
    """Beside `counts.data`: days since the feature was last seen, 1 for yesterday and for demographics."""
    summary: np.ndarray
    """Rows × `SUMMARY`, float32."""

    def __len__(self) -> int:
        return len(self.summary)

    @lazy
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """From 0 to the largest count, and to the largest age: for tables of functions of them."""
        counts, ages = (
            np.arange(each.max(initial=0) + 1, dtype=np.float32) for each in (self.counts.data, self.ages)
        )
        return counts, ages

    def column(self, name: str) -> np.ndarray:
        """One of `SUMMARY`."""
        return self.summary[:, SUMMARY.index(name)]

    def take(self, rows: ArrayLike | slice) -> "Snapshot":
        """The rows at these positions, or those marked in a mask."""
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else _index(rows)]
        arrays, offsets = self.to_arrays(), self.counts.indptr.astype(np.int64)
        for name in ("indices", "data", "ages"):
            taken = Lists(offsets, arrays[name].view(np.int32)).take(chosen)
            arrays[name] = taken.values.view(arrays[name].dtype)
        return Snapshot.from_arrays(arrays | {"indptr": taken.offsets, "summary": self.summary[chosen]})

    @staticmethod
    def stack(snapshots: Iterable["Snapshot"]) -> "Snapshot":
        """Their arrays are let go as they are joined, so an iterator of them needs little room beside the result."""
        stacked = [snapshot.to_arrays() for snapshot in snapshots]
        joined = {
            name: np.concatenate([each.pop(name) for each in stacked])
            for name in ("indices", "data", "ages", "summary")
        }
        offsets = offsets_of(np.concatenate([np.diff(each["indptr"]) for each in stacked]))
        return Snapshot.from_arrays(joined | {"indptr": offsets, "width": stacked[0]["width"]})

    def to_arrays(self) -> dict[str, np.ndarray]:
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
        """The reverse of `to_arrays`. Other keys are ignored."""
        offsets = arrays["indptr"].astype(np.int32 if len(arrays["data"]) < 2**31 else np.int64, copy=False)
        shape = len(arrays["summary"]), int(arrays["width"])
        counts = sparse.csr_array((arrays["data"], arrays["indices"], offsets), shape=shape)
        return Snapshot(counts, arrays["ages"], arrays["summary"])


def _index(rows: ArrayLike) -> np.ndarray:
    index = np.asarray(rows)
    return index if index.size else index.astype(int)
