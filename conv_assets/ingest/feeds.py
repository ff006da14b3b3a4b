"""Resolves the sources of `settings.toml` into feeds.

A source may fill several tables, as a vendor's preset does. A feed is the complete recipe for reading one source
into one table: the settings of `[ingest]`, overridden by the preset in `presets.toml`, overridden by the
source's own keys.
"""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import pyarrow as pa
from pydantic import Field

from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import IngestSettings, Reading, Source, Texts
from conv_assets.project.settings.section import Section
from conv_assets.project.tables import LOGS, SCHEMAS

_INHERITED_BY_PRESETS = {"placeholder_ids", "real_ids", "statuses"}


class MatchTable(Section):
    """Says where a vendor's match tables are, which translate the keys in one column of its feed.

    Attributes:
        column: The column of our table that holds the keys.
        names: A regular expression for the files of the match tables.
        key: Their column of keys.
        value: Their column of values.
    """

    column: str
    names: str
    key: str
    value: str


class PhoneColumn(Section):
    """A column of phone numbers as customers type them, which are respelt in E.164."""

    column: str
    countries: Texts
    """The columns that give the country of a number without a country code. The first filled one counts."""
    holder: str = ""
    buyer: str = ""
    """Two columns of names. Where they differ, the number is that of a gift's recipient."""


class Feed(Source):
    """The recipe for reading one source into one table. The fields added here are set by presets, not by users."""

    names: str = ""
    """A regular expression for the files of the source that are read."""
    unused: str | None = None
    """A regular expression for the vendor's other files, which are skipped without a warning."""
    versions: str | None = None
    """A regular expression with the groups `slot` and `version`. Only a slot's last version is read.
    A group `owner` keeps the slots of different accounts apart."""
    manifests: str | None = None
    """A regular expression with the groups `hour`, `version` and `state`, which is empty for a whole version."""
    blank_ids: Texts = ()
    """Values that the vendor writes in place of a missing campaign, creative or other id of an ad."""
    email_ids: bool = False
    """User ids are email addresses, so their case does not matter."""
    phones: tuple[PhoneColumn, ...] = ()
    defaults: dict[str, str] = Field(default={})
    """What a blank cell or a missing column stands for."""
    flags: dict[str, str] = Field(default={})
    """Columns that hold 1 for one kind of event, for rows whose event has no known name."""
    purchases: Texts = ()
    """If given, only these kinds of activity have a value: a product that is viewed has a price too."""
    order_columns: Texts = ()
    """The column that names an order, and then further ones that the vendor fills only on its first line."""
    conversions_in: str | None = None
    """The column whose values the source's `conversions` selects."""
    lookup: MatchTable | None = None
    partial_rows: bool = False
    """No column is required, all are read, and a row may end early."""

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the feed's table."""
        return SCHEMAS[str(self.table)]

    @property
    def is_log(self) -> bool:
        """Whether the feed's table is an event log, which is stored by week."""
        return self.table in ("activity", "ad_events")

    @property
    def has_nested_lines(self) -> bool:
        """Whether one record holds a whole order, with its lines in a list."""
        return any("[*]" in spec for name in ("item_id", "value") for spec in self.columns.get(name, ()))


def default_feed(settings: IngestSettings, table: str) -> Feed:
    """Return the feed for files that are named for a table and use its column names, and so need no source."""
    reading = settings.model_dump(include=set(Reading.model_fields))
    return Feed.model_validate(reading | {"files": table, "table": table})


@cache
def presets() -> dict[str, Any]:
    """Return the contents of `presets.toml`, by the preset's name."""
    return tomllib.loads(files("conv_assets.ingest").joinpath("presets.toml").read_text(encoding="utf-8"))


def feeds_of(settings: IngestSettings, source: Source) -> list[Feed]:
    """Return a feed for each table that the source fills. Raises `InputError` if a preset lacks `conversions`."""
    given = source.model_dump(exclude_defaults=True) | source.model_dump(exclude_unset=True)
    if not source.preset:
        # A database writes its numbers with a point, whatever the files do.
        not_inherited = {"files", "decimal"} if source.database else {"files"}
        defaults = default_feed(settings, str(source.table)).model_dump(exclude=not_inherited)
        return [_layered(defaults, given)]
    preset = dict(presets()[source.preset.replace("rudderstack", "segment")])
    layers = preset.pop("feeds")
    inherited = settings.model_dump(include=_INHERITED_BY_PRESETS)
    wanted = source.tables or ([source.table] if source.table else preset["tables"])
    if set(wanted) & set(LOGS):
        wanted = [*wanted, "identities"]
    feeds = []
    for layer in layers:
        if layer["table"] not in wanted:
            continue
        if column := layer.get("conversions_in"):
            if not source.conversions:
                named = layer["columns"][column]
                raise InputError(
                    f"ingest.sources, {source.files or source.preset!r}: say which values of {named} "
                    'are conversions, as in conversions = ["..."].'
                )
            layer = layer | {"only": layer.get("only", {}) | {column: source.conversions}}
        feeds.append(_layered(inherited, preset, layer, given))
    return feeds


def _layered(*layers: dict[str, Any]) -> Feed:
    """Merge settings into a feed. Later layers win, and mappings are merged key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            merged[key] = (merged.get(key) or {}) | value if isinstance(value, dict) else value
    return Feed.model_validate(merged)
