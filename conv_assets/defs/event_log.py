"""Makes Dagster's SQLite event log quicker during a run, which logs some twenty events for each campaign.

Dagster creates a new SQLAlchemy engine for every statement. So each statement is compiled again, and SQLite parses the
schema, creates its write-ahead log, copies that back and waits for the disk. A dialect of our own, which SQLAlchemy
uses for the log's files alone, lets those engines share their connections and their compiled statements.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dagster as dg
from sqlalchemy import URL, Engine
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

_TOUCH_SECONDS = 1.0


class _KeptConnection(sqlite3.Connection):
    """A connection that stays open when SQLAlchemy is done with it, and can then be handed out again."""

    is_in_use = False

    def close(self) -> None:
        """Leave it as a closed connection would leave the database, and mark it as free."""
        self.rollback()
        self.is_in_use = False


@dataclass(frozen=True)
class _Database:
    """What the engines of one file share. Dagster may open a second connection in the midst of a transaction."""

    file: str
    connections: list[_KeptConnection] = field(default_factory=list)
    compiled_statements: dict[Any, Any] = field(default_factory=dict)

    def connect(self, **options: Any) -> _KeptConnection:
        connection = next((kept for kept in self.connections if not kept.is_in_use), None)
        if connection is None:
            connection = sqlite3.connect(self.file, factory=_KeptConnection, **options)
            # With a write-ahead log, a power cut can then lose the last events, but cannot damage the database.
            connection.execute("PRAGMA synchronous = NORMAL")
            self.connections.append(connection)
        connection.is_in_use = True
        return connection


class _Kept(threading.local):
    """The databases that the current thread keeps open, by file."""

    def __init__(self) -> None:
        self.databases: dict[str | None, _Database] = {}


_kept = _Kept()


class EventLogDialect(SQLiteDialect_pysqlite):
    """SQLite's dialect for a database that is kept open. All instances are equal, so they compile a statement once."""

    supports_statement_cache = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EventLogDialect)

    def __hash__(self) -> int:
        return hash(EventLogDialect)

    @classmethod
    def get_dialect_cls(cls, url: URL) -> type[SQLiteDialect_pysqlite]:
        """Leave every other database to the standard dialect."""
        return cls if url.database in _kept.databases else SQLiteDialect_pysqlite

    @classmethod
    def engine_created(cls, engine: Engine) -> None:
        """Give a new engine of a kept database the statements that earlier ones have compiled."""
        if database := _kept.databases.get(engine.url.database):
            engine.update_execution_options(compiled_cache=database.compiled_statements)

    def connect(self, *arguments: Any, **options: Any) -> Any:
        """Return a free connection to the database. An engine that has outlived its keeping gets a new one."""
        database = _kept.databases.get(arguments[0])
        return database.connect(**options) if database else super().connect(*arguments, **options)


@contextmanager
def _keeping(file: Path) -> Iterator[None]:
    """Keep the database open for this thread, unless it is so already."""
    database = _Database(str(file))
    if _kept.databases.setdefault(database.file, database) is not database:
        yield
        return
    try:
        yield
    finally:
        del _kept.databases[database.file]
        for connection in database.connections:
            sqlite3.Connection.close(connection)


@contextmanager
def _touching(file: Path) -> Iterator[None]:
    """Renew the file's time of change every second."""
    has_ended = threading.Event()

    def touch() -> None:
        while not has_ended.wait(_TOUCH_SECONDS):
            with suppress(OSError):  # The run has been deleted.
                os.utime(file)

    threading.Thread(target=touch, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


@contextmanager
def kept_open(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Keep the event log's index and this run's database open. Any other kind of storage is left alone.

    The UI follows a run by the changes to its database, and does not see those to the write-ahead log. So the file is
    touched meanwhile.
    """
    folder = Path(instance.root_directory, "history/runs").absolute()
    run_file = folder / f"{run_id}.db"
    with ExitStack() as stack:
        if run_file.exists():
            registry.register("sqlite", __name__, EventLogDialect.__name__)
            stack.enter_context(_keeping(run_file))
            stack.enter_context(_keeping(folder / "index.db"))
            stack.enter_context(_touching(run_file))
        yield
