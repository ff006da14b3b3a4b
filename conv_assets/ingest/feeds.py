"""A source of `settings.toml` as feeds: one for each table that it fills, with its preset filled in."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from conv_assets.basics.errors import InputError
from conv_assets.ingest.columns import Feed
from conv_assets.settings.ingest import IngestSettings, Reading, Source


def own_feed(settings: IngestSettings, table: str) -> Feed:
    """How files in our schema are read."""
    reading = settings.model_dump(include=set(Reading.model_fields))
    return Feed.model_validate(reading | {"files": table, "table": table})


@cache
def presets() -> dict[str, Any]:
    return tomllib.loads(files("conv_assets.ingest").joinpath("presets.toml").read_text(encoding="utf-8"))


def feeds_of(settings: IngestSettings, source: Source) -> list[Feed]:
    given = source.model_dump(exclude_defaults=True) | source.model_dump(exclude_unset=True)
    if not source.preset:
        # A database writes its numbers with a point, whatever the files do.
        shared = own_feed(settings, str(source.table)).model_dump(
            exclude={"files", *["decimal"] * bool(source.database)}
        )
        return [_layered(shared, given)]
    preset = dict(presets()[source.preset.replace("rudderstack", "segment")])
    layers, ids = preset.pop("feeds"), settings.model_dump(include={"placeholder_ids", "real_ids"})
    wanted = source.tables or ([source.table] if source.table else preset["tables"])
    feeds = []
    for layer in (layer for layer in layers if layer["table"] in wanted):
        if column := layer.get("conversions_in"):
            if not source.conversions:
                named = layer["columns"][column]
                raise InputError(
                    f"ingest.sources, {source.files or source.preset!r}: say which values of {named} "
                    'are conversions, as in conversions = ["..."].'
                )
            layer = layer | {"only": layer.get("only", {}) | {column: source.conversions}}
        feeds.append(_layered(ids, preset, layer, given))
    return feeds


def _layered(*layers: dict[str, Any]) -> Feed:
    """Later layers win; mappings are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = (merged.get(key) or {}) | value if isinstance(value, dict) else value
    return Feed.model_validate(merged)
