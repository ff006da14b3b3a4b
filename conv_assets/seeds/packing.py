"""Profiles in the narrow types in which they are stored."""

import numpy as np

from conv_assets.features.snapshot import Snapshot

_WHOLE_NUMBERS = ("data", "ages")


def pack_profiles(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """Each column is stored as its distance from the one before."""
    arrays = snapshot.to_arrays()
    indices = arrays.pop("indices")
    narrow = {
        name: arrays[name].astype(np.min_scalar_type(int(arrays[name].max(initial=0))))
        for name in _WHOLE_NUMBERS
    }
    return arrays | narrow | {"steps": np.ediff1d(indices, to_begin=indices[:1])}


def unpack_profiles(arrays: dict[str, np.ndarray]) -> Snapshot:
    """Format version 1 holds the columns themselves."""
    wide = {name: arrays[name].astype(np.float32) for name in _WHOLE_NUMBERS}
    indices = arrays["steps"].cumsum(dtype=np.int32) if "steps" in arrays else arrays["indices"]
    return Snapshot.from_arrays(arrays | wide | {"indices": indices.astype(np.int32, copy=False)})
