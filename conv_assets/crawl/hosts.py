"""Limits the requests to each host: how many at once, how far apart, and when to give up."""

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
"""After this many unanswered requests in a row, a host is left alone for the rest of the crawl."""


def retry_after(header: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or a date. 0 if it is neither."""
    try:
        return Retry().parse_retry_after(header)
    except (InvalidHeader, ValueError, OverflowError):
        return 0


class Host:
    """The rate limiter of one host, shared by all threads. `crawl_delay` is the pause that its robots.txt asks for."""

    def __init__(self, settings: CrawlSettings, stop: threading.Event) -> None:
        self._stop = stop
        self._slots = threading.Semaphore(settings.connections_per_host)
        self._queue = threading.Lock()
        self._configured_delay = settings.delay_seconds
        self._wait_budget = settings.host_wait_seconds
        self._last_start = self._paused_until = float("-inf")
        self._strikes = 0
        self.crawl_delay = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until a request may start, and hold one of the host's connections meanwhile.

        Raises `Unusable("postponed")` if the host keeps failing, if the waits that it asks for exceed
        `crawl.host_wait_seconds` in all, or if the crawl is being stopped.
        """
        with self._slots:
            with self._queue:
                self._stop.wait(max(0, self._last_start + self._configured_delay - time.monotonic()))
                while (wait := self._seconds_to_wait()) > 0:
                    if wait > self._wait_budget or self._strikes >= _STRIKES or self._stop.wait(wait):
                        raise Unusable("postponed")
                    self._wait_budget -= wait
                if self._strikes >= _STRIKES or self._stop.is_set():
                    raise Unusable("postponed")
                self._last_start = time.monotonic()
            yield

    def _seconds_to_wait(self) -> float:
        return max(self._last_start + self.crawl_delay, self._paused_until) - time.monotonic()

    def pause(self, seconds: float) -> bool:
        """Hold back all requests, as Retry-After asks. Return False if that is too long to wait."""
        if seconds > _LONGEST_PAUSE_SECONDS:
            self._strikes += _STRIKES // 2
            return False
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        return True

    def record(self, *, answered: bool) -> None:
        """Count a request that the host did not answer, or reset the count if it did."""
        self._strikes = 0 if answered else self._strikes + 1
