"""Labelled rows as arrays, and the fields that a row of `ad_events` offers."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.response.hashing import MISSING, hash_texts

TIME_FIELDS = {"hour of day": pc.hour, "day of week": pc.day_of_week}
"""In UTC. No context field can have these names, since ingest writes spaces as underscores."""


def hash_fields(rows: pa.Table, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Hash the named fields of rows of `ad_events`, alike for training and for prediction.

    A column that is absent is `MISSING` in every row.
    """

    def hashed(name: str) -> np.ndarray:
        if name in TIME_FIELDS:
            return hash_texts(TIME_FIELDS[name](rows["timestamp"]))
        return hash_texts(rows[name]) if name in rows.column_names else np.full(len(rows), MISSING, np.uint32)

    return {name: hashed(name) for name in names}


@dataclass(frozen=True)
class LabelledRows:
    """Labelled impressions or clicks, in order of day and in a pseudo-random order within each.

    Attributes:
        fields: By name, each field's hashed values, (rows,).
        label: (rows,). Whether the response has been seen.
        day: (rows,). The day's number.
        campaign: (rows,). The campaign's position in the roster.
        rate: (rows,). The share of negatives like this row that were kept.
        maturity: (rows,). The chance that the row's response, if there is to be one, has come by now.
    """

    fields: Mapping[str, np.ndarray]
    label: np.ndarray
    day: np.ndarray
    campaign: np.ndarray
    rate: np.ndarray
    maturity: np.ndarray

    @staticmethod
    def of(fields: Mapping[str, np.ndarray], label: np.ndarray, day: np.ndarray) -> "LabelledRows":
        """Make rows of one campaign that are neither sampled nor waiting for their labels."""
        return LabelledRows(fields, label, day, np.zeros(len(day), int), np.ones(len(day)), np.ones(len(day)))

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: slice | np.ndarray) -> "LabelledRows":
        rest = (self.label, self.day, self.campaign, self.rate, self.maturity)
        return LabelledRows(
            {name: values[rows] for name, values in self.fields.items()}, *(array[rows] for array in rest)
        )

    def days(self, first: float = -np.inf, end: float = np.inf) -> "LabelledRows":
        """Select the rows with `first <= day < end`."""
        start, stop = np.searchsorted(self.day, np.clip([first, end], 0, 2**31 - 1).astype(self.day.dtype))
        return self[start:stop]

    @property
    def weight(self) -> np.ndarray:
        """How many logged rows each one stands for."""
        return np.where(self.label, 1.0, 1 / self.rate)

    def digest(self, names: Iterable[str]) -> str:
        """Return a hash of all that a model on the fields `names` learns from."""
        state = hashlib.sha256()
        for array in (self.label, self.day, self.rate, self.maturity, *(self.fields[name] for name in names)):
            state.update(np.ascontiguousarray(array).data)
        return state.hexdigest()
