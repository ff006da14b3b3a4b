"""The input tables, their checks, and the roster of campaigns."""

from collections.abc import Iterator
from datetime import date

import dagster as dg
from pydantic import Field

from conv_assets import ingest, publishing, tables
from conv_assets.audiences import build_opt_outs, check_overrides
from conv_assets.basics.days import day_date
from conv_assets.basics.errors import InputError
from conv_assets.defs import metadata
from conv_assets.defs.building import asset
from conv_assets.defs.partitions import register
from conv_assets.defs.resources import OpenProject
from conv_assets.project import Project
from conv_assets.publishing.feed import input_findings
from conv_assets.roster import build_roster, read_roster
from conv_assets.stages.graph import STAGES
from conv_assets.store import Artifact

_DESCRIPTIONS = {
    "activity": "One row per thing a user did: page views, searches, purchases. Clean, typed and without repeats.",
    "ad_events": "One row per view, click or conversion, each with its campaign. Goals add conversions from activity.",
    "creatives": "One row per campaign and creative, with its text and landing URL.",
    "campaigns": "One row per campaign that has a name, a bid or settings of its own. Optional.",
    "users": "One row per user with demographics, or with contact data for export. Optional.",
    "opt_outs": "One row per id kept from training and audiences: listed now or earlier, or linked to one that is.",
}


def _opt_outs(project: Project) -> Artifact:
    try:
        return build_opt_outs(project)
    except InputError:  # the next step will not run, but consent may have been withdrawn
        publishing.withdraw_opt_outs(project)
        raise


def _input_table(name: str) -> dg.AssetsDefinition:
    urgent = name == "opt_outs"  # read first and in this process, so that nothing can hold it up
    tags = {"dagster/priority": str(int(urgent))}

    deps = list(STAGES[name].inputs)

    @asset(
        name=name,
        group_name="input",
        deps=deps,
        description=_DESCRIPTIONS[name],
        kinds={"duckdb"},
        op_tags=tags,
    )
    def input_table(project: OpenProject) -> dg.MaterializeResult:
        artifact = _opt_outs(project) if urgent else ingest.TABLE_STAGES[name](project)
        rows = tables.event_slices(project, name)[-1] if "slices" in artifact.meta else artifact
        file = next(file for file in rows.folder.files() if file.startswith("rows"))
        shown = metadata.table(rows, file)
        return dg.MaterializeResult(metadata=metadata.facts(artifact.meta) | shown)

    return input_table


input_tables = [_input_table(name) for name in tables.SCHEMAS]


@dg.multi_asset_check(
    specs=[
        dg.AssetCheckSpec(
            check, asset=table, additional_deps=[other for other in tables.SCHEMAS if other != table]
        )
        for table, checks in ingest.CHECKS.items()
        for check in checks
    ],
    can_subset=True,
)
def input_checks(
    context: dg.AssetCheckExecutionContext, project: OpenProject
) -> Iterator[dg.AssetCheckResult]:
    for finding in input_findings(project):
        if dg.AssetCheckKey(dg.AssetKey(finding.table), finding.name) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(
                asset_key=finding.table,
                check_name=finding.name,
                passed=finding.passed,
                severity=dg.AssetCheckSeverity.ERROR
                if finding.severity == "error"
                else dg.AssetCheckSeverity.WARN,
                metadata={"finding": finding.message},
            )


class RosterConfig(dg.Config):
    as_of: str | None = Field(
        default=None,
        description="Use events before this day, YYYY-MM-DD. Default: the day after the logs end.",
    )
    scheduled_for: str | None = Field(
        default=None, description="Set by the schedule: the latest as-of day allowed."
    )


def parse_day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write it as YYYY-MM-DD.") from None


@asset(group_name="input", deps=["ad_events", "creatives", "campaigns"])
def campaign_roster(
    context: dg.AssetExecutionContext, config: RosterConfig, project: OpenProject
) -> dg.MaterializeResult:
    """One row per campaign that any table names, and the run's as-of day. A backfill keeps the stored day."""
    as_of, planned = (
        parse_day(config.as_of),
        {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys},
    )
    if "seed_set" in planned and "user_profiles" not in planned:
        stored = day_date(project.store.get("user_profiles").meta["as_of"])
        if as_of not in (None, stored):
            raise InputError(
                f"A backfill uses the stored pooled fit, which is as of {stored}. For {as_of}, run all campaigns."
            )
        as_of = stored
    artifact = build_roster(project, as_of, parse_day(config.scheduled_for))
    roster = read_roster(project)
    check_overrides(project, roster.active)
    register(context.instance, (campaign.id for campaign in roster.campaigns.values()))
    return dg.MaterializeResult(metadata=metadata.describe(artifact))
