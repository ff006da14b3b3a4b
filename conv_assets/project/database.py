"""A pool of DuckDB instances, which hands out empty databases.

Starting DuckDB takes 20 ms, which is more than most queries on small input. So an instance is reused if its work was
brief and raised no error. One that has worked longer is closed, since only that releases its memory.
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
"""An instance, with the stack that closes it and deletes its temporary files."""
_idle: dict[tuple[int, object], list[_Instance]] = defaultdict(list)
"""The idle instances by process id and configuration. A forked process lacks the threads of its parent's instances."""


@contextmanager
def empty_database(
    memory_mb: int, remote: frozenset[AbstractFileSystem]
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to an empty database in UTC, on an instance that nobody else uses meanwhile.

    Args:
        memory_mb: The memory limit, beyond which queries spill to disk.
        remote: The file systems, other than the local one, that queries may read and write.
    """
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
