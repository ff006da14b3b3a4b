"""The general types with which a stage annotates its inputs.

`Table`, `Log` and `PerCampaign` read nothing until they are asked, so a stage whose result is cached pays nothing for
them. They pickle, and can be passed to the engine's workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

import duckdb
import pandas as pd

from conv_assets.project import tables
from conv_assets.project.scope import Scope
from conv_assets.project.store import Artifact
from conv_assets.project.tables.facts import LogFacts


@dataclass(frozen=True)
class Input:
    """A reference to an asset in the store."""

    scope: Scope
    name: str


class Table(Input):
    """An asset with one artifact, whose rows fit in memory."""

    @property
    def artifact(self) -> Artifact:
        """The stored artifact. Raises `InputError` if it has not been built."""
        return self.scope.store.get(self.name)

    def read(self, columns: list[str] | None = None) -> pd.DataFrame:
        """Return the rows, with all columns or the given ones."""
        return tables.read_small_table(self.scope, self.name, columns)


class Log(Input):
    """`activity` or `ad_events`: events that are stored in slices by week, and are never loaded whole."""

    @property
    def facts(self) -> LogFacts:
        """The log's counts, and its first and last day."""
        return LogFacts.of(self.scope.store.get(self.name))

    def slices(self, start: int | None = None, end: int | None = None) -> list[Artifact]:
        """Return the slices, oldest first: all, or those that reach into the days `start <= day < end`."""
        return tables.event_slices(self.scope, self.name, start, end)

    def scan(self, sql: duckdb.DuckDBPyConnection, start: int | None = None, end: int | None = None) -> None:
        """Make those `slices` a view of the connection, under the log's name."""
        tables.scan(sql, self.name, self.slices(start, end))


class PerCampaign(Input):
    """An asset with one artifact for each campaign, looked up by the campaign's key."""

    def __getitem__(self, key: str) -> Artifact:
        return self.scope.store.get(f"{self.name}/{key}")

    def find(self, key: str) -> Artifact | None:
        """Return the campaign's artifact, or None if it has not been built."""
        return self.scope.store.find(f"{self.name}/{key}")


@dataclass(frozen=True)
class Assets:
    """Marks a parameter that stands for several inputs: `Annotated[dict[str, PerCampaign], Assets(names)]`."""

    names: Sequence[str]


def asset_names(parameter: str, annotation: Any) -> Sequence[str]:
    """Return the assets that a stage's parameter stands for."""
    return get_args(annotation)[1].names if get_origin(annotation) is Annotated else [parameter]


def load(scope: Scope, name: str, annotation: Any) -> Any:
    """Return the asset `name` as the type that a stage's parameter is annotated with."""
    if get_origin(annotation) is Annotated:
        mapping, assets = get_args(annotation)
        return {asset: load(scope, asset, get_args(mapping)[1]) for asset in assets.names}
    if isinstance(annotation, UnionType):
        (required,) = set(get_args(annotation)) - {NoneType}
        return load(scope, name, required) if scope.store.find(name) else None
    if annotation is Artifact:
        return scope.store.get(name)
    if issubclass(annotation, Input):
        return annotation(scope, name)
    return annotation.open(scope)
