"""Opening a data folder: where its input, store and output lie, and which engine runs its work."""

import os
import re
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import permutations
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from conv_assets.project.basics.errors import InputError
from conv_assets.project.engine import Engine, Threads
from conv_assets.project.example import example_label
from conv_assets.project.scope import Scope
from conv_assets.project.settings import Settings, read_settings
from conv_assets.project.settings.operations import ComputeSettings, StorageSettings
from conv_assets.project.store import Folder, Store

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
    """Return the data folder's absolute path: the given one, else `$CONV_ASSETS_DATA`, else `./data`."""
    return Path(given or os.environ.get(DATA_VARIABLE) or "data").expanduser().resolve()


def _without_logins(error: Exception, storage: StorageSettings) -> str:
    """Return a storage client's message without the logins and secret options that it may repeat."""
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
    """Return the input, store and output folders. The last two are written over, so none may lie inside another."""
    folders = {name: _locate(data, name, storage) for name in ("input", "store", "output")}
    urls = {
        name: f"{Path(folder.path).resolve() if folder.is_local else folder.url()}/"
        for name, folder in folders.items()
    }
    for outer, inner in permutations(urls, 2):
        if urls[inner].startswith(urls[outer]):
            raise InputError(f"storage.{inner} lies inside storage.{outer}. Give each a folder of its own.")
    return list(folders.values())


def _engine(compute: ComputeSettings, source: Folder, store: Folder) -> Engine:
    local = Threads(compute.threads, forks=source.is_local and store.is_local)
    if compute.dask_scheduler is None:
        return local
    if find_spec("distributed") is None:
        raise InputError("compute.dask_scheduler needs Dask. Install conv-assets with its `cluster` extra.")
    from conv_assets.project.engine.cluster import Cluster

    return Cluster(compute.dask_scheduler, store.url(), local)


@dataclass(frozen=True)
class Project(Scope):
    """A data folder, opened: its settings, input, store, engine and output."""

    data: Path
    output: Folder

    @staticmethod
    def open(data: str | Path | None = None, settings: Settings | None = None) -> "Project":
        """Open a data folder, with its `settings.toml` unless other settings are given."""
        folder = data_folder(data)
        settings = settings or read_settings(folder / "settings.toml")
        source, store, output = _locations(folder, settings.storage)
        engine, example = _engine(settings.compute, source, store), partial(example_label, folder)
        return Project(settings, Store(store), engine, source, example, folder, output)

    def read(self, asset: str, campaign: str | None = None) -> pd.DataFrame:
        """Return an asset's table as it was last built. Nothing is built or locked, and all rows are loaded.

        Args:
            asset: The asset's name without a prefix, such as `"user_profiles"`.
            campaign: The campaign's id, for an asset that has a table for each.

        Returns:
            The rows. An asset that is switched off, such as `holdout` without a share, has no rows or columns.

        Raises:
            InputError: The asset or the campaign is unknown, the campaign is missing or needless, or the asset has
                not been built.
        """
        # The graph lies above this package, so it is looked up by name.
        return resolve_name("conv_assets.stages.reading:read_asset")(self, asset, campaign)
