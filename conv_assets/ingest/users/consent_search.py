"""Searching a file's raw batches for consent that its feed does not map: in other columns, and in nested values."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.columns import Layout, Place, plain_name
from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats import nested
from conv_assets.ingest.formats.batches import Batch, Input
from conv_assets.ingest.users.consent import holds_refusals, speaks_of_consent, states_consent_in_log

TABLES_WITHOUT_CONSENT = ("activity", "ad_events", "identities")
"""The tables about people that do not read consent, although their files may state it."""
_LOG_SAMPLE = 2_000
"""How many nested values of each batch of a log are opened. Flat columns, and all of `users`, are read whole."""
_CONTAINERS = (dict, list)
_STATUS = re.compile(r"(^|_)(status|state|action|kind|type|event|event_name|metric|metric_name|tags)$")
_PARENT = re.compile(
    "customer|buyer|profile|person|user|contact|member|traits|context|properties|attributes|data|metadata"
    "|subscriptions?|preferences|permissions|privacy"
)


def may_hold_consent(column: str) -> bool:
    """Whether the values of a log's column are worth searching: it speaks of consent, or holds states or records."""
    name = plain_name(column)
    return speaks_of_consent(column) or bool(_STATUS.search(name) or _PARENT.fullmatch(name))


@dataclass(frozen=True)
class SearchedInput(Input):
    """An input whose batches also have the columns that may hold consent, though the feed does not map them."""

    @staticmethod
    def of(file: Input) -> "SearchedInput":
        """Return the same input, with the further columns."""
        return SearchedInput(**vars(file))

    def needed(self, header: list[str]) -> list[int]:
        searched = [i for i, name in enumerate(header) if may_hold_consent(name)]
        return sorted({*super().needed(header), *searched})


def with_consent_mapped(batch: Batch, layout: Layout) -> Feed:
    """Return the feed of `users`, with a column added for each further place of the batch that may state consent."""
    feed, header = layout.feed, layout.header
    columns = dict(feed.columns)
    mapped = {place for places in layout.known.values() for place in places}
    standard = {place for name in feed.schema.names for place in layout.known.get(name, [])}
    for position, name in enumerate(header):
        if (position, "") in standard:
            continue
        values_by_path = _values_by_path(batch, position, feed, None)
        if values_by_path.keys() == {""} and [(position, "")] in layout.extra.values():
            continue
        for path, values in values_by_path.items():
            if _is_mapped((position, path), mapped):
                continue
            if speaks_of_consent(name + path) or holds_refusals(values):
                column = plain_name(name + path)
                while column in map(plain_name, columns) or column in layout.known:
                    column = f"user_{column}"
                columns[column] = (name.strip() + path,)
    return feed.model_copy(update={"columns": columns})


def consent_in_log(batch: Batch, layout: Layout) -> Iterator[str]:
    """Yield the columns and nested paths of a log's batch that state consent, spelt as a source would map them."""
    event_names = {position for name in ("kind", "event") for position, _ in layout.known.get(name, [])}
    filtered = {place for places in layout.filters.values() for place in places}
    for position, name in enumerate(layout.header):
        if not may_hold_consent(name) and position not in event_names:
            continue
        for path, values in _values_by_path(batch, position, layout.feed, _LOG_SAMPLE).items():
            # A source that keeps only the rows with a yes has read that column.
            if (position, path) in filtered and speaks_of_consent(name + path):
                continue
            # What a visitor typed or saw, such as a page titled "Unsubscribed", states nothing.
            if path and not speaks_of_consent(name + path) and not _STATUS.search(plain_name(path)):
                continue
            if states_consent_in_log(name + path, values):
                yield name.strip() + path


def _is_mapped(place: Place, mapped: set[Place]) -> bool:
    """Whether the feed maps this place, or an element of the list that is there."""
    position, path = place
    return any(
        position == other and plain_name(path) == plain_name(other_path.partition("[")[0])
        for other, other_path in mapped
    )


def _values_by_path(batch: Batch, position: int, feed: Feed, limit: int | None) -> dict[str, pa.ChunkedArray]:
    """The distinct texts at each path into a column, of up to `limit` nested values. A flat column has the path ""."""
    column = batch.cells[position]
    if position in batch.objects:
        cells = batch.objects[position]
        records = list(islice((cell for cell in cells if isinstance(cell, _CONTAINERS)), limit))
        records += dict.fromkeys([cell for cell in cells if not isinstance(cell, _CONTAINERS)])
    elif pa.types.is_nested(column.type):
        records = column.drop_null()[:limit].to_pylist(maps_as_pydicts="lossy")
    else:
        texts = _distinct_texts(column)
        is_json = pc.match_substring_regex(texts, r"^\s*\{")
        if not is_json.true_count:
            return {"": pa.chunked_array([texts])}
        records = [*texts.filter(is_json)[:limit].to_pylist(), *texts.filter(pc.invert(is_json)).to_pylist()]
    decoder = nested.json_decoder(feed)
    by_path = defaultdict[str, list[Any]](list)
    for record in records:
        for path, value in _leaves(record, "", decoder):
            by_path[path].append(value)
    return {
        path: pa.chunked_array([nested.as_texts(values, feed).unique()]) for path, values in by_path.items()
    }


def _distinct_texts(column: pa.ChunkedArray) -> pa.Array:
    """Values that cannot be text, such as binary ids, state nothing."""
    try:
        return column.unique().cast(pa.string()).drop_null()
    except pa.ArrowException:
        return pa.array([], pa.string())


def _leaves(value: Any, path: str, decoder: json.JSONDecoder) -> Iterator[tuple[str, Any]]:
    """Every filled value inside records and JSON text, with its path. A list is one value."""
    value = nested.unpacked(value, decoder)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}", decoder)
    elif value is not None and value != "":
        yield path, value
