"""The asset checks of the input tables, and of each campaign's evaluation."""

from collections.abc import Iterator

import dagster as dg

from conv_assets import ingest
from conv_assets.defs import events
from conv_assets.defs.faults import explained
from conv_assets.defs.names import Names
from conv_assets.defs.step import opened
from conv_assets.evaluation.checks import CHECKS, stored_checks
from conv_assets.project import Project, tables
from conv_assets.project.basics.progress import tracked
from conv_assets.publishing.contents import some
from conv_assets.publishing.feed import input_findings
from conv_assets.roster import Campaign
from conv_assets.stages import graph

_SEVERITY = {"error": dg.AssetCheckSeverity.ERROR, "warning": dg.AssetCheckSeverity.WARN}


def input_checks(names: Names) -> dg.AssetChecksDefinition:
    """What `conv-assets check` finds. Several checks compare tables, so each waits for all six."""
    specs = [
        dg.AssetCheckSpec(
            check,
            asset=names.key(table),
            description=description,
            additional_deps=[names.key(other) for other in tables.SCHEMAS if other != table],
        )
        for table, checks in ingest.CHECKS.items()
        for check, description in checks.items()
    ]

    @dg.multi_asset_check(
        name=names.step("input_checks"), specs=specs, can_subset=True, required_resource_keys={names.resource}
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with opened(context.op_execution_context, names) as project:
            findings = input_findings(project)
        for finding in findings:
            if dg.AssetCheckKey(names.key(finding.table), finding.name) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=names.key(finding.table),
                    check_name=finding.name,
                    passed=finding.passed,
                    severity=_SEVERITY[finding.severity],
                    metadata={"finding": explained(finding.message, names, project.data)},
                )

    return check


def campaign_specs(names: Names) -> list[dg.AssetCheckSpec]:
    asset = names.key(graph.evaluation.name)
    return [
        dg.AssetCheckSpec(name, asset=asset, description=check.description, partitions_def=names.partitions)
        for name, check in CHECKS.items()
    ]


def report_campaigns(
    context: dg.OpExecutionContext, names: Names, project: Project, campaigns: list[Campaign]
) -> None:
    """Put each campaign's results on its own partition."""
    results = (
        (campaign.key, check.name, check.passed, check.message)
        for campaign in tracked(campaigns, len(campaigns), "Recording checks in Dagster")
        for check in stored_checks(project, campaign.key)
    )
    events.check_partitions(context, names.key(graph.evaluation.name), results)


def summaries(
    context: dg.AssetExecutionContext, project: Project, campaigns: list[Campaign]
) -> list[dg.AssetCheckResult]:
    """The one result of each check that Dagster asks of a step.

    In a run launched for one partition it lands on that partition, and so speaks of that campaign alone.
    """
    if context.has_partition_key:
        campaigns = [each for each in campaigns if each.key == context.partition_key] or campaigns
    found, results = {each.key: stored_checks(project, each.key) for each in campaigns}, []
    for position, name in enumerate(CHECKS):
        checks = {key: own[position] for key, own in found.items()}
        failed = [key for key, check in checks.items() if not check.passed]
        finding = (
            f"{len(failed)} of {len(checks)} campaigns fail: {some(failed)}"
            if failed
            else "Every campaign passes."
        )
        if len(checks) == 1:
            [finding] = (check.message for check in checks.values())
        results.append(
            dg.AssetCheckResult(
                check_name=name,
                passed=not failed,
                severity=_SEVERITY["warning"],
                metadata={"finding": finding},
            )
        )
    return results
