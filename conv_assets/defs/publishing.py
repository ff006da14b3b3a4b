"""The steps that change the output folder."""

from collections.abc import Iterator

import dagster as dg
from pydantic import Field

from conv_assets import publishing
from conv_assets.defs import metadata
from conv_assets.defs.building import asset
from conv_assets.defs.partitions import campaign_partitions, scheduled_for
from conv_assets.defs.resources import OpenProject


@asset(group_name="input", deps=["opt_outs"], op_tags={"dagster/priority": "1"})
def withdrawn_opt_outs(project: OpenProject) -> dg.MaterializeResult:
    """The audiences in service, less those who have said no since, whatever becomes of this run."""
    return dg.MaterializeResult(metadata=metadata.facts(publishing.withdraw_opt_outs(project)))


class PublishConfig(dg.Config):
    force: bool = Field(default=False, description="Publish even if a guard fails.")


def _backfilled(context: dg.AssetExecutionContext) -> list[str] | None:
    """The run's campaigns, if it builds audiences without a pooled fit and resumes no retraining."""
    planned = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}
    if "audience" not in planned or "pooled_fit" in planned or context.job_name == "retrain":
        return None
    if context.has_partition_key:
        return [context.partition_key]
    first, last = (context.run.tags[f"dagster/asset_partition_range_{end}"] for end in ("start", "end"))
    keys = context.instance.get_dynamic_partitions(str(campaign_partitions.name))
    return list(keys[keys.index(first) : keys.index(last) + 1])


@asset(
    group_name="results",
    deps=["report", "audience", "held_out", "withdrawn_opt_outs"],
    check_specs=[dg.AssetCheckSpec(guard, asset="published_output") for guard in publishing.GUARDS],
)
def published_output(
    context: dg.AssetExecutionContext, config: PublishConfig, project: OpenProject
) -> Iterator[dg.AssetCheckResult | dg.MaterializeResult]:
    """The `output/` folder: audiences, tables and the report, replaced together or not at all."""
    candidate = publishing.Candidate.review(project, _backfilled(context), scheduled_for(context.run))
    severity = dg.AssetCheckSeverity.WARN if config.force else dg.AssetCheckSeverity.ERROR
    for guard, verdict in candidate.verdicts.items():
        shown = {"finding": verdict.message}
        yield dg.AssetCheckResult(check_name=guard, passed=verdict.passed, severity=severity, metadata=shown)
    yield dg.MaterializeResult(
        metadata=metadata.facts(publishing.put_in_service(project, candidate, config.force))
    )
