"""Splits a list into batches of work."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def split_evenly(items: Sequence[T], sizes: Sequence[int], count: int) -> list[list[T]]:
    """Split the items into up to `count` consecutive batches whose `sizes` have about equal sums.

    With the items laid end to end, each goes to the batch in which its midpoint lies.
    """
    ends = np.cumsum(sizes)
    numbers = ((ends - np.asarray(sizes) / 2) * count / (ends[-1] + 1)).astype(int)
    return [
        [items[position] for position in run] for _, run in groupby(range(len(items)), numbers.__getitem__)
    ]
