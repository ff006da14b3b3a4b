"""The profiles of several campaigns' examples, and each one's likeness to the campaign's converters so far."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.features.memory import Memories, Memory
from conv_assets.features.profiles import Profiles
from conv_assets.features.sorted_files import user_hashes
from conv_assets.maths.precision import rounded
from conv_assets.seeds.candidates import Candidates
from conv_assets.seeds.cutoffs import CampaignLog
from conv_assets.seeds.likeness import LIKENESS, Crowd, Likeness
from conv_assets.seeds.packing import pack_profiles
from conv_assets.seeds.rules import HABITS

_MOST_CONVERTERS = 1000


@dataclass(frozen=True)
class Request:
    """What one campaign needs."""

    examples: list[tuple[np.ndarray, np.ndarray]]
    """For each table of examples, its users' ids and its days."""
    converters: dict[int, tuple[np.ndarray, np.ndarray]]
    """By ascending day: the ids of the latest converters before it, and the days since each converter converted."""

    @staticmethod
    def of(
        candidates: Candidates, log: CampaignLog, examples: list[pd.DataFrame], days: Sequence[int]
    ) -> "Request":
        earlier = {int(day): log.earlier_converters(day) for day in days}
        named = {
            day: (candidates.ids.array[who[:_MOST_CONVERTERS]].to_numpy(), since)
            for day, (who, since) in earlier.items()
        }
        return Request([(rows["user_id"].to_numpy(), rows["day"].to_numpy()) for rows in examples], named)


class Lookup:
    """Reads each distinct user and day once. Likeness is measured against a crowd of the `candidates`."""

    def __init__(self, profiles: Profiles, requests: list[Request], candidates: Candidates) -> None:
        cutoffs = sorted({day for request in requests for day in request.converters})
        wanted: dict[tuple, tuple] = {("crowd", day): (candidates.crowd(day), day) for day in cutoffs}
        for k, request in enumerate(requests):
            wanted |= {("converters", k, day): (ids, day) for day, (ids, _) in request.converters.items()}
            wanted |= {("examples", k, n): each for n, each in enumerate(request.examples)}
        users, ids = pd.factorize(np.concatenate([np.asarray(who, object) for who, _ in wanted.values()]))
        days = np.concatenate([np.broadcast_to(day, len(who)) for who, day in wanted.values()]).astype(
            np.int64
        )
        order = np.argsort(user_hashes(ids))
        pairs, places = np.unique(np.argsort(order)[users] << 32 | days, return_inverse=True)
        self._requests, self._snapshot = requests, profiles.at(ids[order[pairs >> 32]], pairs & 0xFFFFFFFF)
        self._places = dict(
            zip(wanted, np.split(places, np.cumsum([len(who) for who, _ in wanted.values()])), strict=False)
        )
        self._likeness = [
            [np.zeros((len(ids), len(LIKENESS)), np.float32) for ids, _ in each.examples] for each in requests
        ]
        self.latest: dict[int, Likeness] = {}
        """By request, the likeness of its last day."""
        memory = Memory.of(profiles.features)
        holders = profiles.features["users"].to_numpy(float) * memory.weighting.activity
        for day in cutoffs:
            self._compare(memory, holders, day)

    def _compare(self, memory: Memory, holders: np.ndarray, day: int) -> None:
        """Fills in the examples from this day up to their request's next."""
        due = {}
        for k, request in enumerate(self._requests):
            if day in request.converters:
                end = min((later for later in request.converters if later > day), default=np.inf)
                due[k] = [(day <= days) & (days < end) for _, days in request.examples]
        places: dict[tuple, np.ndarray] = {("crowd",): self._places["crowd", day]} | {
            ("converters", k): self._places["converters", k, day] for k in due
        }
        places |= {
            ("examples", k, n): self._places["examples", k, n][mask]
            for k in due
            for n, mask in enumerate(due[k])
        }
        needed = np.unique(np.concatenate(list(places.values())))
        memories = Memories(memory, self._snapshot.take(needed))
        rows = {key: np.searchsorted(needed, each) for key, each in places.items()}
        crowd = Crowd.of(memories, rows["crowd",], holders)
        for k, masks in due.items():
            self.latest[k] = likeness = Likeness.of(
                rows["converters", k], self._requests[k].converters[day][1], crowd
            )
            for n, mask in enumerate(masks):
                if mask.any():
                    self._likeness[k][n][mask] = likeness.columns(memories, rows["examples", k, n])

    def columns(self, request: int, table: int) -> dict[str, np.ndarray]:
        """The `HABITS` and likeness of one of a request's tables, to store.

        Likeness goes column by column, and is rounded where it is in standard deviations.
        """
        rows, likeness = self._places["examples", request, table], self._likeness[request][table].T
        habits = {name: self._snapshot.column(name)[rows] for name in HABITS}
        return habits | {"likeness": np.vstack([rounded(likeness[:-2]), likeness[-2:]])}

    def profiles(self, request: int, table: int) -> dict[str, np.ndarray]:
        return pack_profiles(self._snapshot.take(self._places["examples", request, table]))
