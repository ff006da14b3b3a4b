"""The store's locks: file locks on a disk, and on an object store leases that their holder keeps renewing.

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

RUN = "run"
SERVICE = "service"
_FREE = b"free"
_RENEWALS_PER_LEASE = 8
_POLLS_PER_LEASE = 60


class Busy(InputError):
    """Another holds the lock, and the caller would not wait."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(f"A run is under way in {folder.url()}. Try again once it has published.")


class Lease:
    """A lock on an object store, which expires if its holder stops renewing it for `seconds`.

    The holder is whoever created the highest-numbered file, which a conditional write lets only one do.

    A waiter times the silence on its own clock, so machines need not agree on the time.
    """

    def __init__(self, folder: Folder, seconds: float) -> None:
        self._folder = folder
        self._seconds = seconds
        self._turn = ""
        self._done = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    @staticmethod
    def _heartbeat() -> bytes:
        """Return new content for the lease's file. It names the host, and differs every time."""
        return f"{socket.gethostname()} {uuid.uuid4().hex}".encode()

    def _latest(self) -> str:
        return max(self._folder.children(), default="")

    def _take(self, latest: str) -> bool:
        self._turn = f"{int(latest or 0) + 1:012}"
        try:
            self._folder.fs.pipe_file(f"{self._folder.path}/{self._turn}", self._heartbeat(), mode="create")
        except OSError:  # servers differ in how they say that the file exists
            if self._latest() < self._turn:
                raise
            return False
        return self.is_held()

    def is_held(self) -> bool:
        """Return whether nobody has taken the lease over."""
        return self._latest() == self._turn

    def acquire(self, wait: bool = True) -> None:
        """Take the lease once it is free or has expired, and keep renewing it. Without `wait`, raise `Busy`."""
        seen, since = None, time.monotonic()
        while True:
            latest = self._latest()
            with suppress(FileNotFoundError):  # the next holder has cleared it away
                heartbeat = self._folder.read_bytes(latest) if latest else _FREE
                if heartbeat != _FREE and not wait:
                    raise Busy(self._folder)
                if seen is None and heartbeat != _FREE:
                    log.info("Waiting for the run on %s to end", heartbeat.decode().partition(" ")[0])
                if (latest, heartbeat) != seen:
                    seen, since = (latest, heartbeat), time.monotonic()
                if (heartbeat == _FREE or time.monotonic() - since > self._seconds) and self._take(latest):
                    break
            time.sleep(self._seconds / _POLLS_PER_LEASE)
        self._renewer.start()
        for earlier in (turn for turn in self._folder.children() if turn < self._turn):
            (self._folder / earlier).remove()

    def _renew(self) -> None:
        while not self._done.wait(self._seconds / _RENEWALS_PER_LEASE):
            with suppress(Exception):  # try again; `require_lock` notices if the lease was lost meanwhile
                self._folder.write_bytes(self._turn, self._heartbeat())

    def release(self) -> None:
        """Stop renewing the lease, and mark it as free."""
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
    root = project.store.root
    seconds = project.settings.storage.lease_seconds
    key = (root.url(), name, threading.get_ident())
    if key in _held:
        yield
        return
    folder = root / ("lock" if name == RUN else f"{name}_lock")
    with _locked(root, name, wait) if root.is_local else _leased(folder, seconds, wait) as lease:
        History.read(project)  # raises for a newer format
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
    """Raise if this process has lost a lease, so that a stalled run does not publish over its successor."""
    leases = [lease for (url, *_), lease in _held.copy().items() if lease and url == project.store.root.url()]
    if not all(lease.is_held() for lease in leases):
        raise InputError("This run stalled for so long that another took its place. It published nothing.")
