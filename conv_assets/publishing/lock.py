"""One run at a time in a store: a file lock, or on an object store a lease that its holder keeps renewing."""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.progress import log
from conv_assets.project import Project
from conv_assets.publishing.history import History

_FREE = b"free"
_RENEWALS, _LOOKS = 8, 60
"""Per lease."""


class Lease:
    """The holder is whoever created the highest-numbered file, which a conditional write lets only one do.

    A waiter times the silence on its own clock, so machines need not agree on the time.
    """

    def __init__(self, folder: Folder, seconds: float) -> None:
        self._folder, self._seconds = folder, seconds
        self._turn, self._done = "", threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    @staticmethod
    def _sign() -> bytes:
        return f"{socket.gethostname()} {uuid.uuid4().hex}".encode()

    def _latest(self) -> str:
        return max(self._folder.children(), default="")

    def _take(self, latest: str) -> bool:
        self._turn = f"{int(latest or 0) + 1:012}"
        try:
            self._folder.fs.pipe_file(f"{self._folder.path}/{self._turn}", self._sign(), mode="create")
        except OSError:  # servers differ in how they say that the file exists
            if self._latest() < self._turn:
                raise
            return False
        return self.is_held()

    def is_held(self) -> bool:
        return self._latest() == self._turn

    def acquire(self) -> None:
        seen, since = None, time.monotonic()
        while True:
            latest = self._latest()
            with suppress(FileNotFoundError):  # the next holder has cleared it away
                sign = self._folder.read_bytes(latest) if latest else _FREE
                if seen is None and sign != _FREE:
                    log.info("Waiting for the run on %s to end", sign.decode().partition(" ")[0])
                if (latest, sign) != seen:
                    seen, since = (latest, sign), time.monotonic()
                if (sign == _FREE or time.monotonic() - since > self._seconds) and self._take(latest):
                    break
            time.sleep(self._seconds / _LOOKS)
        self._renewer.start()
        for earlier in (turn for turn in self._folder.children() if turn < self._turn):
            (self._folder / earlier).remove()

    def _renew(self) -> None:
        while not self._done.wait(self._seconds / _RENEWALS):
            with suppress(Exception):  # try again; `require_lock` notices if the lease was lost meanwhile
                self._folder.write_bytes(self._turn, self._sign())

    def release(self) -> None:
        self._done.set()
        self._renewer.join()
        self._folder.write_bytes(self._turn, _FREE)


_leases: dict[str, Lease] = {}


@contextmanager
def _leased(root: Folder, seconds: float) -> Iterator[None]:
    lease = Lease(root / "lock", seconds)
    lease.acquire()
    _leases[root.url()] = lease
    try:
        yield
    finally:
        del _leases[root.url()]
        lease.release()


@contextmanager
def _locked(root: Folder) -> Iterator[None]:
    root.create()
    lock = FileLock(root.url("run.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another run in %s to end", root.url())
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusive(project: Project) -> Iterator[None]:
    """Wait until no other run uses the store. One of a newer format is refused before anything is written."""
    root = project.store.root
    with _locked(root) if root.is_local else _leased(root, project.settings.storage.lease_seconds):
        History.read(project)
        yield


def require_lock(project: Project) -> None:
    """A run that stalled for longer than its lease must not publish over its successor."""
    if (lease := _leases.get(project.store.root.url())) and not lease.is_held():
        raise InputError("This run stalled for so long that another took its place. It published nothing.")
