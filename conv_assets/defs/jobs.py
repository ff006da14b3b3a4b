"""The jobs, the weekly schedule, and the sensor that registers campaigns."""

import dagster as dg

from conv_assets import ingest
from conv_assets.defs.partitions import range_tags, register
from conv_assets.errors import InputError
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
    try:
        keys = register(context.instance, ingest.campaign_ids(Project.open()))
    except InputError:  # the run fails at the faulty table, but still withdraws opt-outs
        if not (keys := register(context.instance, [])):
            raise
    day = context.scheduled_execution_time.date().isoformat()
    return dg.RunRequest(run_key=day, tags=range_tags(keys), run_config=roster_config(scheduled_for=day))


@dg.sensor(minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING)
def register_campaigns(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Gives each new campaign a partition when the input changes. It starts no run."""
    try:
        project = Project.open()
        signature = ingest.input_signature(project)
        if signature == context.cursor:
            return dg.SkipReason("The input has not changed.")
        keys = register(context.instance, ingest.campaign_ids(project))
    except InputError as error:
        return dg.SkipReason(str(error))
    context.update_cursor(signature)
    return dg.SkipReason(f"{len(keys)} campaigns are registered.")
