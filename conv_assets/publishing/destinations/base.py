"""What a destination is.

Delivery is never one call that must succeed. A destination cuts the run in service into tasks, and a task
takes whatever steps it can towards its goal, noting each in the store. Waiting for a verdict, pausing for a
rate limit and going on after a kill are then all the same thing: the task is advanced again later.
"""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, get_args

from pydantic import Field

from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.section import Section
from conv_assets.project.store import OUTPUT, Folder
from conv_assets.publishing import Run

State = Literal["failed", "partial", "waiting", "planned", "delivered"]
_CONTACT = re.compile(r"[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


@dataclass(frozen=True)
class Outcome:
    """Where one task stands. It holds no login and no contact, so it may be shown anywhere."""

    destination: str
    key: str | None
    """The campaign's key, or None if this is about all campaigns."""
    state: State
    message: str


def summary(outcomes: Iterable[Outcome], most: int = 40) -> str:
    """A line for each outcome, the gravest first. Campaigns that have the same one share a line."""
    keys: dict[tuple[State, str, str], list[str]] = {}
    for each in sorted(outcomes, key=lambda each: get_args(State).index(each.state)):
        keys.setdefault((each.state, each.destination, each.message), []).append(each.key or "all campaigns")
    lines = [
        f"{name}, {own[0] if len(own) == 1 else f'{len(own)} campaigns'}: {state}. {message}"
        for (state, name, message), own in keys.items()
    ]
    return "\n".join([*lines[:most], *[f"... and {len(lines) - most:,} more"] * (len(lines) > most)])


class Busy(Exception):
    """A fault that may pass: a rate limit, a server's error or no connection."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds
        """The pause that the platform asked for, if it named one."""


class Task(Protocol):
    """One thing to keep equal to the run in service, such as one campaign's list on one platform."""

    @property
    def key(self) -> str | None:
        """The campaign's key, or None if the task serves all campaigns."""

    @property
    def version(self) -> str:
        """Stands for the goal. It changes whenever something else must be sent."""

    def advance(self) -> tuple[State, str]:
        """Take every step that needs no waiting. Raises `Busy`, or `InputError` if the user must act."""

    def preview(self) -> str:
        """What `advance` would send, found without a login or the network."""


class DestinationSettings(Section):
    """The keys that every table under `[destinations]` has."""

    wait_minutes: float = Field(default=60, ge=0, le=2880)


def deliveries(project: Project) -> Folder:
    """Where the store keeps what has been sent. If a record there is lost, its list is sent again."""
    return project.store.root / "deliveries"


class Destination(ABC):
    """A place that receives what is published. One object serves one delivery."""

    Settings: ClassVar[type[DestinationSettings]]

    def __init__(self, name: str, project: Project, settings: Any) -> None:
        self.name, self.project, self.settings = name, project, settings
        self.home = deliveries(project) / name
        self.accepted = 0
        """Uploads that the other side has taken. While it grows, faults are not held against the destination."""
        self._secrets: set[str] = set()

    @abstractmethod
    def tasks(self, run: Run) -> Iterable[Task]:
        """What must be kept equal to this run, including what earlier runs left behind."""

    def login(self, variable: str, holds: str) -> str:
        """The secret in an environment variable. `holds` tells the user what to put there."""
        if not (value := os.environ.get(variable, "").strip()):
            raise InputError(f"Set the environment variable {variable} to {holds}.")
        return self.secret(value)

    def secret(self, value: str) -> str:
        """Have `censored` hide this value."""
        self._secrets.add(value)
        return value

    def censored(self, message: str) -> str:
        """The message on one line, without the logins and contacts that a platform's error may quote."""
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            message = message.replace(secret, "***")
        return " ".join(_CONTACT.sub("***", message).split())


@dataclass(frozen=True)
class Published:
    """A file of a run, as the store holds it."""

    folder: Folder
    path: str
    """Below `output/`."""
    checksum: str

    @staticmethod
    def files(run: Run) -> dict[str, "Published"]:
        return {
            path: Published(run.artifacts[name].folder / OUTPUT, path, checksum)
            for name, checksums in run.checksums.items()
            for path, checksum in checksums.items()
        }

    def read(self) -> bytes:
        """The content. A damaged copy is refused, since delivering it would empty a list."""
        try:
            content = self.folder.read_bytes(self.path)
        except FileNotFoundError:  # another run has taken this one's place, as the next round will see
            raise Busy(f"The store no longer holds {self.path}.") from None
        if hashlib.sha256(content).hexdigest() != self.checksum:
            raise InputError(f"The store's copy of {self.path} is damaged. Do `conv-assets run`.")
        return content
