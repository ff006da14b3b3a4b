"""The asset checks of the input tables, of every campaign's evaluation, and of the tracking of responses."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from conv_assets import ingest
from conv_assets.defs.faults import explained
from conv_assets.defs.names import Names
from conv_assets.defs.step import opened
from conv_assets.evaluation.checks import check_descriptions, stored_checks
from conv_assets.project import Project, tables
from conv_assets.publishing.contents import abridged
from conv_assets.publishing.feed import input_findings
from conv_assets.response import ResponseFacts
from conv_assets.roster import Campaign
from conv_assets.stages import graph

CHECKED_ASSET = graph.evaluation.name
"""The asset on whose partitions the campaigns' checks are shown."""
_TRACKING_CHECK = "responses_are_tracked"
_SEVERITY = {"error": dg.AssetCheckSeverity.ERROR, "warning": dg.AssetCheckSeverity.WARN}


def input_checks(names: Names) -> dg.AssetChecksDefinition:
    """Return the checks that `conv-assets check` makes. Several compare tables, so all wait for every table."""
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


def tracking_spec(names: Names) -> dg.AssetCheckSpec:
    """Return the spec of the check that names the outages of click trackers and conversion tags."""
    return dg.AssetCheckSpec(
        _TRACKING_CHECK,
        asset=names.key(graph.response_evaluation.name),
        description="No campaign has days on which nearly all its clicks, or the conversions after them, are missing.",
    )


def tracking_result(project: Project) -> dg.AssetCheckResult:
    """Return that check's result for the stored `response_evaluation`."""
    outages = ResponseFacts.of(project.store.get(graph.response_evaluation.name)).outages
    finding = "No day's responses are missing."
    if outages:
        finding = (
            f"{'; '.join(outages)}. Those days were left out of the response models. Test the tracker or the tag, "
            "and add the missing events if they can be had."
        )
    return dg.AssetCheckResult(
        check_name=_TRACKING_CHECK,
        passed=not outages,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"finding": finding},
    )


def campaign_specs(names: Names) -> list[dg.AssetCheckSpec]:
    """Return the specs of the campaigns' checks, without importing any plug-in."""
    asset = names.key(CHECKED_ASSET)
    return [
        dg.AssetCheckSpec(name, asset=asset, description=description, partitions_def=names.partitions)
        for name, description in check_descriptions().items()
    ]


def campaign_results(names: Names, project: Project, key: str) -> list[Any]:
    """Return the events that record one campaign's check results on its own partition."""
    return [
        dg.AssetCheckEvaluation(
            names.key(CHECKED_ASSET),
            check.name,
            check.passed,
            metadata={"finding": check.message},
            severity=dg.AssetCheckSeverity.WARN,
            partition=key,
        )
        for check in stored_checks(project, key)
    ]


def summaries(
    context: dg.OpExecutionContext, project: Project, campaigns: list[Campaign]
) -> list[dg.AssetCheckResult]:
    """Return the one result per check that Dagster requires of a step, which names the campaigns that fail.

    In a run launched for one partition it lands on that partition, and so speaks of that campaign alone.
    """
    if context.has_partition_key:
        campaigns = [campaign for campaign in campaigns if campaign.key == context.partition_key] or campaigns
    checks_by_key = {
        campaign.key: {check.name: check for check in stored_checks(project, campaign.key)}
        for campaign in campaigns
    }
    results = []
    for name in check_descriptions():
        failed = [key for key, checks in checks_by_key.items() if not checks[name].passed]
        if len(campaigns) == 1:
            finding = checks_by_key[campaigns[0].key][name].message
        elif failed:
            finding = f"{len(failed)} of {len(campaigns)} campaigns fail: {abridged(failed)}"
        else:
            finding = "Every campaign passes."
        results.append(
            dg.AssetCheckResult(
                check_name=name,
                passed=not failed,
                severity=dg.AssetCheckSeverity.WARN,
                metadata={"finding": finding},
            )
        )
    return results
