"""Defines the steps of assets and jobs, and opens the data folder for them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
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

StepFunction = Callable[[dg.OpExecutionContext], Iterator[Any]]


class _ForwardingHandler(logging.Handler):
    """Copies the package's progress messages to a run's log."""

    def __init__(self, target: logging.Logger) -> None:
        super().__init__()
        self.target = target

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, "%s", record.getMessage())


def resource_of(context: dg.OpExecutionContext, names: Names) -> ConvAssetsResource:
    """Return the data folder's resource of the copy that has these names."""
    return getattr(context.resources, names.resource)


@dg.op(name="conv_assets_start", out=dg.Out(dg.Nothing))
def _start() -> None:
    """Does nothing. It lets the step after it run although a per-campaign step has returned no output."""


def step_asset(
    names: Names,
    specs: Mapping[str, dg.AssetSpec],
    asset: str,
    *,
    check_specs: Sequence[dg.AssetCheckSpec] = (),
    config: type[dg.Config] | None = None,
    priority: int = 0,
) -> Callable[[StepFunction], dg.AssetsDefinition]:
    """Return a decorator that makes a function the step of one of the `specs`.

    A per-campaign step returns no output, because Dagster would then mark its run's whole range (see `events`).
    Dagster skips a step that lacks an input, unless the input is a fan-in of which another part arrives. So an asset
    downstream of a per-campaign one is a graph of two ops: `start`, and `build`, which fans in `start` and the inputs.

    Args:
        config: The step's run config, which it reads from `context.op_config`.
        priority: Among the steps that are ready, a higher one runs first.
    """
    spec, name = specs[asset], names.step(asset)
    tags = {"dagster/priority": str(priority)}
    config_schema: Any = config.to_fields_dict() if config else None
    # Every asset needs this policy, also an unpartitioned one, for one run to cover the whole graph.
    single_run = dg.BackfillPolicy.single_run()

    def as_op(function: StepFunction) -> dg.AssetsDefinition:
        return dg.multi_asset(
            name=name,
            specs=[spec],
            description=spec.description,
            check_specs=check_specs,
            config_schema=config_schema,
            op_tags=tags,
            backfill_policy=single_run,
            required_resource_keys={names.resource},
        )(function)

    def as_graph(function: StepFunction) -> dg.AssetsDefinition:
        inputs = {
            dependency.asset_key.to_python_identifier(): dependency.asset_key for dependency in spec.deps
        }
        outputs = {"result": dg.Out(dg.Nothing, is_required=not spec.skippable)}
        outputs |= {check.get_python_identifier(): dg.Out(dg.Nothing) for check in check_specs}
        build = dg.op(
            name=f"{name}_build",
            ins={"after": dg.In(dg.Nothing)},
            out=outputs,
            config_schema=config_schema,
            tags=tags,
            required_resource_keys={names.resource},
        )(function)
        config_mapping = dg.ConfigMapping(lambda values: {"build": {"config": values}}, config_schema)

        @dg.graph(
            name=name,
            description=spec.description,
            ins={input_name: dg.GraphIn() for input_name in inputs},
            out={output_name: dg.GraphOut() for output_name in outputs},
            config=config_mapping if config else None,
        )
        def start_and_build(**upstream: Any) -> Any:
            results = build.alias("build")([_start.alias("start").tag(tags)(), *upstream.values()])
            return dict(zip(outputs, results, strict=True)) if check_specs else results

        return dg.AssetsDefinition.from_graph(
            start_and_build,
            keys_by_input_name=inputs,
            keys_by_output_name={"result": spec.key},
            partitions_def=spec.partitions_def,
            check_specs=check_specs,
            backfill_policy=single_run,
        ).map_asset_specs(lambda _: spec)

    per_campaign = {other.key for other in specs.values() if other.partitions_def}
    return as_graph if any(dependency.asset_key in per_campaign for dependency in spec.deps) else as_op


def step_job(names: Names, job: str, step: str) -> Callable[[Callable[..., None]], dg.JobDefinition]:
    """Return a decorator for the function of a job that has one step. Its docstring describes the job."""

    def define(function: Callable[..., None]) -> dg.JobDefinition:
        op = dg.op(name=names.step(step), required_resource_keys={names.resource})(function)
        graph = dg.GraphDefinition(names.of(job), node_defs=[op])
        return graph.to_job(description=function.__doc__, executor_def=dg.in_process_executor)

    return define


@contextmanager
def opened(
    context: dg.OpExecutionContext, names: Names, *, builds: bool = True, withdraws: bool = False
) -> Iterator[Project]:
    """Yield the data folder. Progress goes to the run's log, and an `InputError` becomes a readable failure.

    A step that `builds` takes its turn with other runs. One that `withdraws` people does its work even if the settings
    are faulty, and fails afterwards.
    """
    resource = resource_of(context, names)
    handler = _ForwardingHandler(context.log)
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
