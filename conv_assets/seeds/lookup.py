"""Looks up the profiles of several campaigns' examples, and computes each one's likeness to the earlier converters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.features.memory import Memories, Memory
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import user_hashes
from conv_assets.maths.precision import rounded
from conv_assets.seeds.candidates import Candidates
from conv_assets.seeds.cutoffs import CampaignLog
from conv_assets.seeds.likeness import LIKENESS, Likeness, ReferenceSample
from conv_assets.seeds.packing import pack_profiles
from conv_assets.seeds.rules import HABITS

_MOST_CONVERTERS = 1000
"""Likeness is computed from this many of the latest converters."""

_Group = tuple[str | int, ...]
"""Names a group of profiles: `("reference", day)`, `("converters", request, day)` or `("examples", request, table)`."""


@dataclass(frozen=True)
class ProfileRequest:
    """The profiles that one campaign needs."""

    examples: list[tuple[np.ndarray, np.ndarray]]
    """For each table of examples, its users' ids and its days."""
    converters: dict[int, tuple[np.ndarray, np.ndarray]]
    """By ascending day: the ids of the latest converters before it, and the days since each converter converted."""

    @staticmethod
    def of(
        candidates: Candidates, log: CampaignLog, examples: list[pd.DataFrame], days: Sequence[int]
    ) -> "ProfileRequest":
        """Request these tables of examples, and the campaign's converters as of each of these cut-off days."""
        converters = {}
        for day in days:
            positions, days_since = log.earlier_converters(day)
            converters[int(day)] = candidates.ids.array[positions[:_MOST_CONVERTERS]].to_numpy(), days_since
        tables = [(rows["user_id"].to_numpy(), rows["day"].to_numpy()) for rows in examples]
        return ProfileRequest(tables, converters)


def _read_distinct(
    profiles: Profiles, groups: dict[_Group, tuple[np.ndarray, np.ndarray | int]]
) -> tuple[Snapshot, dict[_Group, np.ndarray]]:
    """Read each distinct pair of a user and a day once, and return the snapshot and each group's rows in it."""
    users, ids = pd.factorize(np.concatenate([np.asarray(ids, object) for ids, _ in groups.values()]))
    days = np.concatenate([np.broadcast_to(day, len(ids)) for ids, day in groups.values()]).astype(np.int64)
    # A pair is one number: the user's rank by hash, which is the quickest order to read in, and below it the day.
    by_hash = np.argsort(user_hashes(ids))
    pairs, rows = np.unique(np.argsort(by_hash)[users] << 32 | days, return_inverse=True)
    snapshot = profiles.at(ids[by_hash[pairs >> 32]], pairs & 0xFFFFFFFF)
    ends = np.cumsum([len(ids) for ids, _ in groups.values()])
    return snapshot, dict(zip(groups, np.split(rows, ends[:-1]), strict=True))


class ExampleProfiles:
    """The profiles and likeness of the examples of several requests. Requests and tables are named by position.

    Attributes:
        latest: For each request, the likeness to its converters as of its last day.
    """

    def __init__(self, profiles: Profiles, requests: list[ProfileRequest], candidates: Candidates) -> None:
        """Read the profiles, and measure likeness against a reference sample of the `candidates`."""
        cutoffs = sorted({day for request in requests for day in request.converters})
        groups: dict[_Group, tuple[np.ndarray, np.ndarray | int]] = {
            ("reference", day): (candidates.reference_sample(day), day) for day in cutoffs
        }
        for number, request in enumerate(requests):
            for day, (ids, _) in request.converters.items():
                groups["converters", number, day] = ids, day
            for table, ids_and_days in enumerate(request.examples):
                groups["examples", number, table] = ids_and_days
        self._requests = requests
        self._snapshot, self._rows = _read_distinct(profiles, groups)
        self._likeness = [
            [np.zeros((len(ids), len(LIKENESS)), np.float32) for ids, _ in request.examples]
            for request in requests
        ]
        self.latest: dict[int, Likeness] = {}
        memory = Memory.of(profiles.features)
        holders = np.where(memory.weighting.activity, profiles.features["users"].to_numpy(float), 0)
        for day in cutoffs:
            self._compute_likeness(memory, holders, day)

    def _compute_likeness(self, memory: Memory, holders: np.ndarray, day: int) -> None:
        """Fill in the likeness of the examples from this cut-off day up to their request's next."""
        masks: dict[int, list[np.ndarray]] = {}
        rows: dict[_Group, np.ndarray] = {("reference", day): self._rows["reference", day]}
        for number, request in enumerate(self._requests):
            if day not in request.converters:
                continue
            end = min((later for later in request.converters if later > day), default=np.inf)
            masks[number] = [(day <= days) & (days < end) for _, days in request.examples]
            rows["converters", number, day] = self._rows["converters", number, day]
            for table, mask in enumerate(masks[number]):
                rows["examples", number, table] = self._rows["examples", number, table][mask]

        needed = np.unique(np.concatenate(list(rows.values())))
        memories = Memories(memory, self._snapshot.take(needed))
        rows = {group: np.searchsorted(needed, positions) for group, positions in rows.items()}
        reference = ReferenceSample.of(memories, rows["reference", day], holders)
        for number, table_masks in masks.items():
            _, days_since = self._requests[number].converters[day]
            likeness = Likeness.of(rows["converters", number, day], days_since, reference)
            self.latest[number] = likeness
            for table, mask in enumerate(table_masks):
                if mask.any():
                    self._likeness[number][table][mask] = likeness.columns(
                        memories, rows["examples", number, table]
                    )

    def columns(self, request: int, table: int) -> dict[str, np.ndarray]:
        """Return the `HABITS` and the likeness of one table of examples, as arrays to store.

        Likeness has the shape `LIKENESS` × examples. Its columns that are in standard deviations are rounded.
        """
        rows = self._rows["examples", request, table]
        likeness = self._likeness[request][table].T
        habits = {name: self._snapshot.column(name)[rows] for name in HABITS}
        return habits | {"likeness": np.vstack([rounded(likeness[:-2]), likeness[-2:]])}

    def packed_profiles(self, request: int, table: int) -> dict[str, np.ndarray]:
        """Return the profiles of one table of examples, as arrays to store."""
        return pack_profiles(self._snapshot.take(self._rows["examples", request, table]))
