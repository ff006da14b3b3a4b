"""The jobs that train and publish, and what starts them."""

from collections.abc import Mapping

import dagster as dg

from conv_assets.defs.events import DATA_VERSION_TAG
from conv_assets.defs.instance import find_runs
from conv_assets.defs.names import Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.plan import roster_config
from conv_assets.project import tables
from conv_assets.project.basics.keys import fingerprint
from conv_assets.stages.graph import STAGES

_AUTOMATED = "dagster/auto_materialize"


def _job(
    names: Names, name: str, selection: dg.AssetSelection, description: str
) -> "dg.UnresolvedAssetJobDefinition":
    # Steps share one process: the engine spreads the work inside each.
    return dg.define_asset_job(
        names.of(name), selection, description=description, executor_def=dg.in_process_executor
    )


def training(names: Names, specs: Mapping[str, dg.AssetSpec], schedule: str | None) -> dg.Definitions:
    """Return the jobs `retrain` and `backfill_campaigns`, and the schedule and sensor that start the former."""
    everything = dg.AssetSelection.assets(*(spec.key for spec in specs.values()))
    left_alone = dg.AssetSelection.assets(
        *(names.key(name) for name, stage in STAGES.items() if not stage.in_backfill)
    )
    input_checks = dg.AssetSelection.checks_for_assets(*map(names.key, tables.SCHEMAS))
    retrain = _job(
        names,
        "retrain",
        everything,
        "Everything, from the input files to the published audiences of ALL campaigns, whichever partitions you "
        f"select. If there is none to select yet, the sensor {names.of('register_campaigns')} adds them in a minute.",
    )
    backfill = _job(
        names,
        "backfill_campaigns",
        everything - left_alone - input_checks,
        "Some campaigns, against the stored profiles and pooled fit. Other campaigns stay as they are.",
    )
    automated = [spec.key for spec in specs.values() if spec.automation_condition]
    return dg.Definitions(
        jobs=[retrain, backfill],
        schedules=[_weekly(names, retrain, schedule)] if schedule else None,
        sensors=[_on_change(names, retrain, automated)] if automated else None,
    )


def _weekly(names: Names, retrain: "dg.UnresolvedAssetJobDefinition", cron: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=names.of("weekly_retraining"),
        job=retrain,
        cron_schedule=cron,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def weekly_retraining(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        """Every campaign, new ones too, on the events up to the scheduled day."""
        # A tick has a minute, so it reads no input. The run finds the new campaigns, and builds them too.
        tick = context.scheduled_execution_time
        return dg.RunRequest(
            run_key=tick.isoformat(),
            tags=Partitions(context.instance, names).everything(),
            run_config=roster_config(names, scheduled_for=tick.date().isoformat()),
        )

    return weekly_retraining


def _on_change(
    names: Names, retrain: "dg.UnresolvedAssetJobDefinition", automated: list[dg.AssetKey]
) -> dg.SensorDefinition:
    @dg.sensor(name=names.of("retrain_on_change"), job=retrain, default_status=dg.DefaultSensorStatus.RUNNING)
    def retrain_on_change(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Retrains once the automation condition has read tables again, if their content has changed.

        Dagster's automation would cut the rest of the graph into several runs, between which weeks could mix.
        """
        instance = context.instance
        latest = [entry for entry in map(instance.get_latest_materialization_event, automated) if entry]
        runs = (
            find_runs(instance, dg.RunsFilter(run_ids=[entry.run_id for entry in latest])) if latest else []
        )
        if not any(_AUTOMATED in run.tags for run in runs) or not all(run.is_finished for run in runs):
            return dg.SkipReason("No table is waiting to be trained on.")
        events = filter(None, (entry.asset_materialization for entry in latest))
        versions = sorted((event.tags or {}).get(DATA_VERSION_TAG, "") for event in events)
        return dg.RunRequest(run_key=fingerprint(versions), tags=Partitions(instance, names).everything())

    return retrain_on_change
