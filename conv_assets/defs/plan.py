"""What a run is for, worked out from the stages that it was launched to build."""

from dataclasses import dataclass
from datetime import date

import dagster as dg
from pydantic import Field

from conv_assets.defs.names import PUBLISHED, Names
from conv_assets.defs.partitions import PLACEHOLDER, Partitions
from conv_assets.project.basics.days import parse_day
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES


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


@dataclass(frozen=True)
class Plan:
    wanted: frozenset[str]
    """The assets, without their prefix, that the user asked for. In a re-execution, those of the first run."""
    own: frozenset[str]
    """Those of them that have a step in this run."""
    keys: list[str]
    """The campaigns that it was launched for."""
    as_of: date | None
    scheduled_for: date | None

    @staticmethod
    def of(context: dg.OpExecutionContext, names: Names) -> "Plan":
        instance, run = context.instance, context.run
        first = run.root_run_id and instance.get_run_by_id(run.root_run_id)
        own = _with_steps(context, names, run)
        wanted = own | _with_steps(context, names, first) if first else own
        has_campaigns = any(STAGES[name].per_campaign for name in wanted & STAGES.keys())
        keys = (
            [key for key in Partitions(instance, names).of_run(run) if key != PLACEHOLDER]
            if has_campaigns
            else []
        )
        steps: dict = dict(run.run_config).get("ops") or {}  # type: ignore[assignment]
        config = RosterConfig(**steps.get(names.step(graph.campaign_roster.name), {}).get("config") or {})
        return Plan(wanted, own, keys, parse_day(config.as_of), parse_day(config.scheduled_for))

    @property
    def covers_all(self) -> bool:
        """A new pooled fit outdates every campaign's models, so such a run builds them all, whatever its range."""
        return graph.pooled_fit.name in self.wanted

    @property
    def is_backfill(self) -> bool:
        """Whether it builds some campaigns against the stored pooled fit, and leaves the others alone."""
        return bool(self.keys) and not self.covers_all

    @property
    def keeps_day(self) -> bool:
        """Whether it builds campaigns from the stored profiles, whose as-of day must then stay."""
        return bool(self.keys) and graph.user_profiles.name not in self.wanted

    @property
    def publishes(self) -> bool:
        return PUBLISHED in self.wanted


def _with_steps(context: dg.OpExecutionContext, names: Names, run: dg.DagsterRun) -> frozenset[str]:
    if run.execution_plan_snapshot_id:
        plan = context.instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
        steps = set(plan.step_keys_to_execute)
    else:
        steps = set(context.job_def.graph.node_names())
    return frozenset(name for name in (*STAGES, PUBLISHED) if names.step(name) in steps)
