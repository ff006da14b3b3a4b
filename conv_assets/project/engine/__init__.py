"""The `Engine` interface for parallel work, and `Threads`, which implements it on this machine."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from conv_assets.project.engine.forks import can_fork, run_in_forks

T = TypeVar("T")

FEWEST_FORKED = 12
"""Fewer light tasks than this run on threads, since starting processes would cost more than it saves."""


class Engine(Protocol):
    """Runs independent tasks in parallel. Functions, items and results must pickle, so that a cluster can be used."""

    @property
    def local(self) -> "Threads":
        """The engine for work that must stay on this machine, so that it never waits for a cluster."""

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """Apply the function like the built-in `map`, keeping the order. An item may be a handle from `persist`."""

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        """Work like `map`, for tasks that hold the interpreter lock for much of their time. They must not log.

        Set `heavy` if, whenever there are several tasks, each takes about a second or more.
        """

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """Work like `map`, but leave the results where they were computed, and return handles for later calls."""

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Work like `map`, for calls that use this engine themselves. They run locally, and need not pickle."""


_worker = threading.local()


def _as_worker(call: Callable[[], T]) -> T:
    _worker.busy = True
    return call()


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _native_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread: from now on or, if the result is used in a `with`, until that block ends.

    The engine's own threads fill the cores, and BLAS rounds differently on several.
    """
    return _native_pools().limit(limits=1)


class Threads:
    """An `Engine` on a thread pool. The heavy work is in DuckDB, Arrow and numba, which release the interpreter lock.

    Args:
        workers: The number of threads. The default is one for each core.
        forks: Whether `map_in_processes` may use as many forked processes. See the module `forks`.
    """

    def __init__(self, workers: int | None = None, forks: bool = False) -> None:
        self.workers = workers or cores()
        self.forks = forks
        self._pool = ThreadPoolExecutor(self.workers, initializer=setattr, initargs=(_worker, "busy", True))

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (1,)

    @property
    def local(self) -> "Threads":
        """This engine itself."""
        return self

    @property
    def _is_serial(self) -> bool:
        """Whether to run tasks in the calling thread. A worker does, since waiting on its own pool could deadlock."""
        return self.workers == 1 or getattr(_worker, "busy", False)

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """See `Engine.map`."""
        return map(function, *columns) if self._is_serial else self._pool.map(function, *columns)

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        """See `Engine.map_in_processes`."""
        calls = [partial(function, *items) for items in zip(*columns, strict=False)]
        if len(calls) < 2:  # run here, so that the call can use the pool itself
            yield from map(operator.call, calls)
            return
        is_worth_forking = heavy or len(calls) >= FEWEST_FORKED
        if self._is_serial or not (is_worth_forking and self.forks and can_fork()):
            yield from self.map(operator.call, calls)
            return
        if not heavy:
            yield calls.pop(0)()  # what it reads, imports and compiles then serves all workers
        yield from run_in_forks([partial(_as_worker, call) for call in calls], self.workers)

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """See `Engine.persist`. The handles are the results themselves."""
        return list(self.map(function, *columns))

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """See `Engine.map_nested`."""
        # One thread for each call avoids scheduling its many small tasks, but too few calls would leave threads idle.
        return self.map(function, items) if len(items) >= self.workers else map(function, items)


SERIAL = Threads(1)
"""An engine that runs everything in the calling thread."""
