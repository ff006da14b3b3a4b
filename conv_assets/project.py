"""A data folder, opened: its settings, input, store and engine. Every stage takes one."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path

import duckdb

from conv_assets.engine import Engine, Threads
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.settings import Settings, read_settings
from conv_assets.settings.operations import ComputeSettings, StorageSettings
from conv_assets.store import Store

DATA_VARIABLE = "CONV_ASSETS_DATA"
URL_LOGIN = re.compile(r"(?<=://)[^\s\"]*@")
_EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}


def data_folder(given: str | Path | None = None) -> Path:
    return Path(given or os.environ.get(DATA_VARIABLE) or "data").expanduser().resolve()


def _without_logins(error: Exception, storage: StorageSettings) -> str:
    """A client's message may repeat the address or the options that it was given."""
    message = URL_LOGIN.sub("", str(error))
    for key, value in storage.options.items():
        if value and re.search("key|secret|token|password|credential|connection_string", key):
            message = message.replace(str(value), f"<{key}>")
    return message


def _locate(data: Path, name: str, storage: StorageSettings) -> Folder:
    location = getattr(storage, name)
    if "://" not in location:
        return Folder.at(os.path.normpath(data / Path(location).expanduser()))
    try:
        # Other processes write there too, so a remembered listing would be wrong.
        folder = Folder.at(location, **storage.options | {"use_listings_cache": False})
        folder.children()
    except ImportError as error:
        extra = _EXTRAS.get(location.partition("://")[0])
        advice = f" Install conv-assets with its `{extra}` extra." if extra else ""
        raise InputError(f"storage.{name}: {error}.{advice}") from None
    except Exception as error:  # each storage client has errors of its own
        raise InputError(f"storage.{name} cannot be read: {_without_logins(error, storage)}") from None
    return folder


def _locations(data: Path, storage: StorageSettings) -> list[Folder]:
    """Output and store are written over, so they must hold nothing else of the project's."""
    folders = {name: _locate(data, name, storage) for name in ("input", "store", "output")}
    urls = {
        name: f"{Path(each.path).resolve() if each.is_local else each.url()}/"
        for name, each in folders.items()
    }
    for outer, inner in permutations(urls, 2):
        if urls[inner].startswith(urls[outer]):
            raise InputError(f"storage.{inner} lies inside storage.{outer}. Give each a folder of its own.")
    return list(folders.values())


def _engine(compute: ComputeSettings, store: Folder) -> Engine:
    if compute.dask_scheduler is None:
        return Threads(compute.threads)
    if find_spec("distributed") is None:
        raise InputError("compute.dask_scheduler needs Dask. Install conv-assets with its `cluster` extra.")
    from conv_assets.cluster import Cluster

    return Cluster(compute.dask_scheduler, store.url())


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
        source, store, output = _locations(folder, settings.storage)
        return Project(folder, settings, source, Store(store), output, _engine(settings.compute, store))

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
