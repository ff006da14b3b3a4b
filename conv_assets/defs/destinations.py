"""Delivering the audiences in service to the ad platforms and the database.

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
    wait_minutes: float | None = Field(
        default=None, ge=0, description="How long to wait for verdicts. Default: each destination's setting."
    )


def _show(
    context: dg.OpExecutionContext, names: Names, key: str, outcomes: list[destinations.Outcome]
) -> None:
    """A campaign's partition is materialized once all its destinations hold its list. Until then it is observed."""
    shown: dict[str, str] = {}
    for each in outcomes:  # there are two for a platform if the campaign has moved to another account
        shown[each.destination] = f"{shown.get(each.destination, '')} {each.state}: {each.message}".strip()
    event = (
        dg.AssetMaterialization if all(each.state in _ARRIVED for each in outcomes) else dg.AssetObservation
    )
    context.log_event(event(names.key(DELIVERED), partition=key, metadata=shown))


def delivery(names: Names, folder: ConvAssetsResource) -> dg.Definitions:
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
            if (run := History.read(project).in_service) is None:
                raise InputError("Nothing has been published yet. Do `conv-assets run`.")
            outcomes = destinations.deliver(project, config.wait_minutes)
            for line in destinations.summary(
                each for each in outcomes if each.state != "failed"
            ).splitlines():
                log.info("%s", line)
            keys = [audience.name.partition("/")[2] for audience in run.audiences]
            Partitions(context.instance, names).register(keys)
            for key in keys:
                if own := [each for each in outcomes if each.key in (key, None)]:
                    _show(context, names, key, own)
            if failed := [each for each in outcomes if each.state == "failed"]:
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
