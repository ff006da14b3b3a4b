"""Profiles and likeness columns in the narrow types in which they are stored."""

import numpy as np

from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.jit import kernel

_WHOLE_NUMBERS = ("data", "ages")


def pack_profiles(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """Each column is stored as its distance from the one before, with the bytes of like weight together."""
    arrays = snapshot.to_arrays()
    steps = np.ediff1d(indices := arrays.pop("indices"), to_begin=indices[:1]).astype("<i4", copy=False)
    narrow = {
        name: arrays[name].astype(np.min_scalar_type(int(arrays[name].max(initial=0))))
        for name in _WHOLE_NUMBERS
    }
    return arrays | narrow | {"steps": steps.view(np.uint8).reshape(-1, 4).T.copy()}


def unpack_profiles(arrays: dict[str, np.ndarray]) -> Snapshot:
    """Format version 1 holds the columns themselves."""
    wide = {name: arrays[name].astype(np.float32) for name in _WHOLE_NUMBERS}
    indices = _summed(arrays["steps"]) if "steps" in arrays else arrays["indices"].astype(np.int32)
    return Snapshot.from_arrays(arrays | wide | {"indices": indices})


@kernel
def _summed(steps: np.ndarray) -> np.ndarray:
    indices, column = np.empty(steps.shape[1], np.int32), 0
    for t in range(len(indices)):
        column += steps[0, t] | steps[1, t] << 8 | steps[2, t] << 16 | np.int64(steps[3, t]) << 24
        indices[t] = column
    return indices


def pack_likeness(columns: np.ndarray) -> dict[str, np.ndarray]:
    """Half precision is enough for the columns that are in standard deviations. The last two repeat, and compress."""
    most = np.finfo(np.float16).max
    return {"likeness": columns[:, :-2].clip(-most, most).astype(np.float16), "pace": columns[:, -2:]}


def unpack_likeness(arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([arrays["likeness"], arrays["pace"]], dtype=np.float32)
