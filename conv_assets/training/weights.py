"""A linear model's weights as a plain table, `rows.parquet`, and the strongest of them for the UI.

The table has `feature, label, users, weight`. Global+local adds `shared, metadata, own`, which sum to `weight`. A
column whose weights are all zero has no row. `users` counts the holders of a profile's feature, and is empty for the
columns that are computed from a whole profile: `pair:...`, `summary:...` and `latent:...`.

A user's score is the sum over the rows of `weight` times the user's value of `feature`, as the encoder gives it. The
campaign's evaluation has the slope and intercept that turn this score into calibrated log-odds.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.project import tables
from conv_assets.project.store import Artifact, Folder
from conv_assets.training.columns import (
    GOAL_KEYS,
    GOAL_NAMES,
    PAIR_KEYS,
    PAIR_NAMES,
    PAIRS,
    SUMMARY_KEYS,
    SUMMARY_NAMES,
)
from conv_assets.training.encoder import Encoder

_NAMES = pa.schema({"feature": pa.string(), "label": pa.string(), "users": pa.int64()})
_LATENT = "latent:"


def feature_names(features: pd.DataFrame) -> pa.Table:
    """Return `feature, label, users` for each of the profiles' features."""
    return pa.table([pa.array(features[field.name]).cast(field.type) for field in _NAMES], schema=_NAMES)


def encoder_column_names(encoder: Encoder, features: pd.DataFrame) -> pa.Table:
    """Return `feature, label, users` for each of the encoder's columns: the dense ones, and then the features."""
    directions = range(1, encoder.projection.shape[1] + 1)
    labels = {
        **{f"stratum:{number}": "used in training alone" for number in range(PAIRS.start)},
        **{f"pair:{key}": label for key, label in zip(PAIR_KEYS, PAIR_NAMES, strict=True)},
        **{f"summary:{key}": label for key, label in zip(SUMMARY_KEYS, SUMMARY_NAMES, strict=True)},
        **{f"{_LATENT}{number}": f"position along latent direction {number}" for number in directions},
        **{
            f"pair:{key}": label
            for key, label in zip(GOAL_KEYS[: encoder.goal_columns], GOAL_NAMES, strict=False)
        },
    }
    dense = pa.table([list(labels), list(labels.values()), [None] * len(labels)], schema=_NAMES)
    return pa.concat_tables([dense, feature_names(features)]).combine_chunks()


def write_weights(folder: Folder, names: pa.Table, weights: Mapping[str, np.ndarray]) -> int:
    """Write the table of weights, and return its number of rows.

    Args:
        folder: The folder of the model's artifact.
        names: The result of `feature_names` or `encoder_column_names`.
        weights: `weight` and any parts of it, by the name of their column. Each has a value for every row of `names`.
    """
    table = names
    for column, values in weights.items():
        table = table.append_column(column, pa.array(values, pa.float32()))
    table = table.filter(np.any(list(weights.values()), axis=0))
    folder.write_table(tables.ROWS, table)
    return len(table)


def strongest_weights(model: Artifact, min_users: int, count: int = 10) -> pd.DataFrame | None:
    """Return the rows of a model's table with the largest absolute weights, largest first, without `users`.

    Features that fewer than `min_users` users hold are left out, since they could tell of single people. So are the
    latent directions, which mean nothing to a reader. The result is None for a model that has no table of weights.
    """
    if tables.ROWS not in model.sizes:
        return None
    table = model.folder.read_table(tables.ROWS)
    if "weight" not in table.column_names:
        return None
    is_common = pc.greater_equal(table["users"], min_users).fill_null(True).to_numpy()
    is_latent = pc.starts_with(table["feature"], _LATENT).to_numpy()
    strength = np.abs(table["weight"].to_numpy())
    rows = np.flatnonzero(is_common & ~is_latent & (strength > 0))
    if len(rows) > count:
        rows = np.sort(rows[np.argpartition(-strength[rows], count)[:count]])
    rows = rows[np.argsort(-strength[rows], kind="stable")]
    return table.take(rows).drop_columns("users").to_pandas()
