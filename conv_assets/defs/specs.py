"""The graph as Dagster sees it, derived from the stages' declarations."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

import dagster as dg

from conv_assets import publishing
from conv_assets.defs.names import PUBLISHED, WITHDRAWN, Names
from conv_assets.project import Stage, tables
from conv_assets.project.basics.code import code_version
from conv_assets.stages import graph
from conv_assets.stages.graph import STAGES

_WEEKLY = dg.FreshnessPolicy.time_window(fail_window=timedelta(days=15), warn_window=timedelta(days=8))
"""A warning once a weekly run is a day late, and a failure once the next is too."""


def _stage_spec(
    stage: Stage, names: Names, upstream: Sequence[dg.AssetKey], condition: dg.AutomationCondition | None
) -> dg.AssetSpec:
    return dg.AssetSpec(
        names.key(stage.name),
        deps=[*map(names.key, stage.inputs), *upstream],
        description=stage.description,
        group_name=names.of(stage.group),
        code_version=stage.code_version,
        partitions_def=names.partitions if stage.per_campaign else None,
        skippable=stage.per_campaign,
        freshness_policy=_WEEKLY if stage.published else None,
        automation_condition=condition if upstream else None,
        kinds={"duckdb"} if stage.name in tables.SCHEMAS else None,
    )


def asset_specs(
    names: Names, upstream: Mapping[str, Sequence[dg.AssetKey]], condition: dg.AutomationCondition | None
) -> dict[str, dg.AssetSpec]:
    """Return the specs of every stage and of the two assets that change the output folder, by unprefixed name."""
    specs = {
        name: _stage_spec(stage, names, upstream.get(name, ()), condition) for name, stage in STAGES.items()
    }
    consumed = {name for stage in STAGES.values() for name in stage.inputs}
    results = [name for name, stage in STAGES.items() if stage.published or name not in consumed]
    version = code_version(publishing.__name__)
    specs[WITHDRAWN] = dg.AssetSpec(
        names.key(WITHDRAWN),
        deps=[names.key(graph.opt_outs.name)],
        description="The audiences in service, less those who have said no since, whatever becomes of this run.",
        group_name=names.of("input"),
        code_version=version,
    )
    specs[PUBLISHED] = dg.AssetSpec(
        names.key(PUBLISHED),
        deps=map(names.key, [*results, WITHDRAWN]),
        description="The `output/` folder: audiences, tables and the report, replaced together or not at all.",
        group_name=names.of("results"),
        code_version=version,
        freshness_policy=_WEEKLY,
    )
    return specs
