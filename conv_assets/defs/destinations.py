"""Delivers the audiences in service to the ad platforms and the database.

This is a job of its own, which "Materialize all" does not start. A platform takes half an hour or more over its
verdict, which must not hold up a run, and an opt-out or a rollback must reach the platforms when no run has published.
"""

import time

import dagster as dg
from pydantic import Field

from conv_assets.defs.names import DELIVERED, PUBLISHED, Names
from conv_assets.defs.partitions import Partitions
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.defs.step import opened, step_job
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.publishing import History, destinations

_SENSOR_WAIT_MINUTES = 50
"""Less than the hour after which the sensor starts the next run, so that runs do not pile up."""
_ARRIVED = ("delivered", "partial")


class DeliveryConfig(dg.Config):
    """The run config of the job `deliver`."""

    wait_minutes: float | None = Field(
        default=None, ge=0, description="How long to wait for verdicts. Default: each destination's setting."
    )


def _report_campaign(
    context: dg.OpExecutionContext, names: Names, key: str, outcomes: list[destinations.DeliveryOutcome]
) -> None:
    """Materialize a campaign's partition if all its destinations hold its list, and otherwise observe it."""
    messages: dict[str, list[str]] = {}
    for outcome in outcomes:  # A platform has two if the campaign has moved to another account.
        messages.setdefault(outcome.destination, []).append(f"{outcome.state}: {outcome.message}".strip())
    metadata = {destination: " ".join(lines) for destination, lines in messages.items()}
    has_arrived = all(outcome.state in _ARRIVED for outcome in outcomes)
    event_type = dg.AssetMaterialization if has_arrived else dg.AssetObservation
    context.log_event(event_type(names.key(DELIVERED), partition=key, metadata=metadata))


def delivery(names: Names, folder: ConvAssetsResource) -> dg.Definitions:
    """Return the asset `delivered_audience`, the job `deliver` and the sensor that starts it."""
    spec = dg.AssetSpec(
        names.key(DELIVERED),
        deps=[names.key(PUBLISHED)],
        description="The campaign's list on each configured platform, kept equal to the published one, and the "
        f"verdict on it. The job `{names.of('deliver')}` does that, for all campaigns at once.",
        group_name=names.of("destinations"),
        partitions_def=names.partitions,
    )

    @step_job(names, "deliver", DELIVERED)
    def job(context: dg.OpExecutionContext, config: DeliveryConfig) -> None:
        """Brings the ad platforms and the database in line with the audiences in service."""
        with opened(context, names, builds=False, withdraws=True) as project:
            run = History.read(project).in_service
            if run is None:
                raise InputError("Nothing has been published yet. Do `conv-assets run`.")
            outcomes = destinations.deliver(project, config.wait_minutes)
            not_failed = [outcome for outcome in outcomes if outcome.state != "failed"]
            for line in destinations.summary(not_failed).splitlines():
                log.info("%s", line)
            keys = [audience.name.partition("/")[2] for audience in run.audiences]
            Partitions(context.instance, names).register(keys)
            for key in keys:
                if campaign_outcomes := [outcome for outcome in outcomes if outcome.key in (key, None)]:
                    _report_campaign(context, names, key, campaign_outcomes)
            if failed := [outcome for outcome in outcomes if outcome.state == "failed"]:
                raise InputError(
                    f"The audiences are published, but not all were delivered.\n{destinations.summary(failed)}"
                )

    @dg.sensor(
        name=names.of("deliver_changes"),
        job=job,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def deliver_changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Delivers when the audiences in service have changed, and then hourly until every verdict has come."""
        try:
            work = destinations.outstanding(folder.open_despite_settings()[0])
        except InputError as error:
            return dg.SkipReason(str(error))
        if work is None:
            return dg.SkipReason("There is nothing to deliver.")
        config = {names.step(DELIVERED): DeliveryConfig(wait_minutes=_SENSOR_WAIT_MINUTES)}
        return dg.RunRequest(run_key=f"{work}-{int(time.time() // 3600)}", run_config=dg.RunConfig(config))

    return dg.Definitions(assets=[spec], jobs=[job], sensors=[deliver_changes])
