"""Politeness: how many requests a host gets at once, how far apart, and when it is left alone."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from conv_assets.crawl.page import Unusable
from conv_assets.project.settings.crawl import CrawlSettings

_LONGEST_PAUSE_SECONDS = 60
_STRIKES = 8


def retry_after(header: str) -> float:
    """Seconds, from a number or a date; 0 if it is neither."""
    try:
        return Retry().parse_retry_after(header)
    except (InvalidHeader, ValueError, OverflowError):
        return 0


class Host:
    """Shared by all threads. A host that keeps failing or asks for too much waiting is `postponed`."""

    def __init__(self, settings: CrawlSettings, stop: threading.Event) -> None:
        self._stop = stop
        self._slots = threading.Semaphore(settings.connections_per_host)
        self._queue = threading.Lock()
        self._own_delay = settings.delay_seconds
        self._patience = settings.host_wait_seconds
        self._last_start = self._paused_until = float("-inf")
        self._strikes = 0
        self.crawl_delay = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._slots:
            with self._queue:
                self._stop.wait(max(0, self._last_start + self._own_delay - time.monotonic()))
                while (
                    wait := max(self._last_start + self.crawl_delay, self._paused_until) - time.monotonic()
                ) > 0:
                    if wait > self._patience or self._strikes >= _STRIKES or self._stop.wait(wait):
                        raise Unusable("postponed")
                    self._patience -= wait
                if self._strikes >= _STRIKES or self._stop.is_set():
                    raise Unusable("postponed")
                self._last_start = time.monotonic()
            yield

    def pause(self, seconds: float) -> bool:
        """Hold back all requests, as Retry-After asks. False if that is too long to wait for."""
        if seconds > _LONGEST_PAUSE_SECONDS:
            self._strikes += _STRIKES // 2
            return False
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        return True

    def record(self, *, answered: bool) -> None:
        self._strikes = 0 if answered else self._strikes + 1
