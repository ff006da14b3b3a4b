"""The engine that runs pieces of work on a Dask cluster.

Nothing is scattered: everything on a worker is the result of a task, so Dask can make it again when that
worker dies.
"""

import atexit
import pickle
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import cloudpickle
from distributed import Client, Future, KilledWorker, Worker

from conv_assets import __version__
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.basics.progress import log
from conv_assets.project.engine import Threads, one_blas_thread

T = TypeVar("T")

_INLINE_BYTES = 50_000
_GATHERED_AT_ONCE = 32
_WORKER_WAIT_SECONDS = 600


@dataclass(frozen=True)
class _Kept:
    """A value on a worker. Dask is told its size, so that it sends the work to the data."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _load(pickled: bytes) -> _Kept:
    return _Kept(pickle.loads(pickled), len(pickled))


_limit_blas_once = cache(one_blas_thread)


def _call(*arguments: bytes | _Kept) -> Any:
    _limit_blas_once()
    function, *items = (
        argument.value if isinstance(argument, _Kept) else pickle.loads(argument) for argument in arguments
    )
    return function(*items)


def _send(*arguments: bytes | _Kept) -> bytes:
    return cloudpickle.dumps(_call(*arguments))


def _keep(*arguments: bytes | _Kept) -> _Kept:
    value, arrays = _call(*arguments), list[pickle.PickleBuffer]()
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    return _Kept(value, len(rest) + sum(memoryview(array).nbytes for array in arrays))


def _worker_state(scope: str, dask_worker: Worker) -> tuple[str, bool]:
    """The worker's release, and whether it is at work on this store."""
    return __version__, any(scope in str(task.key) for task in dask_worker.state.executing)


@cache
def _connect(address: str) -> Client:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"compute.dask_scheduler: no Dask scheduler answers at {address}. {error}") from None
    atexit.register(client.close)
    warnings.filterwarnings("ignore", "Sending large graph")  # the price of scattering nothing
    return client


class Cluster:
    """Connects at its first use. On a worker, a piece that maps again does that work itself."""

    def __init__(self, address: str, store_url: str, local: Threads) -> None:
        self._address, self._scope, self.local = address, fingerprint(store_url), local

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (1,)

    @cached_property
    def _client(self) -> Client:
        """Dask cannot stop a running task, so those of a killed run must end before this one writes."""
        client, started, said = _connect(self._address), time.monotonic(), ""
        while True:
            workers = client.run(_worker_state, self._scope, on_error="ignore").values()
            if others := {release for release, _ in workers} - {__version__}:
                raise InputError(
                    f"A Dask worker has conv-assets {others.pop()}. Install {__version__} on all."
                )
            if workers and not any(busy for _, busy in workers):
                return client
            if not workers and time.monotonic() - started > _WORKER_WAIT_SECONDS:
                raise InputError(f"The Dask scheduler at {self._address} has no worker with conv-assets.")
            if said != (awaited := "an earlier run's Dask tasks to end" if workers else "a Dask worker"):
                log.info("Waiting for %s", said := awaited)
            time.sleep(1)

    def _key(self, name: str) -> str:
        return f"{name.strip('_')}-{self._scope}{uuid.uuid4().hex[:16]}"

    def _submit(
        self, task: Callable[..., Any], function: Any, columns: Iterable[Iterable[Any]]
    ) -> list[Future]:
        """Items travel pickled, lest Dask look inside them. A large one that all share is sent once."""
        rows = [(function, *items) for items in zip(*columns, strict=False)]
        uses, packed = Counter(id(argument) for row in rows for argument in row), dict[int, bytes | Future]()

        def pack(argument: Any) -> bytes | Future:
            if isinstance(argument, Future):
                return argument
            if id(argument) not in packed:
                packed[id(argument)] = pickled = cloudpickle.dumps(argument)
                if uses[id(argument)] > 1 and len(pickled) > _INLINE_BYTES:
                    packed[id(argument)] = self._client.submit(_load, pickled, key=self._key("shared"))
            return packed[id(argument)]

        name = getattr(getattr(function, "func", function), "__name__", "piece")
        arguments = ([pack(argument) for argument in column] for column in zip(*rows, strict=True))
        return self._client.map(task, *arguments, key=[self._key(name) for _ in rows]) if rows else []

    def _results(self, futures: deque[Future]) -> Iterator[Any]:
        try:
            while futures:
                some = [futures.popleft() for _ in range(min(len(futures), _GATHERED_AT_ONCE))]
                yield from map(pickle.loads, self._client.gather(some))
        except (CancelledError, KilledWorker) as error:
            raise InputError(f"The Dask cluster at {self._address} lost the work. {error}") from None
        finally:
            futures.clear()

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        return self._results(deque(self._submit(_send, function, columns)))

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        return self.map(function, *columns)

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        return self._submit(_keep, function, columns)

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        return map(function, items)
