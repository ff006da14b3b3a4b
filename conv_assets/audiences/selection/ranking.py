"""Each campaign's best users, found without holding users × campaigns.

Shards are random samples of the users, so each one keeps a little more than its share of an audience. The
last user that a shard keeps is marked. If no marked user makes the audience, nobody behind one could.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.selection.scoring import CANDIDATE, Appraisal, Scorer, best_first
from conv_assets.project.store import Folder

_MARGIN_DEVIATIONS = 6.0


@dataclass(frozen=True)
class Target:
    """What one campaign is looking for."""

    size: int
    eligible: int
    member_share: float
    """The chance that a chosen user becomes a member, and joins no control group."""
    least_score: float
    least_worth: float

    def qualified(self, seen: Appraisal) -> np.ndarray:
        passing = (seen.scores >= self.least_score) & (seen.worths >= self.least_worth) & (seen.worths > 0)
        return seen.eligible & passing

    def share_of(self, seen: Appraisal) -> float:
        """How many of those to be chosen, control users included, should be in this block."""
        return self.size / self.member_share * seen.eligible.sum() / max(self.eligible, 1)

    def tally(self, seen: Appraisal) -> tuple[float, int]:
        """The sum of the eligible users' scores, and how many of them qualify."""
        return seen.scores[seen.eligible].sum(), self.qualified(seen).sum()

    def choose(self, candidates: np.ndarray) -> np.ndarray | None:
        """The members, best first, and the control users who rank among them. None if a shard kept too few."""
        ranked = best_first(candidates)
        end = np.searchsorted(np.cumsum(ranked["group"] == MEMBER), self.size) + 1 if self.size else 0
        return None if ranked["last"][:end].any() else ranked[:end]


@dataclass(frozen=True)
class Shortlists:
    """Files of candidates. Any piece of work may add one for each batch of campaigns, and a batch is read whole."""

    folder: Folder
    batches: list[list[int]]

    def write(self, name: str, batch: list[int], found: Mapping[int, Iterable[np.ndarray]]) -> None:
        arrays = {str(k): np.concatenate([np.zeros(0, CANDIDATE), *found.get(k, ())]) for k in batch}
        self.folder.write_arrays(f"{batch[0]}/{name}", arrays)

    def read(self, batch: list[int]) -> dict[int, np.ndarray]:
        home = self.folder / str(batch[0])
        files = [home.read_arrays(name) for name in home.children()]
        return {k: np.concatenate([np.zeros(0, CANDIDATE), *(each[str(k)] for each in files)]) for k in batch}


def _best(seen: Appraisal, target: Target, keep_all: bool) -> np.ndarray:
    shard, share = seen.block.shard, target.share_of(seen)
    has_room = shard.places[seen.block.rows] < (shard.orders[seen.k].settings.max_per_user or np.inf)
    rows = np.flatnonzero(target.qualified(seen) & has_room)
    quota = int(share + _MARGIN_DEVIATIONS * (share**0.5 + 2)) + 1
    if keep_all or quota >= len(rows):
        return seen.candidates(rows)
    kept = best_first(
        seen.candidates(rows[seen.worths[rows] >= np.partition(seen.worths[rows], -quota)[-quota]])
    )
    kept["last"][quota - 1] = True
    return kept[:quota].copy()


def shortlist_shard(
    scorer: Scorer, number: int, targets: list[Target], lists: Shortlists, keep_all: bool
) -> np.ndarray:
    """Write one shard's candidates for the campaigns of `lists`, and return each campaign's `Target.tally`."""
    tallies = np.zeros((len(targets), 2))
    for block in scorer.blocks(number):
        appraisals = scorer.appraise(block, [k for batch in lists.batches for k in batch])
        for batch in lists.batches:
            found = {}
            for seen in islice(appraisals, len(batch)):
                found[seen.k] = [_best(seen, targets[seen.k], keep_all)]
                tallies[seen.k] += targets[seen.k].tally(seen)
            lists.write(f"{number}-{block.rows[0]}", batch, found)
    return tallies
