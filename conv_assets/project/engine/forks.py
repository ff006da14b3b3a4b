"""Worker processes that begin as copies of this one, for work that would wait for the interpreter lock on threads.

A copy already holds the function, its items, the compiled kernels and whatever has been read, so nothing is imported
or sent, and memory is shared until it is changed. Only results and errors come back. Dagster, the terminal and the
clients of object stores belong to threads that a copy lacks, so it must not use them.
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
from conv_assets.project.basics.memory import give_back_memory

T = TypeVar("T")

_calls: Sequence[Callable[[], Any]] = ()
"""In a worker: all that it may be asked to do."""


def can_fork() -> bool:
    """Windows cannot, macOS's own libraries do not survive it, and a daemon may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _end_with_parent() -> None:
    """Or the workers of a killed run would hold the store's lock for ever."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _begin(calls: Sequence[Callable[[], Any]]) -> None:
    global _calls
    _calls = calls
    sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115  (another thread may have held their locks)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C does
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _call(number: int) -> tuple[Any, list[Warning | str]]:
    with warnings.catch_warnings(record=True) as caught:
        return _calls[number](), [each.message for each in caught]


def in_forks(calls: Sequence[Callable[[], T]], workers: int) -> Iterator[T]:
    """The results of the calls, in order. Their warnings are given here."""
    give_back_memory()
    pool = ProcessPoolExecutor(
        min(workers, len(calls)), multiprocessing.get_context("fork"), _begin, (calls,)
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
