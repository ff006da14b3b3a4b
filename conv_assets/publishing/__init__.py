"""Making a run's results visible, all together or not at all, and keeping the last few runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from conv_assets.project import Project
from conv_assets.publishing.contents import Blocked
from conv_assets.publishing.history import History, Run
from conv_assets.publishing.lock import exclusive
from conv_assets.publishing.service import (
    GUARDS,
    Candidate,
    previous_audience,
    publish,
    roll_back,
    withdraw_opt_outs,
)

__all__ = [
    "GUARDS",
    "Blocked",
    "Candidate",
    "History",
    "Run",
    "exclusive",
    "in_service",
    "previous_audience",
    "publish",
    "roll_back",
    "withdraw_opt_outs",
]


@contextmanager
def in_service(project: Project) -> Iterator[Project]:
    """The project, locked, with the models and profiles in service; until one is, the stored ones."""
    with exclusive(project):
        run = History.read(project).in_service
        yield run.seen_from(project) if run else project
