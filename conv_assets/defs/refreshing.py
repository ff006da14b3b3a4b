"""The job `refresh` with its daily schedule, and the sensor that shows what commands have put in service.

The job has one step, which calls the runner as `conv-assets refresh` does. It records observations and no
materializations: new versions of the profiles would mark every model as unsynced, although they are meant to stay.
"""

from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from conv_assets import publishing
from conv_assets.defs import metadata
from conv_assets.defs.faults import explained
from conv_assets.defs.names import PUBLISHED, REFRESH_STEP, Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.plan import RosterConfig
from conv_assets.defs.publication_notes import NOTED_ASSETS, run_in_service
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.defs.step import opened, step_job
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date, parse_day
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.publishing import Run, refresh
from conv_assets.report.advice import recommendations
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from conv_assets.stages.frozen import REFRESHED
from conv_assets.stages.options import RunOptions
from conv_assets.stages.runner import Runner


class RefreshConfig(RosterConfig):
    """The run config of the job `refresh`."""

    force: bool = Field(default=False, description="Publish even if a guard fails.")


def _note(run: Run, key: str | None) -> str:
    """Say whether the figures beside this note are those of the list in service. `key` is the list's campaign."""
    if key in run.withheld_keys:
        return "No, the new list was withheld."
    if key in run.waiting:
        return f"No new list was drawn, since {run.waiting[key]}."
    if run.as_of > run.trained_as_of:
        return f"In service as run {run.number}. {refresh.describe_age(run.trained_as_of, run.as_of)}"
    return f"In service as run {run.number}."


def service_observations(project: Project, names: Names, run: Run) -> Iterator[dg.AssetObservation]:
    """Yield the figures of the run in service for every asset that a refresh builds or that is published."""
    view = run.seen_from(project)
    campaigns = read_roster(view).active
    advice = recommendations(view, campaigns, run.leaks)
    for stage in graph.STAGES.values():
        if not stage.kept or stage.name not in REFRESHED | NOTED_ASSETS:
            continue
        for campaign in campaigns if stage.per_campaign else [None]:
            key = campaign.key if campaign else None
            artifact = run.artifacts.get(stage.artifact_name(campaign))
            notes = metadata.describe(view, stage, artifact, campaign) if artifact else {}
            if key and stage.name == graph.audience.name:
                notes |= {"published": _note(run, key)} | metadata.recommendation(advice[key])
            elif artifact:
                notes["published"] = _note(run, None)
            if notes:
                yield dg.AssetObservation(names.key(stage.name), partition=key, metadata=notes)
    days = {"as_of": str(day_date(run.as_of)), "trained_as_of": str(day_date(run.trained_as_of))}
    counts = {"run": run.number, "audiences": len(run.audiences), "files": len(run.files)}
    yield dg.AssetObservation(names.key(PUBLISHED), metadata=counts | days)


def _log_guards(
    context: dg.OpExecutionContext,
    names: Names,
    project: Project,
    candidate: publishing.Candidate,
    force: bool,
) -> None:
    for guard, verdict in candidate.verdicts.items():
        evaluation: Any = dg.AssetCheckEvaluation(
            names.key(PUBLISHED),
            guard,
            verdict.passed,
            metadata={"finding": explained(verdict.message, names, project.data)},
            severity=dg.AssetCheckSeverity.WARN if force else dg.AssetCheckSeverity.ERROR,
        )
        context.log_event(evaluation)


def _job(names: Names) -> dg.JobDefinition:
    @step_job(names, "refresh", REFRESH_STEP)
    def job(context: dg.OpExecutionContext, config: RefreshConfig) -> None:
        """Reads the new events, and publishes new audiences from the models in service. It fits nothing."""
        with opened(context, names) as project:
            options = RunOptions.refresh(parse_day(config.as_of), parse_day(config.scheduled_for))
            candidate = Runner(project, options).run_and_review()
            _log_guards(context, names, project, candidate, config.force)
            is_new = publishing.put_in_service(project, candidate, config.force)["is_new"]
            run = refresh.run_to_refresh(project)
            log.info("%s", f"Published as run {run.number}." if is_new else "Nothing has changed.")
            for sentence in refresh.describe_pending(project, run):
                log.warning("%s", sentence)
            if _shown_run(context.instance, names) != run.number:
                Partitions(context.instance, names).register(_active_keys(project, run))
                for observation in service_observations(project, names, run):
                    context.log_event(observation)

    return job


def _active_keys(project: Project, run: Run) -> list[str]:
    return [campaign.key for campaign in read_roster(run.seen_from(project)).active]


def _shown_run(instance: dg.DagsterInstance, names: Names) -> object:
    """Return the number of the run that the UI shows as in service, or None if it shows none."""
    key = names.key(PUBLISHED)
    records = [
        *instance.fetch_materializations(key, limit=1).records,
        *instance.fetch_observations(key, limit=1).records,
    ]
    latest = max(records, key=lambda record: record.storage_id, default=None)
    event = latest and (latest.asset_materialization or latest.asset_observation)
    return event.metadata["run"].value if event and "run" in event.metadata else None


def _daily(
    names: Names, folder: ConvAssetsResource, job: dg.JobDefinition, cron: str
) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=names.of("daily_refresh"),
        job=job,
        cron_schedule=cron,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def daily_refresh(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Every campaign that has a model in service, on the events up to the scheduled day."""
        if run_in_service(folder.open_despite_settings()[0]) is None:
            return dg.SkipReason("There are no models in service yet.")
        tick = context.scheduled_execution_time
        config = {names.step(REFRESH_STEP): RefreshConfig(scheduled_for=tick.date().isoformat())}
        return dg.RunRequest(run_key=tick.isoformat(), run_config=dg.RunConfig(config))

    return daily_refresh


def _sensor(names: Names, folder: ConvAssetsResource) -> dg.SensorDefinition:
    @dg.sensor(name=names.of("show_service"), default_status=dg.DefaultSensorStatus.RUNNING)
    def show_service(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        """Shows the figures of a run that `conv-assets refresh` or `rollback` has put in service outside Dagster."""
        try:
            project = folder.open_despite_settings()[0]
            run = run_in_service(project)
            if run is None or _shown_run(context.instance, names) == run.number:
                return dg.SkipReason("The UI shows the run in service.")
            Partitions(context.instance, names).register(_active_keys(project, run))
            return dg.SensorResult(asset_events=list(service_observations(project, names, run)))
        except (
            InputError,
            OSError,
        ) as error:  # A run may just have removed the files. The next tick tries again.
            return dg.SkipReason(str(error))

    return show_service


def refreshing(names: Names, folder: ConvAssetsResource, schedule: str | None) -> dg.Definitions:
    """Return the job `refresh`, its schedule if there is a cron line for it, and the sensor `show_service`."""
    job = _job(names)
    schedules = [_daily(names, folder, job, schedule)] if schedule else None
    return dg.Definitions(jobs=[job], schedules=schedules, sensors=[_sensor(names, folder)])
