"""Adds up small tables over all blocks of users, such as histograms of their utility."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences.selection.scoring import BlockScorer, ScoredBlock
from conv_assets.project.basics.progress import tracked
from conv_assets.project.engine import Engine

_BITS_DROPPED = 43
"""A utility's bin is its 64-bit float without this many low bits. For positive floats, that preserves the order."""

Histograms = dict[int, pd.DataFrame]
"""By campaign index, a table of sums with one row for each bin."""
Tabulate = Callable[[ScoredBlock], pd.DataFrame]


def utility_bins(utilities: np.ndarray) -> np.ndarray:
    """Return the bin of each positive utility. A bin is about 0.1% wide, and a higher one holds higher utilities."""
    return utilities.astype(np.float64).view(np.int64) >> _BITS_DROPPED


def lowest_utility(bins: np.ndarray | int) -> np.ndarray:
    """Return the utility at which each bin begins."""
    return (np.asarray(bins, np.int64) << _BITS_DROPPED).view(np.float64)


def _add(totals: Histograms, more: Histograms) -> Histograms:
    return totals | {
        index: histogram.add(totals[index], fill_value=0) if index in totals else histogram
        for index, histogram in more.items()
    }


def _sum_shard(
    tabulate: Tabulate, campaign_indices: list[int], scorer: BlockScorer, shard_index: int
) -> Histograms:
    by_block = (
        {scored.campaign_index: tabulate(scored) for scored in scorer.score(block, campaign_indices)}
        for block in scorer.blocks(shard_index)
    )
    return reduce(_add, by_block, {})


def sum_over_blocks(
    engine: Engine, scorer: Any, shards: int, tabulate: Tabulate, campaign_indices: list[int], title: str
) -> Histograms:
    """Score all users for these campaigns, and return the sum of the tables that `tabulate` makes of the blocks.

    `scorer` is the engine's handle on a `BlockScorer`, and `title` names the pass in the progress display.
    """
    if not campaign_indices:
        return {}
    by_shard = engine.map(partial(_sum_shard, tabulate, campaign_indices), [scorer] * shards, range(shards))
    return reduce(_add, tracked(by_shard, shards, title))
