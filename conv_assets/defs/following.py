"""The job and sensor that follow the input between runs, to register new campaigns and withdraw opt-outs."""

import dagster as dg

from conv_assets import ingest, publishing
from conv_assets.defs.names import Names
from conv_assets.defs.partitions import Partitions, ended_keys, stored_campaigns
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.defs.step import opened
from conv_assets.defs.withdrawals import withdrawal_observations
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import campaign_key, fingerprint


def _job(names: Names) -> dg.JobDefinition:
    @dg.op(
        name=names.step("withdraw"), tags={"dagster/priority": "1"}, required_resource_keys={names.resource}
    )
    def withdraw(context: dg.OpExecutionContext) -> None:
        """Takes those who have said no out of the audiences in service."""
        with opened(context, names, builds=False, withdraws=True) as project:
            facts = publishing.withdraw_opt_outs(project, verify=True)
            for observation in withdrawal_observations(project, names):
                context.log_event(observation)
            if "faults" in facts:
                raise InputError(f"Some refusals may not have been honoured. {facts['faults']}")

    @dg.op(name=names.step("find_campaigns"), required_resource_keys={names.resource})
    def find_campaigns(context: dg.OpExecutionContext) -> None:
        """Gives each new campaign a partition, and takes it from those that no table names any more."""
        with opened(context, names, builds=False) as project:
            named = set(map(campaign_key, ingest.campaign_ids(project)))
            partitions = Partitions(context.instance, names)
            partitions.register(named - ended_keys(project))
            partitions.drop(set(partitions.known()) - named)

    @dg.job(name=names.of("follow_input"), executor_def=dg.in_process_executor)
    def follow_input() -> None:
        """Withdraws new opt-outs and registers new campaigns. It waits for no run, and trains nothing."""
        withdraw()
        find_campaigns()

    return follow_input


def following(names: Names, folder: ConvAssetsResource) -> dg.Definitions:
    """Return the job `follow_input` and the sensor that starts it."""
    job = _job(names)

    @dg.sensor(
        name=names.of("register_campaigns"),
        job=job,
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def register_campaigns(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts `follow_input` once changed input files have stayed the same for two ticks. It opens no file.

        A fault in the settings or the input folder counts as a change, so that a failed run shows it.
        """
        partitions = Partitions(context.instance, names)
        campaigns = []
        try:
            project, fault = folder.open_despite_settings()
            signature = fingerprint([ingest.input_signature(project), project.input.children(), fault])
            partitions.drop(ended_keys(project))
            campaigns = stored_campaigns(project)
        except InputError as error:
            signature = fingerprint(error)
        if context.cursor == f"{signature} followed":
            return dg.SkipReason("The input has not changed.")
        if context.cursor == signature:
            context.update_cursor(f"{signature} followed")
            return dg.RunRequest()
        partitions.register(campaign.key for campaign in campaigns if campaign.active)
        partitions.ensure_launchable()
        context.update_cursor(signature)
        return dg.SkipReason("The input has changed, and may still be being written.")

    return dg.Definitions(jobs=[job], sensors=[register_campaigns])
