"""The interface that a destination implements.

A destination splits the run in service into tasks. A task takes whatever steps it can towards its goal, and records
each step in the store. So waiting for a platform to process an upload, pausing for a rate limit and resuming after a
kill all work the same way: the task is advanced again later.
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
"""The states of a task, the most severe first."""
_CONTACT = re.compile(r"[0-9a-f]{64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


@dataclass(frozen=True)
class DeliveryOutcome:
    """The state of one task. It holds no credentials and no contact data, so it may be shown anywhere."""

    destination: str
    key: str | None
    """The campaign's key, or None if this is about all campaigns."""
    state: State
    message: str


def summary(outcomes: Iterable[DeliveryOutcome], most: int = 40) -> str:
    """Return up to `most` lines of outcomes, the most severe first. Campaigns with equal outcomes share a line."""
    groups: dict[tuple[State, str, str], list[str]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: get_args(State).index(outcome.state)):
        group = (outcome.state, outcome.destination, outcome.message)
        groups.setdefault(group, []).append(outcome.key or "all campaigns")
    lines = []
    for (state, destination, message), keys in groups.items():
        campaigns = keys[0] if len(keys) == 1 else f"{len(keys)} campaigns"
        lines.append(f"{destination}, {campaigns}: {state}. {message}")
    if len(lines) > most:
        lines = [*lines[:most], f"... and {len(lines) - most:,} more"]
    return "\n".join(lines)


class TransientError(Exception):
    """An error that is worth a retry: a rate limit, a server error or a failed connection."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds
        """The pause that the platform asked for, if it named one."""


class DeliveryTask(Protocol):
    """One target to keep in sync with the run in service, such as one campaign's list on one platform."""

    @property
    def key(self) -> str | None:
        """The campaign's key, or None if the task serves all campaigns."""

    @property
    def version(self) -> str:
        """A fingerprint of the desired state. It changes whenever something else must be sent."""

    def advance(self) -> tuple[State, str]:
        """Take every step that needs no waiting, and return the task's state with a message for the user.

        Raises:
            TransientError: If the call should be retried later.
            InputError: If the user must act.
        """

    def preview(self) -> str:
        """Describe what `advance` would send, without using credentials or the network."""


class DestinationSettings(Section):
    """The keys that every table under `[destinations]` has."""

    wait_minutes: float = Field(default=60, ge=0, le=2880)


def deliveries(project: Project) -> Folder:
    """Return the folder that records what has been sent. If a record there is lost, its list is sent again."""
    return project.store.root / "deliveries"


class Destination(ABC):
    """A place that receives the published results. A new instance is created for every delivery.

    Attributes:
        Settings: The model that validates the destination's table under `[destinations]`.
        name: The name of that table.
        project: The data folder.
        settings: The validated table.
        home: A folder of the store in which the destination can keep its state between deliveries.
    """

    Settings: ClassVar[type[DestinationSettings]]

    def __init__(self, name: str, project: Project, settings: Any) -> None:
        self.name = name
        self.project = project
        self.settings = settings
        self.home = deliveries(project) / name
        self.accepted = 0
        """The number of requests that the other side has accepted. Each one resets the count of retries."""
        self._secrets: set[str] = set()

    @abstractmethod
    def tasks(self, run: Run) -> Iterable[DeliveryTask]:
        """Return the tasks that bring the destination in sync with this run, including any clean-up of earlier runs."""

    def login(self, variable: str, holds: str) -> str:
        """Return the secret in an environment variable. `holds` describes it, for the error if it is not set."""
        if not (value := os.environ.get(variable, "").strip()):
            raise InputError(f"Set the environment variable {variable} to {holds}.")
        return self.secret(value)

    def secret(self, value: str) -> str:
        """Register a value for `redact` to hide, and return it."""
        self._secrets.add(value)
        return value

    def redact(self, message: str) -> str:
        """Return the message on one line, without the secrets and contacts that a platform's error may quote."""
        for secret in sorted(filter(None, self._secrets), key=len, reverse=True):
            message = message.replace(secret, "***")
        return " ".join(_CONTACT.sub("***", message).split())


@dataclass(frozen=True)
class PublishedFile:
    """An output file of a run, read from the store."""

    folder: Folder
    path: str
    """The path below `output/`."""
    checksum: str

    @staticmethod
    def files(run: Run) -> dict[str, "PublishedFile"]:
        """Return all of the run's output files, by path."""
        return {
            path: PublishedFile(run.artifacts[name].folder / OUTPUT, path, checksum)
            for name, checksums in run.checksums.items()
            for path, checksum in checksums.items()
        }

    def read(self) -> bytes:
        """Return the content. A damaged copy is refused, because delivering it could empty a list."""
        try:
            content = self.folder.read_bytes(self.path)
        except FileNotFoundError:  # another run has taken this one's place, as the next round will see
            raise TransientError(f"The store no longer holds {self.path}.") from None
        if hashlib.sha256(content).hexdigest() != self.checksum:
            raise InputError(f"The store's copy of {self.path} is damaged. Do `conv-assets run`.")
        return content
