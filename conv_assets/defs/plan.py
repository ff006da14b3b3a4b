"""Works out the runner's options from the assets and partitions that a Dagster run was launched for."""

import dagster as dg
from pydantic import Field

from conv_assets.defs.instance import find_runs
from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import Partitions, ended_keys
from conv_assets.project import Project
from conv_assets.project.basics.days import parse_day
from conv_assets.project.basics.progress import log
from conv_assets.publishing import History
from conv_assets.publishing.contents import abridged
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES, leading_to
from conv_assets.stages.options import RunOptions

_BACKFILL_TAG = "dagster/backfill"
_PER_CAMPAIGN = frozenset(name for name, stage in STAGES.items() if stage.per_campaign)
_IN_BACKFILL = frozenset(name for name, stage in STAGES.items() if stage.in_backfill)
_CAMPAIGN_INPUTS = frozenset(
    name for name in _IN_BACKFILL if not any(stage.per_campaign for stage in leading_to([name]))
)
"""What a backfill reads again before it builds any campaign: the tables but `activity`, the roster, and so on."""
_BEFORE_AUDIENCES = {stage.name for stage in leading_to([graph.audience.name])}
_AFTER_AUDIENCES = (_IN_BACKFILL - _BEFORE_AUDIENCES) | {graph.evidence.name}
"""What is published beside the audiences, such as the holdout, the evidence and the report."""


class RosterConfig(dg.Config):
    """The run config of `campaign_roster`, which sets the as-of day of the whole run."""

    as_of: str | None = Field(
        default=None,
        description="Use events before this day, YYYY-MM-DD. Default: the day after the logs end.",
    )
    scheduled_for: str | None = Field(
        default=None, description="Set by the schedule: the latest as-of day allowed."
    )


def roster_config(names: Names, **values: str | None) -> dict:
    """Return a run config that sets these fields of `RosterConfig`."""
    return {"ops": {names.step(graph.campaign_roster.name): {"config": values}}}


def run_options(context: dg.OpExecutionContext, names: Names, project: Project) -> RunOptions:
    """Return the options of the run that this step belongs to. Asset names in them have no prefix."""
    run = context.run
    steps = _assets_with_steps(context, names, run)
    selected = steps
    if first_attempt := run.root_run_id and context.instance.get_run_by_id(run.root_run_id):
        selected |= _assets_with_steps(context, names, first_attempt)

    partitions = Partitions(context.instance, names)
    has_partitions = bool(selected & _PER_CAMPAIGN)
    keys = partitions.of_run(run) if has_partitions else _keys_of_backfill(run, partitions)
    left_out = _left_out(project, partitions, keys)
    if not has_partitions and not left_out:
        keys = []
    if left_out and graph.pooled_fit.name in selected:
        if run.job_name == names.of("retrain"):
            log.warning(
                "This job makes a new pooled fit, so it also replaces the audiences of %s. To build only some "
                "campaigns, use the job %s.",
                abridged(left_out),
                names.of("backfill_campaigns"),
            )
        else:
            log.warning(
                "The stored profiles and pooled fit are kept, because new ones would also replace the audiences "
                "of %s. To renew them, select all partitions.",
                abridged(left_out),
            )
            selected &= _IN_BACKFILL | {PUBLISHED}

    step_configs: dict = dict(run.run_config).get("ops") or {}  # type: ignore[assignment]
    config = RosterConfig(**step_configs.get(names.step(graph.campaign_roster.name), {}).get("config") or {})
    return RunOptions(
        _with_prerequisites(selected, has_keys=bool(keys)),
        keys or None,
        as_of=parse_day(config.as_of),
        scheduled_for=parse_day(config.scheduled_for),
        for_service=True,
        steps=steps,
    )


def _with_prerequisites(selected: frozenset[str], has_keys: bool) -> frozenset[str]:
    """Return the selected assets and those that must be brought up to date with them.

    A run for some campaigns reads their settings and creatives again, so that an edit takes effect. A run that
    publishes also builds whatever goes out with the audiences.
    """
    is_backfill = has_keys and not selected & {graph.user_profiles.name, graph.pooled_fit.name}
    if PUBLISHED in selected:
        return selected | (_IN_BACKFILL if is_backfill else _AFTER_AUDIENCES)
    return selected | _CAMPAIGN_INPUTS if is_backfill else selected


def _keys_of_backfill(run: dg.DagsterRun, partitions: Partitions) -> list[str]:
    """Return the campaigns that the earlier runs of this run's Dagster backfill were for.

    The lineage page launches a backfill, which gives partitioned and unpartitioned assets separate runs.
    """
    if _BACKFILL_TAG not in run.tags:
        return []
    siblings = find_runs(partitions.instance, dg.RunsFilter(tags={_BACKFILL_TAG: run.tags[_BACKFILL_TAG]}))
    return sorted({key for sibling in siblings for key in partitions.of_run(sibling)})


def _left_out(project: Project, partitions: Partitions, keys: list[str]) -> list[str]:
    """Return the campaigns that have an audience in service and have not ended, but are not among `keys`."""
    in_service = History.read(project).in_service if keys else None
    if in_service is None:
        return []
    others = set(partitions.known()) - set(keys) - ended_keys(project)
    return sorted(key for key in others if f"{graph.audience.name}/{key}" in in_service.artifacts)


def _assets_with_steps(context: dg.OpExecutionContext, names: Names, run: dg.DagsterRun) -> frozenset[str]:
    if run.execution_plan_snapshot_id:
        plan = context.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        steps = {key.removesuffix(".build") for key in plan.step_keys_to_execute}
    else:
        steps = set(context.job_def.graph.node_names())
    return frozenset(name for name in (*STAGES, PUBLISHED) if names.step(name) in steps)
