"""Following the input between runs: new campaigns get a partition, and opt-outs leave the audiences at once."""

import dagster as dg

from conv_assets import ingest, publishing
from conv_assets.basics.errors import InputError
from conv_assets.basics.keys import campaign_key
from conv_assets.defs.names import Names
from conv_assets.defs.partitions import Partitions, ended_keys, stored_campaigns
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.defs.step import opened


def _job(names: Names) -> dg.JobDefinition:
    @dg.op(
        name=names.step("withdraw"), tags={"dagster/priority": "1"}, required_resource_keys={names.resource}
    )
    def withdraw(context: dg.OpExecutionContext) -> None:
        """Takes those who have said no out of the audiences in service."""
        with opened(context, names, builds=False) as project:
            if faults := publishing.withdraw_opt_outs(project).get("faults"):
                raise InputError(faults)

    @dg.op(name=names.step("find_campaigns"), required_resource_keys={names.resource})
    def find_campaigns(context: dg.OpExecutionContext) -> None:
        """Gives each new campaign a partition, and takes it from those that no table names any more."""
        with opened(context, names, builds=False) as project:
            named, partitions = (
                set(map(campaign_key, ingest.campaign_ids(project))),
                Partitions(context.instance, names),
            )
            partitions.register(named - ended_keys(project))
            partitions.drop(set(partitions.known()) - named)

    @dg.job(name=names.of("follow_input"), executor_def=dg.in_process_executor)
    def follow_input() -> None:
        """Withdraws new opt-outs and registers new campaigns. It waits for no run, and trains nothing."""
        withdraw()
        find_campaigns()

    return follow_input


def following(names: Names, folder: ConvAssetsResource) -> dg.Definitions:
    @dg.sensor(
        name=names.of("register_campaigns"),
        job=(job := _job(names)),
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def register_campaigns(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Starts `follow_input` once changed input files have stayed the same for two ticks. It opens no file."""
        try:
            project = folder.open()
            signature = ingest.input_signature(project)
        except InputError as error:
            return dg.SkipReason(str(error))
        (partitions := Partitions(context.instance, names)).drop(ended_keys(project))
        if context.cursor == f"{signature} followed":
            return dg.SkipReason("The input has not changed.")
        if context.cursor == signature:
            context.update_cursor(f"{signature} followed")
            return dg.RunRequest()
        partitions.register(each.key for each in stored_campaigns(project) if each.active)
        context.update_cursor(signature)
        return dg.SkipReason("The input has changed, and may still be being written.")

    return dg.Definitions(jobs=[job], sensors=[register_campaigns])
