"""Extracts values from records, lists and JSON text by a path such as `items[0].sku` or `params[name]`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from types import NoneType
from typing import Any

import pyarrow as pa

from conv_assets.ingest.columns import squashed
from conv_assets.ingest.feeds import Feed
from conv_assets.project.basics.lazy import lazy

EACH = "[*]"
"""In a path, stands for every element of a list. Each element then becomes a row."""
_ELEMENT = re.compile(r"\[(\*|-?\d+)\](.*)", re.S)


def number_text(feed: Feed, digits: str) -> str:
    """Write a typed number as text that cleaning will read as the same number.

    12.0 becomes 12. If the feed has decimal commas, 1.234 becomes 1.2340, so that it is not read as 1,234.
    """
    whole, _, fraction = digits.partition(".")
    if len(whole) <= 15 and not fraction.strip("0"):
        return whole
    return f"{digits}0" if feed.decimal == "," and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", digits) else digits


def json_decoder(feed: Feed) -> json.JSONDecoder:
    """Return a decoder that leaves numbers as text, since an id such as 1234.1736935200 loses digits as a float."""
    return json.JSONDecoder(parse_int=str, parse_float=partial(number_text, feed))


def as_texts(values: Sequence[Any], feed: Feed) -> pa.Array:
    """Convert Python values to an Arrow array of strings. Records, lists and booleans become JSON."""
    with suppress(TypeError, ValueError):
        return pa.array(values, pa.string())
    return pa.array([_as_text(value, feed) for value in values], pa.string())


def _as_text(value: Any, feed: Feed) -> str | None:
    if value is None or value != value:  # NaN differs from itself.
        return None
    if isinstance(value, dict | list | bool):
        return json.dumps(value, default=str, separators=(",", ":"))
    if isinstance(value, float | Decimal):
        return number_text(feed, f"{value:f}" if isinstance(value, Decimal) else repr(value))
    encoded = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return encoded.decode(errors="replace")


def unpacked(value: Any, decoder: json.JSONDecoder) -> Any:
    """Decode a value that is the JSON text of a record or a list. Return any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return decoder.decode(value)
    return value


def values_at(value: Any, path: str, decoder: json.JSONDecoder) -> list[Any]:
    """Return the values at a path: one, which may be None, or with `[*]` one for each element of the list.

    A list of key-value entries, such as GA4's `event_params`, is treated as a record.
    """
    if not path or value is None:
        return [value]
    if type(value) is dict and path[0] == "." and path[1:] in value:
        return [value[path[1:]]]
    value = unpacked(value, decoder)
    if isinstance(value, list) and (element := _ELEMENT.fullmatch(path)):
        chosen = value if element[1] == "*" else value[int(element[1]) :][:1]
        return [leaf for item in chosen for leaf in values_at(item, element[2], decoder)] or [None]
    from_entries = isinstance(value, list)
    if from_entries:
        value = dict(map(_entry, reversed(value)))
    if not isinstance(value, dict):
        return [None]
    # A key spelt exactly so comes first. Then case, spaces and punctuation do not matter.
    steps = [(key, rest) for key, rest in _steps(path) if key in value]
    if not steps:
        alike = {squashed(str(key)): key for key in reversed(value)}
        steps = [(alike[squashed(key)], rest) for key, rest in _steps(path) if squashed(key) in alike]
    if not steps:
        return [None]
    key, rest = steps[0]
    if from_entries and not rest and isinstance(value[key], dict):
        return [_typed_slot(value[key])]
    return values_at(value[key], rest.removeprefix(".value" if from_entries else ""), decoder)


class NestedColumn:
    """A column of decoded values, from which several paths are extracted.

    While all values are records or None, and only one of all their keys fits a path, the whole column takes that step
    at once, and paths that begin alike share it. `values_at` follows the rest of the path in each value.
    """

    def __init__(self, values: Sequence[Any], decoder: json.JSONDecoder) -> None:
        self.values = values
        self.decoder = decoder
        self._children: dict[Any, NestedColumn] = {}

    def first_values_at(self, path: str) -> Sequence[Any]:
        """Return, for each row, the first of its `values_at` the path."""
        values, rest = self._descend(path)
        if not rest:
            return values
        return [None if value is None else values_at(value, rest, self.decoder)[0] for value in values]

    def all_values_at(self, path: str) -> list[list[Any]]:
        """Return, for each row, all of its `values_at` the path."""
        values, rest = self._descend(path)
        return [values_at(value, rest, self.decoder) for value in values]

    @lazy
    def _keys(self) -> set[Any] | None:
        """The keys of all the records, or None if some value is neither a record nor None."""
        if set(map(type, self.values)) <= {dict, NoneType}:
            return set().union(*filter(None, self.values))
        return None

    def _descend(self, path: str) -> tuple[Sequence[Any], str]:
        """Return the values as far along the path as the whole column can go, and the rest of the path."""
        if not path or self._keys is None:
            return self.values, path
        fitting = {
            (key, rest)
            for step, rest in _steps(path)
            for key in self._keys
            if squashed(str(key)) == squashed(step)
        }
        if not fitting:
            return [None] * len(self.values), ""
        if len(fitting) > 1:
            return self.values, path
        key, rest = fitting.pop()
        if key not in self._children:
            values = [value.get(key) if value else None for value in self.values]
            self._children[key] = NestedColumn(values, self.decoder)
        return self._children[key]._descend(rest)


def _entry(entry: Any) -> tuple[Any, Any]:
    """Return the key and the value of an element of a list of entries, or of an Arrow map."""
    if isinstance(entry, dict):
        return str(entry.get("key", entry.get("name"))), entry.get("value")
    return (str(entry[0]), entry[1]) if isinstance(entry, tuple | list) and len(entry) == 2 else (None, None)


def _typed_slot(slots: dict[str, Any]) -> Any:
    """Return the filled one of `string_value`, `int_value` and so on. Some exporters write "" or 0 in the others."""
    filled = [cell for name, cell in slots.items() if cell not in (None, "") and "timestamp" not in name]
    return next((cell for cell in filled if cell not in (0, "0")), filled[0] if filled else None)


@lru_cache(maxsize=1024)
def _steps(path: str) -> list[tuple[str, str]]:
    """Return each way to split the path into a first key and a rest, longest key first. Keys may hold dots."""
    path = path.removeprefix(".")
    ends = [len(path), *(mark.start() for mark in reversed(list(re.finditer(r"(?!^)[.\[]", path))))]
    return [
        (re.sub(r"""^\[(["']?)([^\[\]]*)\1\]$|^"(.*)"$""", r"\2\3", path[:end]), path[end:]) for end in ends
    ]
