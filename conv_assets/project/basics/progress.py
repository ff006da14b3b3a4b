"""Progress of long steps, as log lines that the command line and the Dagster UI both show."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("conv_assets")
_LOG_INTERVAL_SECONDS = 5.0


def tracked(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """Yield the items, and log every few seconds how many of `total` are done, under the label `what`."""
    last_logged = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last_logged > _LOG_INTERVAL_SECONDS:
            log.info("%s: %d of %d", what, done, total)
            last_logged = time.monotonic()
        yield item
