"""The one way that independent pieces of work are run. Here: on threads of this process."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Engine(Protocol):
    """Runs a function over pieces. Functions, items and results must pickle, so that a cluster can serve."""

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """Like the built-in `map`, in order. An item may be a handle from `keep`."""

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """Like `map`, but results stay where they were computed. Returns handles for later calls."""


_worker = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """A thread pool. The heavy work is in DuckDB, Arrow and numba, which release the interpreter lock."""

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or cores()
        self._pool = ThreadPoolExecutor(self.workers, initializer=setattr, initargs=(_worker, "busy", True))

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (1,)

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        # A piece that maps again does that work itself: waiting on the same pool could deadlock.
        if self.workers == 1 or getattr(_worker, "busy", False):
            return map(function, *columns)
        return self._pool.map(function, *columns)

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        return list(self.map(function, *columns))


SERIAL = Threads(1)
