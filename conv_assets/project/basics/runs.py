"""Cutting a list into pieces of work."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def even_runs(items: Sequence[T], sizes: Sequence[int], count: int) -> list[list[T]]:
    """Up to `count` runs of neighbours, whose `sizes` add up about alike. Each item goes where its middle lies."""
    ends = np.cumsum(sizes)
    numbers = ((ends - np.asarray(sizes) / 2) * count / (ends[-1] + 1)).astype(int)
    return [[items[k] for k in run] for _, run in groupby(range(len(items)), numbers.__getitem__)]
