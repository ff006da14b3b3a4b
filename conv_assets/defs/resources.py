"""The data folder as a resource, and what every step does around its stage."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from threadpoolctl import threadpool_limits

from conv_assets.defs.instance import as_lock_holder
from conv_assets.errors import InputError
from conv_assets.progress import log
from conv_assets.project import Project
from conv_assets.publishing import Blocked, exclusive

OpenProject = dg.ResourceParam[Project]


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, "%s", record.getMessage())


@contextmanager
def _progress_to(target: logging.Logger) -> Iterator[None]:
    handler = _Forward(target)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@dg.resource(description="The data folder named by CONV_ASSETS_DATA, held by one run at a time.")
def project(context: dg.InitResourceContext) -> Iterator[Project]:
    opened = Project.open()
    # BLAS stays on one thread: the engine's threads already fill the cores.
    with (
        _progress_to(context.log or dg.get_dagster_logger()),
        exclusive(opened),
        as_lock_holder(context, opened),
        threadpool_limits(1),
    ):
        yield opened


def input_fault(event: dg.DagsterEvent) -> str | None:
    """The message of the `InputError` behind a failure, if that is what it was."""
    error = getattr(event.event_specific_data, "error", None)
    while error is not None:
        if error.cls_name in (InputError.__name__, Blocked.__name__):
            return error.message.partition(": ")[2].strip()
        error = error.cause
    return None
