"""The engine that runs tasks on a Dask cluster.

No data is scattered. Everything on a worker is the result of a task, so Dask can recompute it when that worker dies.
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
class _Persisted:
    """A value on a worker. Dask is told its size, so that it sends the work to the data."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _load(pickled: bytes) -> _Persisted:
    return _Persisted(pickle.loads(pickled), len(pickled))


_limit_blas_once = cache(one_blas_thread)


def _call(*arguments: bytes | _Persisted) -> Any:
    _limit_blas_once()
    function, *items = (
        argument.value if isinstance(argument, _Persisted) else pickle.loads(argument)
        for argument in arguments
    )
    return function(*items)


def _call_and_pickle(*arguments: bytes | _Persisted) -> bytes:
    return cloudpickle.dumps(_call(*arguments))


def _call_and_persist(*arguments: bytes | _Persisted) -> _Persisted:
    value = _call(*arguments)
    arrays: list[pickle.PickleBuffer] = []
    rest = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    return _Persisted(value, len(rest) + sum(memoryview(array).nbytes for array in arrays))


def _worker_state(store_id: str, dask_worker: Worker) -> tuple[str, bool]:
    """Return the worker's release of conv-assets, and whether it is running a task for this store."""
    return __version__, any(store_id in str(task.key) for task in dask_worker.state.executing)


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
    """An `Engine` on Dask, which connects at its first use. On a worker, nested calls to it run serially."""

    def __init__(self, address: str, store_url: str, local: Threads) -> None:
        self._address = address
        self._store_id = fingerprint(store_url)
        self.local = local

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Threads, (1,)

    @cached_property
    def _client(self) -> Client:
        """The client, once a worker is ready. Dask cannot stop a running task, so this waits for a killed run's."""
        client = _connect(self._address)
        started = time.monotonic()
        last_logged = None
        while True:
            workers = client.run(_worker_state, self._store_id, on_error="ignore").values()
            if other_releases := {release for release, _ in workers} - {__version__}:
                raise InputError(
                    f"A Dask worker has conv-assets {other_releases.pop()}. Install {__version__} on all."
                )
            if workers and not any(busy for _, busy in workers):
                return client
            if not workers and time.monotonic() - started > _WORKER_WAIT_SECONDS:
                raise InputError(f"The Dask scheduler at {self._address} has no worker with conv-assets.")
            awaited = "an earlier run's Dask tasks to end" if workers else "a Dask worker"
            if awaited != last_logged:
                log.info("Waiting for %s", awaited)
                last_logged = awaited
            time.sleep(1)

    def _key(self, name: str) -> str:
        return f"{name.strip('_')}-{self._store_id}{uuid.uuid4().hex[:16]}"

    def _submit(
        self, task: Callable[..., Any], function: Any, columns: Iterable[Iterable[Any]]
    ) -> list[Future]:
        """Submit a task per row. Items are pickled, so Dask cannot search them, and a large shared one is sent once."""
        rows = [(function, *items) for items in zip(*columns, strict=False)]
        uses = Counter(id(argument) for row in rows for argument in row)
        packed: dict[int, bytes | Future] = {}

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
                batch = [futures.popleft() for _ in range(min(len(futures), _GATHERED_AT_ONCE))]
                yield from map(pickle.loads, self._client.gather(batch))
        except (CancelledError, KilledWorker) as error:
            raise InputError(f"The Dask cluster at {self._address} lost the work. {error}") from None
        finally:
            futures.clear()

    def map(self, function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
        """See `Engine.map`."""
        return self._results(deque(self._submit(_call_and_pickle, function, columns)))

    def map_in_processes(
        self, function: Callable[..., T], *columns: Iterable[Any], heavy: bool = False
    ) -> Iterator[T]:
        """See `Engine.map_in_processes`. Dask's workers are processes already."""
        return self.map(function, *columns)

    def persist(self, function: Callable[..., Any], *columns: Iterable[Any]) -> Sequence[Any]:
        """See `Engine.persist`. The handles are futures."""
        return self._submit(_call_and_persist, function, columns)

    def map_nested(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """See `Engine.map_nested`. The calls run one after another, and each uses the whole cluster."""
        return map(function, items)
