"""An asset for each declared stage."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from conv_assets.defs import checks, events
from conv_assets.defs.building import CHECKED, Builder
from conv_assets.defs.names import Names
from conv_assets.defs.plan import RosterConfig
from conv_assets.defs.step import opened, step_asset
from conv_assets.project import Stage
from conv_assets.stages.graph import STAGES, URGENT


def stage_asset(stage: Stage, names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    is_checked = stage.name in CHECKED

    @step_asset(
        names,
        specs[stage.name],
        check_specs=checks.campaign_specs(names) if is_checked else None,
        config_schema=RosterConfig.to_fields_dict() if "as_of" in stage.options else None,
        # In the order of the list, so that a stage which may refuse the run comes before the costly ones.
        op_tags={"dagster/priority": str(1 if stage.name in URGENT else -list(STAGES).index(stage.name))},
    )
    def build(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with opened(context.op_execution_context, names) as project:
            builder = Builder(context.op_execution_context, names, specs, project)
            builder.prepare(stage.inputs)
            builder.build(stage)
            summaries = checks.summaries(context, project, builder.runner.campaigns()) if is_checked else []
        yield events.reported(specs[stage.name])
        yield from summaries

    return build
