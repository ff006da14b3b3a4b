"""The jobs, the weekly schedule, and the sensor that registers campaigns."""

from contextlib import suppress

import dagster as dg

from conv_assets import ingest, publishing, roster
from conv_assets.basics.errors import InputError
from conv_assets.defs.partitions import drop_placeholder, range_tags, register, scheduled_keys
from conv_assets.defs.resources import OpenProject
from conv_assets.project import Project

_AUDIENCES = dg.AssetSelection.assets("published_output").upstream()

retrain = dg.define_asset_job(
    "retrain", _AUDIENCES, description="Everything, from the input files to the published audiences."
)

backfill_campaigns = dg.define_asset_job(
    "backfill_campaigns",
    dg.AssetSelection.groups("input", "seeds", "models", "results").without_checks()
    - dg.AssetSelection.assets("activity", "pooled_fit")
    | dg.AssetSelection.assets("landing_pages", "campaign_vectors", "evaluation", "published_output"),
    description="Some campaigns, against the stored profiles and pooled fit. Other campaigns stay as they are.",
)


def roster_config(**values: str | None) -> dict:
    return {"ops": {"campaign_roster": {"config": values}}}


@dg.schedule(
    job=retrain,
    cron_schedule="0 6 * * 1",
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
def weekly_retraining(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
    """Mondays at 06:00 UTC: every campaign, new ones too, on the events up to that day."""
    # A tick has a minute, so it reads no input. The run finds the new campaigns, and builds them too.
    day, tags = (
        context.scheduled_execution_time.date().isoformat(),
        range_tags(scheduled_keys(context.instance)),
    )
    return dg.RunRequest(run_key=day, tags=tags, run_config=roster_config(scheduled_for=day))


@dg.op(tags={"dagster/priority": "1"})
def withdraw(shared_project: OpenProject) -> None:
    """Takes those who have said no out of the audiences in service."""
    if faults := publishing.withdraw_opt_outs(shared_project).get("faults"):
        raise InputError(faults)


@dg.op
def find_campaigns(context: dg.OpExecutionContext, shared_project: OpenProject) -> None:
    """Gives each new campaign a partition."""
    register(context.instance, ingest.campaign_ids(shared_project))


@dg.job(
    description="Withdraws new opt-outs and registers new campaigns. It waits for no run, and trains nothing."
)
def follow_input() -> None:
    withdraw()
    find_campaigns()


@dg.sensor(job=follow_input, minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
def register_campaigns(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    """Starts `follow_input` once changed input files have stayed the same for two ticks. It opens no file."""
    try:
        project = Project.open()
        signature = ingest.input_signature(project)
    except InputError as error:
        return dg.SkipReason(str(error))
    drop_placeholder(context.instance)
    if context.cursor == f"{signature} followed":
        return dg.SkipReason("The input has not changed.")
    if context.cursor == signature:
        context.update_cursor(f"{signature} followed")
        return dg.RunRequest()
    if project.store.find(roster.NAME):
        with suppress(OSError, ValueError):  # a run is replacing it, and registers them itself
            register(context.instance, (each.id for each in roster.read_roster(project).campaigns.values()))
    context.update_cursor(signature)
    return dg.SkipReason("The input has changed, and may still be being written.")
