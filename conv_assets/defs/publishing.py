"""The two assets that change the output folder."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from conv_assets import publishing
from conv_assets.defs import events, metadata
from conv_assets.defs.building import Builder
from conv_assets.defs.faults import explained
from conv_assets.defs.names import PUBLISHED, WITHDRAWN, Names
from conv_assets.defs.step import opened, step_asset
from conv_assets.defs.withdrawals import withdrawal_observations
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.keys import fingerprint
from conv_assets.publishing.contents import some
from conv_assets.publishing.withholding import CHECK as WITHHELD
from conv_assets.report.notices import HOW_TO_OVERRIDE
from conv_assets.stages.graph import STAGES


class PublishConfig(dg.Config):
    force: bool = Field(
        default=False, description="Publish even if a guard fails or a list has a likely leak."
    )


def _in_service(project: Project, facts: Mapping[str, Any]) -> list[events.Built]:
    run = publishing.History.read(project).in_service
    return [
        events.Built(
            fingerprint(run and run.files),
            metadata.values({**facts, "as_of": run and str(day_date(run.as_of))}),
        )
    ]


def withdrawn_opt_outs(names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    @step_asset(names, specs[WITHDRAWN], op_tags={"dagster/priority": "1"})
    def withdraw(context: dg.AssetExecutionContext) -> Iterator[dg.Output]:
        with opened(step := context.op_execution_context, names) as project:
            events.materialize(
                step, specs[WITHDRAWN], _in_service(project, publishing.withdraw_opt_outs(project))
            )
            for observation in withdrawal_observations(project, names):
                context.log_event(observation)
        yield events.reported(specs[WITHDRAWN])

    return withdraw


def _withheld_check(keys: list[str]) -> dg.AssetCheckResult:
    """Return the result that names the campaigns whose new lists were withheld. It only warns."""
    finding = "No list was withheld."
    if keys:
        finding = f"The new lists of {some(keys)} were withheld, because they fail no_likely_leak. {HOW_TO_OVERRIDE}"
    return dg.AssetCheckResult(
        check_name=WITHHELD,
        passed=not keys,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"finding": finding},
    )


def published_output(names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    guards = [
        dg.AssetCheckSpec(guard, asset=names.key(PUBLISHED), description=description)
        for guard, description in publishing.GUARDS.items()
    ]
    withheld = dg.AssetCheckSpec(
        WITHHELD,
        asset=names.key(PUBLISHED),
        description="No campaign's new list was withheld for a likely leak.",
    )

    @step_asset(names, specs[PUBLISHED], check_specs=[*guards, withheld])
    def publish(context: dg.AssetExecutionContext, config: PublishConfig) -> Iterator[Any]:
        severity = dg.AssetCheckSeverity.WARN if config.force else dg.AssetCheckSeverity.ERROR
        with opened(step := context.op_execution_context, names) as project:
            (builder := Builder(step, names, specs, project)).prepare(STAGES)
            options = builder.runner.options
            candidate = publishing.Candidate.review(project, options.backfill_keys, options.scheduled_for)
            results = [
                dg.AssetCheckResult(
                    check_name=guard,
                    passed=verdict.passed,
                    severity=severity,
                    metadata={"finding": explained(verdict.message, names, project.data)},
                )
                for guard, verdict in candidate.verdicts.items()
            ]
            try:
                facts = publishing.put_in_service(project, candidate, config.force)
            except publishing.Blocked:
                yield from results
                raise
            events.materialize(step, specs[PUBLISHED], _in_service(project, facts))
            builder.note_published(facts["run"])
            builder.note_leaks()
        yield events.reported(specs[PUBLISHED])
        yield from results
        yield _withheld_check(facts["withheld"])

    return publish
