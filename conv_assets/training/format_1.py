"""Models of format version 1, which had fewer dense columns, brought into today's layout as they are read.

The new columns get zero weights, so every score stays as it was.
"""

import numpy as np

from conv_assets.features.snapshot import SUMMARY
from conv_assets.training.columns import PAIR_COLUMNS, PAIRS, SUMMARY_NAMES

_PAIR_COLUMNS, _SUMMARIES = 4, 13
_ADDED_SUMMARIES = len(SUMMARY_NAMES) - _SUMMARIES
_INSERTED_AT = np.repeat(
    [1, _PAIR_COLUMNS, _PAIR_COLUMNS + _SUMMARIES],
    [PAIRS.start - 1, PAIR_COLUMNS - _PAIR_COLUMNS - PAIRS.start + 1, _ADDED_SUMMARIES],
)


def weights(old: np.ndarray) -> np.ndarray:
    """Of a pooled model, over the dense and then the sparse columns."""
    return np.insert(old, _INSERTED_AT, 0)


def pooled_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Any file of the pooled fit."""
    changed = {}
    if "centre" in arrays:
        changed = {
            name: np.insert(arrays[name], [_SUMMARIES] * _ADDED_SUMMARIES, 0) for name in ("centre", "spread")
        }
    elif "summary" in arrays:
        changed = {
            "summary": np.pad(arrays["summary"], [(0, 0), (0, len(SUMMARY) - arrays["summary"].shape[1])])
        }
    elif "shared" in arrays:
        moved = arrays["filtered"] + np.searchsorted(_INSERTED_AT, arrays["filtered"], "right")
        changed = {"shared": weights(arrays["shared"]), "filtered": moved}
    return arrays | changed
