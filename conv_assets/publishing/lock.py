"""Taking turns in a store: by a file lock, or on an object store by a lease that its holder keeps renewing.

The run lock is held for a whole run or study, by whoever builds or removes artifacts. The service lock is held
only while the history, the ledgers and the output folder change.
"""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Folder
from conv_assets.publishing.history import History
from conv_assets.publishing.privacy.ledgers import prepare_ledgers

RUN, SERVICE = "run", "service"
_FREE = b"free"
_RENEWALS, _LOOKS = 8, 60
"""Per lease."""


class Busy(InputError):
    """Another holds the lock, and the caller would not wait."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(f"A run is under way in {folder.url()}. Try again once it has published.")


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

    def acquire(self, wait: bool = True) -> None:
        seen, since = None, time.monotonic()
        while True:
            latest = self._latest()
            with suppress(FileNotFoundError):  # the next holder has cleared it away
                sign = self._folder.read_bytes(latest) if latest else _FREE
                if sign != _FREE and not wait:
                    raise Busy(self._folder)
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


_held: dict[tuple[str, str, int], Lease | None] = {}
"""The locks of this process, by store, name and thread."""


@contextmanager
def _leased(folder: Folder, seconds: float, wait: bool) -> Iterator[Lease]:
    lease = Lease(folder, seconds)
    lease.acquire(wait)
    try:
        yield lease
    finally:
        lease.release()


@contextmanager
def _locked(root: Folder, name: str, wait: bool) -> Iterator[None]:
    root.create()
    lock = FileLock(root.url(f"{name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise Busy(root) from None
        log.info("Waiting for another run in %s to end", root.url())
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def exclusive(project: Project, name: str = RUN, wait: bool = True) -> Iterator[None]:
    """Hold the store's lock of this name, which the same thread may take again.

    Without `wait`, raises `Busy` if another has it. A store of a newer format is refused before any write.
    """
    root, seconds = project.store.root, project.settings.storage.lease_seconds
    if (key := (root.url(), name, threading.get_ident())) in _held:
        yield
        return
    folder = root / ("lock" if name == RUN else f"{name}_lock")
    with _locked(root, name, wait) if root.is_local else _leased(folder, seconds, wait) as lease:
        History.read(project)
        _held[key] = lease
        try:
            if name == SERVICE:
                prepare_ledgers(project)
            elif DigestKey.read(project).is_provisional:
                with exclusive(project, SERVICE):
                    pass  # taking it has created the key, which must not change during a run
            yield
        finally:
            del _held[key]


def require_lock(project: Project) -> None:
    """A run that stalled for longer than its lease must not publish over its successor."""
    leases = [lease for (url, *_), lease in _held.copy().items() if lease and url == project.store.root.url()]
    if not all(lease.is_held() for lease in leases):
        raise InputError("This run stalled for so long that another took its place. It published nothing.")
