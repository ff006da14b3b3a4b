"""A data folder, opened: its settings, input, store and engine. Every stage takes one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from conv_assets.engine import Engine, Threads
from conv_assets.settings import Settings, read_settings
from conv_assets.store import Folder, Store

DATA_VARIABLE = "CONV_ASSETS_DATA"


def data_folder(given: str | Path | None = None) -> Path:
    return Path(given or os.environ.get(DATA_VARIABLE) or "data").expanduser().resolve()


@dataclass(frozen=True)
class Project:
    """Pickles, so it can be handed to the pieces that an engine runs."""

    data: Path
    settings: Settings
    input: Folder
    store: Store
    output: Folder
    engine: Engine

    @staticmethod
    def open(data: str | Path | None = None, settings: Settings | None = None) -> "Project":
        """Open a data folder, with its `settings.toml` unless other settings are given."""
        folder = data_folder(data)
        settings = settings or read_settings(folder / "settings.toml")
        return Project(
            data=folder,
            settings=settings,
            input=Folder.at(str(folder / "input")),
            store=Store(Folder.at(str(folder / "store"))),
            output=Folder.at(str(folder / "output")),
            engine=Threads(settings.compute.threads),
        )

    @contextmanager
    def sql(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A DuckDB connection in UTC that spills to disk, downloads nothing and reads `Folder.url`s."""
        with tempfile.TemporaryDirectory(prefix="conv-assets-") as spill:
            config: dict[str, str | bool | int | float | list[str]] = {
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "memory_limit": f"{self.settings.compute.query_memory_mb}MB",
                "preserve_insertion_order": False,
                "temp_directory": spill,
            }
            with duckdb.connect(config=config) as connection:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                for fs in {folder.fs for folder in (self.input, self.store.root) if not folder.is_local}:
                    connection.register_filesystem(fs)
                yield connection
