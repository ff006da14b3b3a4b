"""Connects to a database through ADBC. The login comes from the environment, and no message repeats it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import Database

_FILES = ("sqlite", "duckdb")


@contextmanager
def connect(
    database: Database, *, autocommit: bool = True, create: bool = False, read_only: bool = False
) -> Iterator[Any]:
    """Yield an `adbc_driver_manager.dbapi.Connection`. A driver's error, in the block too, becomes `InputError`.

    A missing SQLite or DuckDB file is an error, unless `create` is given. `read_only` lets others open a DuckDB
    file meanwhile.
    """
    where = f"The {database.driver} database in ${database.login_env}"
    if not (login := os.environ.get(database.login_env)):
        raise InputError(f"Set the environment variable {database.login_env} to the {database.driver} login.")
    try:
        manager = import_module("adbc_driver_manager")
        driver = import_module(f"adbc_driver_{database.driver.replace('postgres', 'postgresql')}.dbapi")
    except ImportError:
        raise InputError(
            f"{where} needs a driver. Install conv-assets with its `{database.driver}` extra."
        ) from None
    if database.driver in _FILES and not create and not Path(login).is_file():
        raise InputError(f"{where} is not a file.")
    try:
        if database.driver == "duckdb":
            options = {"path": login, "access_mode": "READ_ONLY" if read_only else "READ_WRITE"}
            opened = manager.dbapi.connect(
                driver=import_module("adbc_driver_duckdb").driver_path(),
                entrypoint="duckdb_adbc_init",
                db_kwargs=options | {"autoinstall_known_extensions": "false"},
                autocommit=autocommit,
            )
        else:
            opened = driver.connect(_address(database, login), autocommit=autocommit)
        with opened as connection:
            yield connection
    # A result that breaks off while it streams is reported by Arrow.
    except (manager.Error, pa.ArrowException, OSError) as error:
        raise InputError(f"{where} failed: {_without(login, str(error))}") from None


def _address(database: Database, login: str) -> str | dict[str, str]:
    """Return what the driver connects to. BigQuery takes `project` or `project.dataset`, and default credentials."""
    if database.driver != "bigquery":
        return login
    keys = ("adbc.bigquery.sql.project_id", "adbc.bigquery.sql.dataset_id")
    return dict(zip(keys, login.split("."), strict=False))


def _without(login: str, message: str) -> str:
    """Mask every word of the login in a message, since drivers quote its parts and cut it in unforeseen places."""
    words = {word for text in (login, unquote(login)) for word in re.findall(r"[^\W_]+", text)}
    hidden = re.sub(r"[^\W_]+", lambda word: "***" if word[0] in words else word[0], message)
    return " ".join(re.sub(r"\S*\*\*\*\S*", "***", hidden).split())


def quoted(database: Database, name: str) -> str:
    """Quote an identifier, such as a column's name, for this database's SQL."""
    if database.driver == "bigquery":
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"
    return '"' + name.replace('"', '""') + '"'
