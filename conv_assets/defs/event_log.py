"""Quicker writes to Dagster's SQLite event log, which gets several events for each campaign and asset.

Dagster makes a new SQLAlchemy engine for every query, so that each statement is compiled again and each database
opened again, and it waits for the disk after each. That is most of what a partition costs.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log.sqlite.sqlite_event_log import (
    INDEX_SHARD_NAME,
    SQLITE_BUSY_TIMEOUT_SECONDS,
    SqliteEventLogStorage,
)


def _sync_less(connection: sqlite3.Connection, _: object) -> None:
    """With a write-ahead log, a power cut can then lose the last events, but cannot damage the database."""
    connection.execute("PRAGMA synchronous = NORMAL")


@contextmanager
def reusing_engines(instance: dg.DagsterInstance) -> Iterator[None]:
    """Within the block, each of the log's databases has one engine. Other kinds of storage are left alone."""
    storage: Any = instance.event_log_storage
    if type(storage) is not SqliteEventLogStorage or "_connect" in vars(storage):
        yield
        return
    afresh, engines = storage._connect, dict[str, sqlalchemy.Engine]()

    @contextmanager
    def connect(shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in engines:
            with afresh(shard):  # creates its tables
                pass
            address, waiting = storage.conn_string_for_shard(shard), {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
            engines[shard] = sqlalchemy.create_engine(address, connect_args=waiting)
            sqlalchemy.event.listen(engines[shard], "connect", _sync_less)
        with storage._db_lock, engines[shard].begin() as connection:
            yield connection
        if (
            shard != INDEX_SHARD_NAME
        ):  # the UI follows a run by changes to this file, and not to its write-ahead log
            os.utime(storage.path_for_shard(shard))

    vars(storage).update(_connect=connect, has_table=cache(storage.has_table))
    try:
        yield
    finally:
        del vars(storage)["_connect"], vars(storage)["has_table"]
        for engine in engines.values():
            engine.dispose()
