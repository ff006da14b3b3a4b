"""Connects to a database. The login comes from the environment, and no message repeats it.

BigQuery and Snowflake are reached through their makers' clients, and the other databases through ADBC.
"""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import unquote

import pyarrow as pa

from conv_assets.ingest.databases.base import Connection, DatabaseError
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import Database

__all__ = ["Connection", "connect"]


def _connection_class(database: Database) -> type[Connection]:
    """Import the class for the database's driver. Each needs an extra of its own."""
    if database.driver == "bigquery":
        from conv_assets.ingest.databases.bigquery import BigQueryConnection

        return BigQueryConnection
    if database.driver == "snowflake":
        from conv_assets.ingest.databases.snowflake import SnowflakeConnection

        return SnowflakeConnection
    from conv_assets.ingest.databases.adbc import AdbcConnection

    return AdbcConnection


@contextmanager
def connect(database: Database, *, writes: bool = False) -> Iterator[Connection]:
    """Yield a connection. A client's error, in the block too, becomes `InputError`.

    With `writes`, a missing SQLite or DuckDB file is created. Without it, others may open a DuckDB file meanwhile.
    """
    where = f"The {database.driver} database in ${database.login_env}"
    if not (login := os.environ.get(database.login_env)):
        raise InputError(f"Set the environment variable {database.login_env} to the {database.driver} login.")
    try:
        connection_class = _connection_class(database)
        try:
            with closing(connection_class(database, login, writes)) as connection:
                yield connection
        except DatabaseError as error:
            raise InputError(f"{where} {error}") from None
        # Arrow reports a result that breaks off while it streams.
        except (*connection_class.ERRORS, pa.ArrowException, OSError) as error:
            raise InputError(f"{where} failed: {_without(login, str(error))}") from None
    except ImportError:
        raise InputError(
            f"{where} needs a driver. Install conv-assets with its `{database.driver}` extra."
        ) from None


def _without(login: str, message: str) -> str:
    """Mask every word of the login in a message, since drivers quote its parts and cut it in unforeseen places.

    The names of the login's options, such as `warehouse`, stay readable.
    """
    account, _, address = login.rpartition("@")
    login = f"{account} {re.sub(r'[?&][A-Za-z_]+=', ' ', address)}"
    words = {word for text in (login, unquote(login)) for word in re.findall(r"[^\W_]+", text)}
    hidden = re.sub(r"[^\W_]+", lambda word: "***" if word[0] in words else word[0], message)
    return " ".join(re.sub(r"\S*\*\*\*\S*", "***", hidden).split())
