"""Empty DuckDB databases, without starting DuckDB anew for each.

A start takes 20 ms, which is more than most queries on small input. So an instance that has done brief work without
an error serves again. One that has worked longer is closed, since only that gives its memory back.
"""

import atexit
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import duckdb
from fsspec import AbstractFileSystem

_BRIEF_SECONDS = 0.2
_Instance = tuple[duckdb.DuckDBPyConnection, ExitStack]
"""With what closes it."""
_idle: dict[tuple[int, object], list[_Instance]] = defaultdict(list)
"""By process, since a forked one lacks the instances' threads, and by configuration."""


@contextmanager
def empty_database(
    memory_mb: int, remote: frozenset[AbstractFileSystem]
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that has its instance, and so the memory limit, to itself."""
    idle = _idle[os.getpid(), (memory_mb, remote)]
    try:
        instance, closing = idle.pop()
    except IndexError:
        instance, closing = _start(memory_mb, remote)
    with closing, instance.cursor() as connection:
        start = time.monotonic()
        connection.execute(
            "ATTACH ':memory:' AS work; USE work; SET TimeZone = 'UTC'; SET enable_progress_bar = false"
        )
        yield connection
        if time.monotonic() - start < _BRIEF_SECONDS:
            connection.close()
            instance.execute("DETACH work")
            idle.append((instance, closing.pop_all()))


def _start(memory_mb: int, remote: frozenset[AbstractFileSystem]) -> _Instance:
    with ExitStack() as closing:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "enable_external_file_cache": False,
            "memory_limit": f"{memory_mb}MB",
            "preserve_insertion_order": False,
            "temp_directory": closing.enter_context(tempfile.TemporaryDirectory(prefix="conv-assets-")),
        }
        instance = closing.enter_context(duckdb.connect(config=config))
        for fs in remote:
            instance.register_filesystem(fs)
        return instance, closing.pop_all()


@atexit.register
def _close_idle() -> None:
    for (process, _), instances in _idle.items():
        while process == os.getpid() and instances:
            instances.pop()[1].close()
