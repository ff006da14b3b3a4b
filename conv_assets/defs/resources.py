"""The data folder as a resource, and what every step does around its stage."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg
from threadpoolctl import threadpool_limits

from conv_assets.basics.errors import InputError
from conv_assets.basics.progress import log
from conv_assets.defs.instance import as_lock_holder, forget_old_runs
from conv_assets.project import Project
from conv_assets.publishing import Blocked, Busy, exclusive, withdraw_opt_outs
from conv_assets.publishing.contents import some

OpenProject = dg.ResourceParam[Project]


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, "%s", record.getMessage())


@contextmanager
def progress_to(target: logging.Logger) -> Iterator[None]:
    handler = _Forward(target)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def _turn(opened: Project) -> Iterator[None]:
    """Hold the run lock. If that means waiting, those who have said no leave the audiences first."""
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive(opened, wait=False))
        except Busy:
            withdraw_opt_outs(opened)
            stack.enter_context(exclusive(opened))
        yield


@dg.resource(description="The data folder named by CONV_ASSETS_DATA, held by one run at a time.")
def project(context: dg.InitResourceContext) -> Iterator[Project]:
    opened = Project.open()
    forget_old_runs(context, opened)
    # BLAS stays on one thread: the engine's threads already fill the cores.
    with (
        progress_to(context.log or dg.get_dagster_logger()),
        _turn(opened),
        as_lock_holder(context, opened),
        threadpool_limits(1),
    ):
        if damaged := opened.store.drop_damaged():
            log.warning("Damaged in the store, and built again when needed: %s", some(damaged))
        yield opened


@dg.resource(description="The same data folder, for steps that must not wait for a run, and build nothing.")
def shared_project(context: dg.InitResourceContext) -> Iterator[Project]:
    opened = Project.open()
    with progress_to(context.log or dg.get_dagster_logger()):
        forget_old_runs(context, opened)
        yield opened


def input_fault(event: dg.DagsterEvent) -> str | None:
    """The message of the `InputError` behind a failure, if that is what it was."""
    error = getattr(event.event_specific_data, "error", None)
    while error is not None:
        if error.cls_name in (kind.__name__ for kind in (InputError, Blocked, Busy)):
            return error.message.partition(": ")[2].strip()
        error = error.cause
    return None
