"""Keeps the SQLite files of Dagster's event log open during a run, which logs some twenty events for each campaign.

Dagster opens and closes a database for every statement. SQLite then parses the schema, creates its write-ahead log,
copies that back and waits for the disk, each time. SQLAlchemy's `do_connect` event lets us reuse the connections.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import dagster as dg
from sqlalchemy import Engine, event

_TOUCH_SECONDS = 1.0


class _KeptConnection(sqlite3.Connection):
    """A connection that stays open when SQLAlchemy is done with it, and can then be handed out again."""

    is_in_use = False

    def close(self) -> None:
        """Leave it as a closed connection would leave the database, and mark it as free."""
        self.rollback()
        self.is_in_use = False


def _open(file: str, options: dict[str, Any]) -> _KeptConnection:
    connection = sqlite3.connect(file, factory=_KeptConnection, **options)
    # With a write-ahead log, a power cut can then lose the last events, but cannot damage the database.
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


@contextmanager
def _reusing_connections(files: set[str]) -> Iterator[None]:
    """Pool this thread's connections to these files. Dagster may open a second one in the midst of a transaction."""
    pools: dict[str, list[_KeptConnection]] = {file: [] for file in files}
    thread = threading.get_ident()

    def connect(_dialect: object, _record: object, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        file = str(arguments[0]) if arguments else ""
        if threading.get_ident() != thread or file not in pools:
            return None  # SQLAlchemy then connects as usual.
        connection = next((kept for kept in pools[file] if not kept.is_in_use), None)
        if connection is None:
            connection = _open(file, options)
            pools[file].append(connection)
        connection.is_in_use = True
        return connection

    event.listen(Engine, "do_connect", connect)
    try:
        yield
    finally:
        event.remove(Engine, "do_connect", connect)
        for connection in chain.from_iterable(pools.values()):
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
            stack.enter_context(_reusing_connections({str(run_file), str(folder / "index.db")}))
            stack.enter_context(_touching(run_file))
        yield
