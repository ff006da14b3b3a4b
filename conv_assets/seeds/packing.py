"""Profiles and likeness columns in the narrow types in which they are stored."""

import numpy as np

from conv_assets.features.snapshot import Snapshot

_WHOLE_NUMBERS = {"indices": np.int32, "data": np.float32, "ages": np.float32}


def pack_profiles(snapshot: Snapshot) -> dict[str, np.ndarray]:
    arrays = snapshot.to_arrays()
    narrowest = {name: np.min_scalar_type(int(arrays[name].max(initial=0))) for name in _WHOLE_NUMBERS}
    return arrays | {name: arrays[name].astype(kind) for name, kind in narrowest.items()}


def unpack_profiles(arrays: dict[str, np.ndarray]) -> Snapshot:
    return Snapshot.from_arrays(
        arrays | {name: arrays[name].astype(kind) for name, kind in _WHOLE_NUMBERS.items()}
    )


def pack_likeness(columns: np.ndarray) -> dict[str, np.ndarray]:
    """Half precision is enough for the columns that are in standard deviations. The last two repeat, and compress."""
    most = np.finfo(np.float16).max
    return {"likeness": columns[:, :-2].clip(-most, most).astype(np.float16), "pace": columns[:, -2:]}


def unpack_likeness(arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([arrays["likeness"], arrays["pace"]], dtype=np.float32)
