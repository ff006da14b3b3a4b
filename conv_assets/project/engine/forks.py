"""Forked worker processes, for work that would wait for the interpreter lock on threads.

A fork already holds the function, its items, the compiled kernels and whatever has been read, so nothing is imported
or sent, and memory is shared until it is changed. Only results and errors come back. Dagster, the terminal and the
clients of object stores rely on threads that a fork lacks, so a worker must not use them.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.memory import release_memory

T = TypeVar("T")

_calls: Sequence[Callable[[], Any]] = ()
"""In a worker process, all the calls that it may be asked to run."""


def can_fork() -> bool:
    """Return whether forking is safe. Windows cannot, macOS's libraries break, and a daemon may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _exit_with_parent() -> None:
    """End this worker when its parent dies. Otherwise the workers of a killed run would keep the store's lock."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _initialise_worker(calls: Sequence[Callable[[], Any]]) -> None:
    global _calls
    _calls = calls
    sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115  (another thread may have held their locks)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _call(number: int) -> tuple[Any, list[Warning | str]]:
    with warnings.catch_warnings(record=True) as caught:
        return _calls[number](), [warning.message for warning in caught]


def run_in_forks(calls: Sequence[Callable[[], T]], workers: int) -> Iterator[T]:
    """Yield the results of the calls, in order, from up to `workers` processes. Their warnings are issued here."""
    release_memory()
    pool = ProcessPoolExecutor(
        min(workers, len(calls)), multiprocessing.get_context("fork"), _initialise_worker, (calls,)
    )
    try:
        with warnings.catch_warnings():  # Python warns of any fork beside threads: see the module's docstring
            warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
            results = pool.map(_call, range(len(calls)))
        for result, caught in results:
            for warning in caught:
                warnings.warn(warning, stacklevel=2)
            yield result
    except BrokenProcessPool:
        raise InputError(
            "A worker process was killed, most likely for lack of memory. Lower compute.threads, and run again."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
