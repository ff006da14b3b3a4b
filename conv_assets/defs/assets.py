"""Turns a declared stage into a Dagster asset."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from conv_assets.defs import checks
from conv_assets.defs.building import StepBuilder
from conv_assets.defs.names import Names
from conv_assets.defs.plan import RosterConfig
from conv_assets.defs.step import opened, step_asset
from conv_assets.project import Stage
from conv_assets.stages.graph import STAGES, URGENT, response_evaluation


def stage_asset(stage: Stage, names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    """Return the asset whose step builds this stage."""
    is_checked = stage.name == checks.CHECKED_ASSET
    checks_tracking = stage.name == response_evaluation.name
    check_specs = checks.campaign_specs(names) if is_checked else []
    if checks_tracking:
        check_specs.append(checks.tracking_spec(names))

    @step_asset(
        names,
        specs,
        stage.name,
        check_specs=check_specs,
        config=RosterConfig if "as_of" in stage.options else None,
        # In the order of the graph's list, so that a stage which may refuse the run comes before the costly ones.
        priority=1 if stage.name in URGENT else -list(STAGES).index(stage.name),
    )
    def build(context: dg.OpExecutionContext) -> Iterator[Any]:
        with opened(context, names) as project:
            builder = StepBuilder(context, names, specs)
            result = builder.build(stage)
            summaries = checks.summaries(context, project, builder.runner.campaigns()) if is_checked else []
            if checks_tracking:
                summaries.append(checks.tracking_result(project))
        if result is not None:
            yield result
        yield from summaries

    return build
