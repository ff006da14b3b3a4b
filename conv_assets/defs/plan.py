"""What a run is for, worked out from the stages that it was launched to build."""

import dagster as dg
from pydantic import Field

from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import PLACEHOLDER, Partitions
from conv_assets.project.basics.days import parse_day
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES
from conv_assets.stages.options import RunOptions


class RosterConfig(dg.Config):
    as_of: str | None = Field(
        default=None,
        description="Use events before this day, YYYY-MM-DD. Default: the day after the logs end.",
    )
    scheduled_for: str | None = Field(
        default=None, description="Set by the schedule: the latest as-of day allowed."
    )


def roster_config(names: Names, **values: str | None) -> dict:
    return {"ops": {names.step(graph.campaign_roster.name): {"config": values}}}


def run_options(context: dg.OpExecutionContext, names: Names) -> RunOptions:
    """Return the options of the run that this step belongs to. Asset names in them have no prefix."""
    instance, run = context.instance, context.run
    first_attempt = run.root_run_id and instance.get_run_by_id(run.root_run_id)
    steps = _with_steps(context, names, run)
    wanted = steps | _with_steps(context, names, first_attempt) if first_attempt else steps
    keys = []
    if any(STAGES[name].per_campaign for name in wanted & STAGES.keys()):
        keys = [key for key in Partitions(instance, names).of_run(run) if key != PLACEHOLDER]
    configs: dict = dict(run.run_config).get("ops") or {}  # type: ignore[assignment]
    config = RosterConfig(**configs.get(names.step(graph.campaign_roster.name), {}).get("config") or {})
    return RunOptions(
        wanted,
        keys or None,
        as_of=parse_day(config.as_of),
        scheduled_for=parse_day(config.scheduled_for),
        for_service=True,
        steps=steps,
    )


def _with_steps(context: dg.OpExecutionContext, names: Names, run: dg.DagsterRun) -> frozenset[str]:
    if run.execution_plan_snapshot_id:
        plan = context.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        steps = set(plan.step_keys_to_execute)
    else:
        steps = set(context.job_def.graph.node_names())
    return frozenset(name for name in (*STAGES, PUBLISHED) if names.step(name) in steps)
