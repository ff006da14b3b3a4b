"""Finds and hashes the fields of impressions that are given in Python: one as a mapping, or many as a frame."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import default_feed
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import IngestSettings
from conv_assets.response.cells import HOURS_IN_WEEK, TimeReader, text_reader, user_reader
from conv_assets.response.sample import BOOLEANS, TIME_FIELDS, hash_fields
from conv_assets.response.scoring import hash_bytes

_MOST_CACHED = 50_000
_CACHED_TYPES = frozenset({str, tuple, type(None)})
_ABSENT = -1
"""The position of a column that the caller did not give. A blank is put there, after the caller's cells."""


class _Cache(dict):
    """Remembers a function's results, so that a call that was made before costs one look-up in a dict.

    It is emptied when it is full. Threads may share it, since each step is one operation on the dict.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __missing__(self, argument: Any) -> Any:
        result = self.function(argument)
        # A dict takes True, 1 and 1.0 for one key. So of the numbers, only those are kept whose equals all read alike.
        if type(argument) in _CACHED_TYPES or (type(argument) is int and 1 < abs(argument) < 2**24):
            if len(self) >= _MOST_CACHED:
                self.clear()
            self[argument] = result
        return result


def _hashed(read: Callable[[Any], str], respellings: Mapping[str, str]) -> Callable[[Any], bytes]:
    def hashed(cell: Any) -> bytes:
        text = read(cell)
        return hash_bytes(respellings.get(text, text).encode(errors="replace")).to_bytes(4, sys.byteorder)

    return hashed


def _hashed_hours() -> list[bytes]:
    """Return the hashed `TIME_FIELDS` of each hour of the week, and last those of no time."""
    hours = np.datetime64("2024-01-01", "s") + np.arange(HOURS_IN_WEEK) * 3600  # from a Monday
    fields = hash_fields(pa.table({"timestamp": [*hours.tolist(), None]}), TIME_FIELDS)
    return [row.tobytes() for row in np.column_stack(list(fields.values()))]


class ImpressionReader:
    """Reads impressions as ingest would read them from a log.

    Attributes:
        hashes: For each of the fields but the `TIME_FIELDS`, a mapping from any cell to the four bytes of its hash.
        hour_hashes: By `hour_of_week`, the bytes of the `TIME_FIELDS`. Empty unless those are among the fields.
        campaign_ids: A mapping from any cell of `campaign_id` to that id.
        pickers: A mapping from an impression's keys to the function that picks from its values, followed by a None:
            the cells for `hashes`, and then `timestamp`, `user_id` and `anonymous_id`.
    """

    def __init__(
        self, settings: IngestSettings, fields: Sequence[str] = (), folds_booleans: bool = True
    ) -> None:
        """The last two arguments are those of `hash_fields`."""
        self.feed = default_feed(settings, "ad_events").model_copy(update={"partial_rows": True})
        self.columns = [name for name in fields if name not in TIME_FIELDS]
        respellings = BOOLEANS if folds_booleans else {}
        self.hashes = [_Cache(_hashed(text_reader(name, self.feed), respellings)) for name in self.columns]
        self.hour_hashes = _hashed_hours() if len(self.columns) < len(fields) else []
        self.hour_of_week = TimeReader(self.feed).hour_of_week
        self.user_id = user_reader(self.feed)
        self.campaign_ids = _Cache(text_reader("campaign_id", self.feed))
        self.pickers = _Cache(lambda keys: itemgetter(*self._positions(keys, "The impression")))

    def _positions(self, keys: Sequence[Hashable], subject: str) -> list[int]:
        """Return the positions in `keys` that `pickers` describes. `subject` begins a message."""
        layout = Layout(list(map(str, keys)), self.feed)
        if not layout.known:
            raise InputError(
                f"{subject} has none of the columns of ad_events, such as user_id and campaign_id."
            )
        layout.check_names(subject)
        names = (*self.columns, "timestamp", "user_id", "anonymous_id")
        return [layout.places[name][0][0] if name in layout.places else _ABSENT for name in names]

    def _columns(self, frame: pd.DataFrame) -> list[pd.Series]:
        blank = pd.Series(None, frame.index, "str")
        positions = self._positions(list(frame), "The frame")
        return [blank if position == _ABSENT else frame.iloc[:, position] for position in positions]

    def read_users(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the id of each row's user, or ""."""
        *_, user_ids, anonymous_ids = self._columns(frame)
        if anonymous_ids.isna().all():
            return _read_column(user_ids, lambda cell: self.user_id(cell, None), object)
        return np.array(list(map(self.user_id, user_ids.to_numpy(), anonymous_ids.to_numpy())), object)

    def read_fields(self, frame: pd.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the rows' hashed fields by name, and their campaigns' ids."""
        *columns, times, _, _ = self._columns(frame)
        fields = {
            name: _read_column(column, hashes.function, "V4").view(np.uint32)
            for name, column, hashes in zip(self.columns, columns, self.hashes, strict=True)
        }
        if self.hour_hashes:
            if isinstance(
                times.array, pd.arrays.DatetimeArray
            ):  # no zone's offset has seconds, so few distinct times remain
                times = (times.dt.tz_convert("UTC") if times.dt.tz else times).dt.floor("min")
            by_hour = np.frombuffer(b"".join(self.hour_hashes), np.uint32).reshape(-1, len(TIME_FIELDS))
            fields |= zip(TIME_FIELDS, by_hour[_read_column(times, self.hour_of_week, int)].T, strict=True)
        return fields, _read_column(columns[0], self.campaign_ids.function, object)


def _read_column(column: pd.Series, read: Callable[[Any], Any], dtype: Any) -> np.ndarray:
    """Return `read` of each cell. Unless the cells are of several types, it is called once for each distinct one."""
    if column.dtype.kind == "O" and pd.api.types.infer_dtype(column) not in ("string", "categorical"):
        return np.array(list(map(read, column)), dtype)
    positions, distinct = pd.factorize(column)
    cells = distinct.to_numpy() if distinct.dtype.kind == "f" else distinct.tolist()
    return np.array([*map(read, cells), read(None)], dtype)[positions]
