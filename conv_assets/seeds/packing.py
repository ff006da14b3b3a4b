"""Converts a seed set's profiles to and from the compact arrays in which they are stored."""

import numpy as np

from conv_assets.features.snapshot import Snapshot

EXCLUDED_DRAWS = "barred"
"""The stored name of the array that identifies the converters who cannot be listed again."""
_WHOLE_NUMBERS = ("data", "ages")


def pack_profiles(snapshot: Snapshot) -> dict[str, np.ndarray]:
    """Return the snapshot's arrays with counts and ages in the narrowest type, and the features delta-encoded."""
    arrays = snapshot.to_arrays()
    indices = arrays.pop("indices")
    narrow = {
        name: arrays[name].astype(np.min_scalar_type(int(arrays[name].max(initial=0))))
        for name in _WHOLE_NUMBERS
    }
    return arrays | narrow | {"steps": np.ediff1d(indices, to_begin=indices[:1])}


def unpack_profiles(arrays: dict[str, np.ndarray]) -> Snapshot:
    """Rebuild a snapshot from the result of `pack_profiles`."""
    wide = {name: arrays[name].astype(np.float32) for name in _WHOLE_NUMBERS}
    indices = arrays["steps"].cumsum(dtype=np.int32)
    return Snapshot.from_arrays(arrays | wide | {"indices": indices})
