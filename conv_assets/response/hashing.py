"""The hashing trick. Stored models depend on these functions, so they rest on no library's hash."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from conv_assets.models.jit import kernel

Feature = tuple[str, ...]
"""A field, or the fields of a conjunction."""
MISSING = 0


@kernel
def _mix(value: np.uint64) -> np.uint64:
    """SplitMix64's finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _hash_bytes(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """FNV-1a, mixed."""
    out = np.full(len(offsets) - 1, MISSING, np.uint32)
    for i in range(len(out)):
        if offsets[i + 1] > offsets[i]:
            value = np.uint64(0xCBF29CE484222325)
            for at in range(offsets[i], offsets[i + 1]):
                value = (value ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
            out[i] = _mix(value) >> np.uint64(32)
    return out


@kernel
def _absorb(keys: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(keys)):
        keys[i] = _mix(keys[i] ^ np.uint64(values[i]))


def hash_texts(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """32 bits for each value as text; `MISSING` for an empty or null one."""
    texts = texts.cast(pa.large_string()).fill_null("")
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return _hash_bytes(ends, np.frombuffer(data or b"", np.uint8))


def feature_keys(fields: Mapping[str, np.ndarray], features: Sequence[Feature]) -> np.ndarray:
    """(features, rows): 64 bits for each feature and its value. The low bits are a weight's column."""
    keys = np.empty((len(features), len(next(iter(fields.values())))), np.uint64)
    keys[:] = (
        hash_texts(pa.array([" ".join(feature) for feature in features]))[:, None].astype(np.uint64) << 32
    )
    for row, feature in zip(keys, features, strict=True):
        for name in feature:
            _absorb(row, fields[name])
    return keys


def feature_columns(fields: Mapping[str, np.ndarray], features: Sequence[Feature], bits: int) -> np.ndarray:
    return feature_keys(fields, features).astype(np.uint32) & np.uint32(2**bits - 1)


def collision_rate(keys: np.ndarray, bits: int) -> float:
    """The share of these distinct keys that share their column with another."""
    _, sharing = np.unique(keys & np.uint64(2**bits - 1), return_counts=True)
    return float(sharing[sharing > 1].sum() / len(keys))
