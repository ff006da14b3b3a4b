"""Progress of long steps, as log lines that the command line and the Dagster UI both show.

A caller can also listen for the results of a step, to work on the first ones while the others are being built.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("conv_assets")
_LOG_INTERVAL_SECONDS = 5.0
_listener: ContextVar[Callable[[object], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[object], None]) -> Iterator[None]:
    """Within the block, call `listener` with each item that this thread gets from `tracked`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tracked(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """Yield the items, and log every few seconds how many of `total` are done, under the label `what`."""
    last_logged = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last_logged > _LOG_INTERVAL_SECONDS:
            log.info("%s: %d of %d", what, done, total)
            last_logged = time.monotonic()
        if listener := _listener.get():
            listener(item)
        yield item
