"""Converts the models and profiles of format 1 to today's layout, and handles what cannot be converted.

The models of format 1 had fewer dense columns. The new columns get zero weights, so every score stays as it was.
The numbers here describe the two layouts as they were released, so they do not follow later changes to the code.
"""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from conv_assets.project.basics.errors import InputError
from conv_assets.project.store.folder import Folder

if TYPE_CHECKING:
    from conv_assets.project.store.artifacts import Artifact

Arrays = dict[str, np.ndarray]

_OLD_SUMMARY_COLUMNS, _NEW_SUMMARY_COLUMNS = 13, 10
_INSERTED_COLUMNS = np.repeat([1, 4, 4 + _OLD_SUMMARY_COLUMNS], [1, 6, _NEW_SUMMARY_COLUMNS])
"""The old column in front of which each new one goes: one for the stratum, six pair columns, and the summaries."""
_SNAPSHOT_SUMMARIES = 19
"""The width of `Snapshot.summary`."""
_ALWAYS, _NEVER = -(2**30), 2**30
"""The day numbers that stand for no lower and no upper limit."""
_WIDE = 0xF000
"""The first value that `Packed` stores in two units."""


def is_format_1(artifact: "Artifact") -> bool:
    """Return whether a `user_profiles` or `pooled_fit` artifact is of format 1. Later ones state their version."""
    return artifact.meta.get("format_version", 1) == 1


def require_trainable(profiles: "Artifact") -> None:
    """Raise `InputError` for profiles of format 1. They can be scored, but lack what seed sets are drawn from."""
    if is_format_1(profiles):
        raise InputError(
            "The stored profiles were built by an earlier release, and no campaign can be trained against them. "
            "Do `conv-assets run` once for all campaigns."
        )


def read_final_weights(model: "Artifact") -> np.ndarray:
    """Return the weights of a campaign's merge, interaction or global+local model, over today's columns.

    Format 1 stored only the final weights, with the campaign's words folded in. The parts from which today's models
    are put together cannot be recovered from them.
    """
    return _insert_columns(model.folder.read_arrays("model.arrow", ["weights"])["weights"])


def _insert_columns(weights: np.ndarray) -> np.ndarray:
    return np.insert(weights, _INSERTED_COLUMNS, 0)


def upgrade_pooled_arrays(file: str, arrays: Arrays) -> Arrays:
    """Return the arrays of one file of a pooled fit in today's layout."""
    if file == "encoder.arrow":
        positions = [_OLD_SUMMARY_COLUMNS] * _NEW_SUMMARY_COLUMNS
        return arrays | {name: np.insert(arrays[name], positions, 0) for name in ("centre", "spread")}
    if file == "reference.arrow":
        summary, indices = arrays["summary"], arrays.pop("indices")
        return arrays | {
            "summary": np.pad(summary, [(0, 0), (0, _SNAPSHOT_SUMMARIES - summary.shape[1])]),
            "steps": np.ediff1d(indices, to_begin=indices[:1]),
            "draws": np.full(len(summary), np.nan),  # the sampled users were not recorded
        }
    filtered = arrays["filtered"]
    return arrays | {
        "shared": _insert_columns(arrays["shared"]),
        "filtered": filtered + np.searchsorted(_INSERTED_COLUMNS, filtered, "right"),
    }


def read_shard_days(profiles: Folder, shard: str) -> Arrays:
    """Return one shard's activity as the arrays of `features.windows.Days`. Format 1 recorded no spend."""
    table = profiles.read_table(f"days/{shard}.parquet")
    cells = table["terms"].cast(pa.large_binary()).combine_chunks()
    byte_offsets = np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)
    terms = np.frombuffer(cells.buffers()[2], np.uint8)[byte_offsets[0] : byte_offsets[-1]].view(np.int32)
    offsets = (byte_offsets - byte_offsets[0]) // terms.itemsize
    offsets, units = _pack(offsets, _feature_of_term(profiles)[terms])
    return {
        **{name: np.array(table[name]) for name in ("user", "day", "events")},
        "spend": np.zeros(len(table), np.float32),
        "offsets": offsets,
        "terms": units,
        "counts_from": np.full(len(table), _ALWAYS, np.int32),
        "counts_until": np.full(len(table), _NEVER, np.int32),
    }


def read_shard_ads(profiles: Folder, shard: str) -> Arrays:
    """Return one shard's ad events as the arrays of `features.windows.Ads`."""
    table = profiles.read_table(f"ads/{shard}.parquet")
    return {
        **{name: np.array(table[name]) for name in ("user", "day", "event", "campaign")},
        "term": _feature_of_term(profiles)[np.array(table["term"])],
        "counts_from": np.full(len(table), _ALWAYS, np.int32),
    }


def _feature_of_term(profiles: Folder) -> np.ndarray:
    """Return each stored term's feature, or -1 if it is none. A last element maps the term -1 to itself."""
    return np.append(profiles.read_arrays("columns.arrow")["columns"], np.int32(-1))


def _pack(offsets: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and the 16-bit units of lists of features, as `Packed` holds them. Each -1 is left out."""
    is_used = np.column_stack([features >= _WIDE, features >= 0])
    units = np.column_stack([_WIDE + (features >> 16), features & 0xFFFF]).astype(np.uint16)
    units_before = np.concatenate([[0], np.cumsum(is_used.sum(axis=1))])
    return units_before[offsets], units[is_used]
