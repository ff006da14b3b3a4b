"""The one way that independent pieces of work are run. Here: on this machine."""

import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from conv_assets.project.engine.forks import can_fork, in_forks

T = TypeVar("T")

FEWEST_FORKED = 12
"""Fewer light pieces run on threads, since starting processes would cost more than it saves."""


class Engine(Protocol):
    """Runs a function over pieces. Functions, items and results must pickle, so that a cluster can serve."""

    @property
    def local(self) -> "Threads":
        """For work that must stay on this machine, lest it wait for a cluster."""

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """Like the built-in `map`, in order. An item may be a handle from `persist`."""

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        """Like `map`, for pieces that spend much of their time in Python itself, and log nothing.

        They are `heavy` if, whenever there are several, each takes about a second or more.
        """

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """Like `map`, but results stay where they were computed. Returns handles for later calls."""

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Like `map`, for independent calls that each use this engine. They run here, and need not pickle."""


_worker = threading.local()


def _as_worker(call: Callable[[], T]) -> T:
    _worker.busy = True
    return call()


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
    """A thread pool. The heavy work is in DuckDB, Arrow and numba, which release the interpreter lock.

    If it `forks`, the work of `map_in_processes` goes to as many processes: see `forks`.
    """

    def __init__(self, workers: int | None = None, forks: bool = False) -> None:
        self.workers, self.forks = workers or cores(), forks
        self._pool = ThreadPoolExecutor(self.workers, initializer=setattr, initargs=(_worker, "busy", True))

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (1,)

    @property
    def local(self) -> "Threads":
        return self

    @property
    def _is_alone(self) -> bool:
        """A piece that maps again does that work itself: waiting on the same pool could deadlock."""
        return self.workers == 1 or getattr(_worker, "busy", False)

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        return map(function, *columns) if self._is_alone else self._pool.map(function, *columns)

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        calls = [partial(function, *items) for items in zip(*columns, strict=False)]
        if self._is_alone or len(calls) < (2 if heavy else FEWEST_FORKED) or not (self.forks and can_fork()):
            yield from self.map(operator.call, calls) if calls[1:] else map(operator.call, calls)
            return
        if not heavy:
            yield calls.pop(0)()  # what it reads, imports and compiles then serves all workers
        yield from in_forks([partial(_as_worker, call) for call in calls], self.workers)

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        return list(self.map(function, *columns))

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        # A thread for each call spares the hand-overs of its many small pieces, unless threads would then stand idle.
        return self.map(function, items) if len(items) >= self.workers else map(function, items)


SERIAL = Threads(1)
