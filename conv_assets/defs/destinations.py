"""Delivering the audiences in service to the ad platforms and the database.

This is a job of its own, outside `retrain`. A platform takes half an hour or more over its verdict, which
must not hold up a run, and an opt-out or a rollback must reach the platforms when no run has published.
"""

import time
from collections.abc import Iterator
from typing import Any

import dagster as dg
from pydantic import Field

from conv_assets import destinations
from conv_assets.basics.errors import InputError
from conv_assets.basics.progress import log
from conv_assets.defs.building import campaign_asset
from conv_assets.defs.partitions import campaign_partitions, range_tags, register
from conv_assets.defs.resources import OpenProject
from conv_assets.project import Project
from conv_assets.publishing import History

_CHECK = "destinations_accepted"
_SENSOR_WAIT_MINUTES = 50
"""Less than the hour after which the sensor starts the next run, so that runs do not pile up."""


class DeliveryConfig(dg.Config):
    wait_minutes: float | None = Field(
        default=None, ge=0, description="How long to wait for verdicts. Default: each destination's setting."
    )


def _finding(outcomes: list[destinations.Outcome]) -> tuple[bool, dict[str, str]]:
    """Whether nothing was refused, and the check's metadata."""
    faults = destinations.summary([each for each in outcomes if each.state in ("failed", "partial")])
    return not faults, {"finding": faults or "Nothing was refused."}


@campaign_asset(
    group_name="destinations",
    deps=["published_output"],
    check_specs=[dg.AssetCheckSpec(_CHECK, asset="delivered_audience", partitions_def=campaign_partitions)],
    dagster_type=dg.Nothing,
)
def delivered_audience(
    context: dg.AssetExecutionContext, config: DeliveryConfig, shared_project: OpenProject
) -> Iterator[Any]:
    """The campaign's list on each configured platform, kept equal to the published one, and the verdict on it.

    Whichever partitions are selected, every list is brought up to date: no opt-out is left for later.
    """
    outcomes = destinations.deliver(shared_project, config.wait_minutes)
    failed = [each for each in outcomes if each.state == "failed"]
    for line in destinations.summary(each for each in outcomes if each.state != "failed").splitlines():
        log.info("%s", line)
    by_key = {key: [each for each in outcomes if each.key in (key, None)] for key in context.partition_keys}
    for key, own in by_key.items():
        shown: dict[str, str] = {} if own else {"status": "No destination is configured for this campaign."}
        for each in own:  # there are two for a platform if the campaign has moved to another account
            shown[each.destination] = (
                f"{shown.get(each.destination, '')} {each.state}: {each.message}".strip()
            )
        context.add_asset_metadata(shown, partition_key=key)
    yield dg.MaterializeResult()

    asset, warn = dg.AssetKey("delivered_audience"), dg.AssetCheckSeverity.WARN
    for key, own in () if context.has_partition_key else by_key.items():
        yield dg.AssetCheckEvaluation(asset, _CHECK, *_finding(own), severity=warn, partition=key)
    passed, finding = _finding(by_key[context.partition_key] if context.has_partition_key else outcomes)
    yield dg.AssetCheckResult(check_name=_CHECK, passed=passed, severity=warn, metadata=finding)
    if failed:
        raise InputError(
            f"The audiences are published, but not all were delivered.\n{destinations.summary(failed)}"
        )


def partition_keys(instance: dg.DagsterInstance, project: Project) -> list[str]:
    """Every campaign's key, with those in service registered even if this instance has seen no run."""
    run = History.read(project).in_service
    return register(instance, [audience.meta["key"] for audience in run.audiences] if run else [])


job = dg.define_asset_job(
    "deliver", [delivered_audience], description="Bring the ad platforms and the database up to date."
)


@dg.sensor(job=job, minimum_interval_seconds=60, default_status=dg.DefaultSensorStatus.RUNNING)
def deliver_changes(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    """Delivers when the audiences in service have changed, and then hourly until every verdict has come."""
    try:
        work = destinations.outstanding(project := Project.open())
    except InputError as error:
        return dg.SkipReason(str(error))
    if work is None or not (keys := partition_keys(context.instance, project)):
        return dg.SkipReason("There is nothing to deliver.")
    return dg.RunRequest(
        run_key=f"{work}-{int(time.time() // 3600)}",
        tags=range_tags(keys),
        run_config=dg.RunConfig({"delivered_audience": DeliveryConfig(wait_minutes=_SENSOR_WAIT_MINUTES)}),
    )
