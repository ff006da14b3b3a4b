"""What the code below the stages reads and builds with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from conv_assets.project.basics.errors import Undeclared
from conv_assets.project.database import empty_database
from conv_assets.project.engine import Engine
from conv_assets.project.settings import Settings
from conv_assets.project.store import Folder, Store


@dataclass(frozen=True)
class Scope:
    """Settings, a store and an engine. It pickles, so it can be handed to the pieces that the engine runs.

    A `Project` is a scope that holds everything. Inside a stage, a scope holds only what that stage declares.
    """

    settings: Settings
    store: Store
    engine: Engine
    files: Folder | None
    """The input folder, if it may be read."""
    example: Callable[[], str | None]
    """Gives the description and credit of the example that the input holds, or None for the user's own data."""

    @property
    def input(self) -> Folder:
        """The input folder. Raises `Undeclared` in a stage that may not read it."""
        if self.files is None:
            raise Undeclared("This stage reads the input folder, but is not declared with `reads_files`.")
        return self.files

    @contextmanager
    def sql(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield an empty DuckDB database in UTC that spills to disk, downloads nothing and reads `Folder.url`s."""
        remote = [folder.fs for folder in (self.files, self.store.root) if folder and not folder.is_local]
        with empty_database(self.settings.compute.query_memory_mb, frozenset(remote)) as connection:
            yield connection
