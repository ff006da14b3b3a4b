"""The one way that independent pieces of work are run. Here: on threads of this process."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")


class Engine(Protocol):
    """Runs a function over pieces. Functions, items and results must pickle, so that a cluster can serve."""

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """Like the built-in `map`, in order. An item may be a handle from `keep`."""

    def keep(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """Like `map`, but results stay where they were computed. Returns handles for later calls."""

    def together(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Like `map`, for independent calls that each use this engine. They run here, and need not pickle."""


_worker = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _native_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """From now on, or within a block. The engine's threads fill the cores, and BLAS rounds differently on several."""
    return _native_pools().limit(limits=1)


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

    def together(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        # A thread for each call spares the hand-overs of its many small pieces, unless threads would then stand idle.
        return self.map(function, items) if len(items) >= self.workers else map(function, items)


SERIAL = Threads(1)
