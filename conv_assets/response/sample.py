"""Labelled rows as arrays, and the fields that a row of `ad_events` offers."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.response.hashing import MISSING, hash_texts

TIME_FIELDS = {"hour of day": pc.hour, "day of week": pc.day_of_week}
"""In UTC. No context field can have these names, since ingest writes spaces as underscores."""
BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
"""How tools write a boolean to a text file, and how a typed one is read. A caller's `True` must match either."""
KNOWN_USER = "user known"
"""The signal that is `MISSING` just where nothing is known of the user."""


def is_signal(name: str) -> bool:
    """Tell whether a field is one of the users' signals, and not a part of the impression."""
    return name.startswith("user ")


def hash_fields(rows: pa.Table, names: Iterable[str], folds_booleans: bool = True) -> dict[str, np.ndarray]:
    """Hash the named fields of rows of `ad_events`, alike for training and for prediction.

    A column that is absent is `MISSING` in every row. With `folds_booleans`, the `BOOLEANS` are respelt.
    """
    respellings = list(
        zip(*(hash_texts(pa.array(list(texts))) for texts in (BOOLEANS, BOOLEANS.values())), strict=True)
    )

    def hashed(name: str) -> np.ndarray:
        if name in TIME_FIELDS:
            return hash_texts(TIME_FIELDS[name](rows["timestamp"]))
        if name not in rows.column_names:
            return np.full(len(rows), MISSING, np.uint32)
        values = hash_texts(rows[name])
        for spelling, standard in respellings if folds_booleans else ():
            values[values == spelling] = standard
        return values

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

    @staticmethod
    def concatenate(parts: Sequence["LabelledRows"]) -> "LabelledRows":
        """Join rows to measure them together. The result has no fields, and is not in order of day."""
        names = ("label", "day", "campaign", "rate", "maturity")
        return LabelledRows({}, *(np.concatenate([getattr(part, name) for part in parts]) for name in names))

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

    def without_signals(self) -> "LabelledRows":
        """Return the rows with only the fields of the impression itself."""
        return replace(
            self, fields={name: values for name, values in self.fields.items() if not is_signal(name)}
        )

    @property
    def is_known_user(self) -> np.ndarray:
        """Whether each row's user has signals."""
        return self.fields[KNOWN_USER] != MISSING if KNOWN_USER in self.fields else np.zeros(len(self), bool)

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
