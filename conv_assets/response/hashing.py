"""The hashing trick. Stored models depend on these functions, so they rest on no library's hash."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from conv_assets.features.arrays import hashes, mix, raw, texts_of
from conv_assets.maths.jit import kernel

Feature = tuple[str, ...]
"""A field, or the fields of a conjunction."""
MISSING = 0


@kernel
def _absorb(keys: np.ndarray, values: np.ndarray) -> None:
    """Mix each value into the key of its row, in place."""
    for i in range(len(keys)):
        keys[i] = mix(keys[i] ^ np.uint64(values[i]))


def hash_texts(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Hash each value, as text, to 32 bits. An empty or null value gives `MISSING`."""
    texts = texts_of(texts)
    return np.where(np.diff(raw(texts)[0]) > 0, hashes(texts) >> 31, MISSING).astype(np.uint32)


def name_keys(features: Sequence[Feature]) -> np.ndarray:
    """Return each feature's key before any value is mixed into it."""
    return hash_texts(pa.array([" ".join(feature) for feature in features])).astype(np.uint64) << 32


def feature_keys(fields: Mapping[str, np.ndarray], features: Sequence[Feature]) -> np.ndarray:
    """Hash each feature together with its value in each row. `fields` holds the results of `hash_texts` by name.

    Returns:
        (features, rows) of 64 bits each. The low bits are a weight's column.
    """
    keys = np.empty((len(features), len(next(iter(fields.values())))), np.uint64)
    keys[:] = name_keys(features)[:, None]
    for row, feature in zip(keys, features, strict=True):
        for name in feature:
            _absorb(row, fields[name])
    return keys


def feature_columns(fields: Mapping[str, np.ndarray], features: Sequence[Feature], bits: int) -> np.ndarray:
    """Return the column, below 2**bits, of each feature's weight in each row: (features, rows)."""
    return feature_keys(fields, features).astype(np.uint32) & np.uint32(2**bits - 1)


def collision_rate(keys: np.ndarray, bits: int) -> float:
    """Return the share of these distinct keys that share their column with another."""
    _, keys_per_column = np.unique(keys & np.uint64(2**bits - 1), return_counts=True)
    return float(keys_per_column[keys_per_column > 1].sum() / len(keys))
