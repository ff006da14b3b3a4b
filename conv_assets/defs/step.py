"""How a step is defined, and what it does around its work."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from conv_assets.defs.faults import failure
from conv_assets.defs.names import Names
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.data_folder import data_folder
from conv_assets.project.engine import one_blas_thread


class _Forward(logging.Handler):
    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, "%s", record.getMessage())


def resource_of(context: dg.OpExecutionContext, names: Names) -> ConvAssetsResource:
    return getattr(context.resources, names.resource)


def step_asset(names: Names, spec: dg.AssetSpec, **options: Any) -> Callable[..., dg.AssetsDefinition]:
    """Decorates the function of one asset. Every asset needs this backfill policy for one run to cover the graph."""
    return dg.multi_asset(
        name=names.step(spec.key.path[-1]),
        specs=[spec],
        description=spec.description,
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={names.resource},
        **options,
    )


def step_job(names: Names, job: str, step: str) -> Callable[[Callable[..., None]], dg.JobDefinition]:
    """Decorates the function of a job that has one step. Its docstring describes the job."""

    def define(function: Callable[..., None]) -> dg.JobDefinition:
        op = dg.op(name=names.step(step), required_resource_keys={names.resource})(function)
        graph = dg.GraphDefinition(names.of(job), node_defs=[op])
        return graph.to_job(description=function.__doc__, executor_def=dg.in_process_executor)

    return define


@contextmanager
def opened(
    context: dg.OpExecutionContext, names: Names, *, builds: bool = True, withdraws: bool = False
) -> Iterator[Project]:
    """The data folder, with progress in the run's log, and an `InputError` turned into a failure that reads well.

    A step that `builds` takes its turn with other runs. One that `withdraws` people does its work even if the settings
    are faulty, and fails afterwards.
    """
    resource, handler = resource_of(context, names), _Forward(context.log)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        state = resource.state(context, names)
        if state.settings_fault and not withdraws:
            raise state.settings_fault
        if builds:
            state.take_turn()
        with one_blas_thread():
            yield state.project
        if state.settings_fault:
            raise state.settings_fault
    except InputError as error:
        raise failure(str(error), names, data_folder(resource.data)) from None
    finally:
        log.removeHandler(handler)
