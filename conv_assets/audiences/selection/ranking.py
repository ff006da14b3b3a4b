"""Finds each campaign's top users without holding a matrix of users × campaigns.

Blocks are random samples of the users, so each one shortlists a little more than its share of an audience, and marks
the last user on its shortlist. If no marked user makes the audience, nobody behind one could have, and the result is
exact. Otherwise the campaign is scored again without truncation.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.selection.scoring import (
    BlockScorer,
    ScoredBlock,
    best_first,
    concatenate_candidates,
)
from conv_assets.project.store import Folder

_MARGIN_DEVIATIONS = 6.0
"""The standard deviations by which a block's shortlist exceeds its expected share of the audience."""

SCORE_SUM, QUALIFIED = range(2)
"""The entries of a campaign's totals: the sum of its eligible users' scores, and how many of them qualify."""


@dataclass(frozen=True)
class SelectionRule:
    """How many users one campaign wants, and the thresholds that they must pass.

    Attributes:
        size: The number of members wanted.
        eligible: The number of eligible users in all shards.
        member_share: The probability that a selected user becomes a member, and joins no control group.
        min_score: The lowest probability of converting that qualifies.
        min_utility: The lowest utility that qualifies. A utility of 0 or less never does.
    """

    size: int
    eligible: int
    member_share: float
    min_score: float
    min_utility: float

    def qualifies(self, scored: ScoredBlock) -> np.ndarray:
        """Return whether each user of the block is eligible and passes the thresholds."""
        has_utility = (scored.utilities >= self.min_utility) & (scored.utilities > 0)
        return scored.is_eligible & (scored.scores >= self.min_score) & has_utility

    def expected_in(self, scored: ScoredBlock) -> float:
        """Return how many of the users to be selected, control users included, are expected in this block."""
        return self.size / self.member_share * scored.is_eligible.sum() / max(self.eligible, 1)

    def totals(self, scored: ScoredBlock) -> tuple[float, int]:
        """Return the block's `SCORE_SUM` and `QUALIFIED`."""
        return scored.scores[scored.is_eligible].sum(), self.qualifies(scored).sum()

    def select(self, candidates: np.ndarray) -> np.ndarray | None:
        """Return the members and the control users who rank among them, best first.

        The result is None if some block's shortlist was truncated too early for the ranking to be certain.
        """
        ranked = best_first(candidates)
        end = np.searchsorted(np.cumsum(ranked["group"] == MEMBER), self.size) + 1 if self.size else 0
        return None if ranked["ends_shortlist"][:end].any() else ranked[:end]


@dataclass(frozen=True)
class Shortlists:
    """Temporary files of `CANDIDATE` records. Any task may add a file to each batch, and a batch is read whole.

    Attributes:
        folder: Where the files are.
        batches: The campaign indices, in groups whose candidates fit in memory together.
    """

    folder: Folder
    batches: list[list[int]]

    def write(self, name: str, batch: list[int], candidates: Mapping[int, Iterable[np.ndarray]]) -> None:
        """Add a file of this name to the batch. `candidates` is by campaign index, and may omit campaigns."""
        arrays = {str(index): concatenate_candidates(candidates.get(index, ())) for index in batch}
        self.folder.write_arrays(f"{batch[0]}/{name}", arrays)

    def read(self, batch: list[int]) -> dict[int, np.ndarray]:
        """Return all candidates of the batch's campaigns, by campaign index."""
        folder = self.folder / str(batch[0])
        files = [folder.read_arrays(name) for name in folder.children()]
        return {index: concatenate_candidates(file[str(index)] for file in files) for index in batch}


def _shortlist(scored: ScoredBlock, rule: SelectionRule, truncate: bool) -> np.ndarray:
    """Return the block's best candidates for one campaign."""
    positions = np.flatnonzero(rule.qualifies(scored) & scored.has_capacity)
    expected = rule.expected_in(scored)
    quota = int(expected + _MARGIN_DEVIATIONS * (expected**0.5 + 2)) + 1
    if not truncate or quota >= len(positions):
        return scored.candidates(positions)
    utilities = scored.utilities[positions]
    threshold = np.partition(utilities, -quota)[-quota]
    shortlist = best_first(scored.candidates(positions[utilities >= threshold]))[:quota].copy()
    shortlist["ends_shortlist"][-1] = True
    return shortlist


def shortlist_shard(
    scorer: BlockScorer, shard_index: int, shortlists: Shortlists, rules: list[SelectionRule], truncate: bool
) -> np.ndarray:
    """Score one shard, and write its candidates for the campaigns of `shortlists`.

    Without `truncate`, every user who qualifies is written.

    Returns:
        The shard's `SelectionRule.totals`, with shape (campaigns, 2).
    """
    totals = np.zeros((len(rules), 2))
    for block in scorer.blocks(shard_index):
        scored_blocks = scorer.score(block, [index for batch in shortlists.batches for index in batch])
        for batch in shortlists.batches:
            candidates = {}
            for scored in islice(scored_blocks, len(batch)):
                index = scored.campaign_index
                candidates[index] = [_shortlist(scored, rules[index], truncate)]
                totals[index] += rules[index].totals(scored)
            shortlists.write(f"{shard_index}-{block.rows[0]}", batch, candidates)
    return totals
