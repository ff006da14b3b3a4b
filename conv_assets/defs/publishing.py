"""The two assets that change the output folder."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from pydantic import Field

from conv_assets import publishing
from conv_assets.defs import events, metadata, publication_notes
from conv_assets.defs.building import StepBuilder
from conv_assets.defs.faults import explained
from conv_assets.defs.names import PUBLISHED, WITHDRAWN, Names
from conv_assets.defs.step import opened, step_asset
from conv_assets.defs.withdrawals import withdrawal_observations
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError, with_data_option
from conv_assets.project.basics.keys import fingerprint
from conv_assets.publishing.contents import abridged
from conv_assets.publishing.withholding import CHECK as WITHHELD
from conv_assets.report.notices import HOW_TO_OVERRIDE
from conv_assets.stages.graph import STAGES


class PublishConfig(dg.Config):
    """The run config of `published_output`."""

    force: bool = Field(
        default=False, description="Publish even if a guard fails or a list has a likely leak."
    )


def _output_folder(project: Project, facts: Mapping[str, Any]) -> events.Materialization:
    """Return the materialization of the output folder. Its version is that of the files in service."""
    run = publication_notes.run_in_service(project)
    as_of = str(day_date(run.as_of)) if run else None
    return events.Materialization(
        fingerprint(run.files if run else None),
        metadata.from_facts({**facts, "as_of": as_of})
        | {"path": dg.MetadataValue.path(project.output.url())},
    )


def withdrawn_opt_outs(names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    """Return the asset that takes opt-outs out of the audiences in service, early in every run."""

    @step_asset(names, specs, WITHDRAWN, priority=1)
    def withdraw(context: dg.OpExecutionContext) -> Iterator[dg.MaterializeResult]:
        with opened(context, names) as project:
            materialization = _output_folder(project, publishing.withdraw_opt_outs(project))
            for observation in withdrawal_observations(project, names):
                context.log_event(observation)
        yield events.step_result(context, specs[WITHDRAWN], materialization)

    return withdraw


def _withheld_check(keys: list[str]) -> dg.AssetCheckResult:
    """Return the result that names the campaigns whose new lists were withheld. It only warns."""
    finding = "No list was withheld."
    if keys:
        finding = (
            f"The new lists of {abridged(keys)} were withheld, because they fail no_likely_leak. "
            f"{HOW_TO_OVERRIDE}"
        )
    return dg.AssetCheckResult(
        check_name=WITHHELD,
        passed=not keys,
        severity=dg.AssetCheckSeverity.WARN,
        metadata={"finding": finding},
    )


def _guard_results(
    candidate: publishing.Candidate, force: bool, names: Names, project: Project
) -> list[dg.AssetCheckResult]:
    """Return the guards' verdicts as check results. With `force`, a failure only warns."""
    return [
        dg.AssetCheckResult(
            check_name=guard,
            passed=verdict.passed,
            severity=dg.AssetCheckSeverity.WARN if force else dg.AssetCheckSeverity.ERROR,
            metadata={"finding": explained(verdict.message, names, project.data)},
        )
        for guard, verdict in candidate.verdicts.items()
    ]


def published_output(names: Names, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    """Return the asset that puts the stored results in service, with a check for every guard."""
    guards = [
        dg.AssetCheckSpec(guard, asset=names.key(PUBLISHED), description=description)
        for guard, description in publishing.GUARDS.items()
    ]
    withheld = dg.AssetCheckSpec(
        WITHHELD,
        asset=names.key(PUBLISHED),
        description="No campaign's new list was withheld for a likely leak.",
    )

    @step_asset(names, specs, PUBLISHED, check_specs=[*guards, withheld], config=PublishConfig)
    def publish(context: dg.OpExecutionContext) -> Iterator[Any]:
        force = PublishConfig(**context.op_config).force
        with opened(context, names) as project:
            builder = StepBuilder(context, names, specs)
            builder.build_overdue(STAGES)
            options, campaigns = builder.runner.options, builder.runner.campaigns()
            guard_results = []
            try:
                candidate = publishing.Candidate.review(project, options.backfill_keys, options.scheduled_for)
                guard_results = _guard_results(candidate, force, names, project)
                facts = publishing.put_in_service(project, candidate, force)
            except InputError as error:
                refusal = with_data_option(str(error), project.data)
                yield from guard_results
                yield from publication_notes.after_publishing(project, names, campaigns, refusal)
                raise
            yield from publication_notes.after_publishing(project, names, campaigns)
            materialization = _output_folder(project, facts)
        yield events.step_result(context, specs[PUBLISHED], materialization)
        yield from guard_results
        yield _withheld_check(facts["withheld"])

    return publish
