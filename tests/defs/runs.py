"""Starting runs as the command line and the UI do, and reading what the UI would show."""

import sys
from contextlib import contextmanager

import dagster as dg
import pandas as pd
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.definitions.partitions.context import partition_loading_context
from dagster._core.loader import LoadingContextForTest

from conv_assets import cli
from conv_assets.definitions import defs
from conv_assets.defs.names import Names
from conv_assets.defs.partitions import Partitions

NEW = "Été, 50% | [b]off/now"


def sense(sensor, instance):
    """One tick. A context that is left open would later make its instance Dagster's current one again."""
    with dg.build_sensor_context(instance) as context:
        return sensor(context)


def command(*args):
    """The exit status, or the message that stands for a failure."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["conv-assets", *map(str, args)])
        patch.setenv("DAGSTER_HOME", "")
        patch.setenv("CONV_ASSETS_DATA", "")
        cli.main()
    return stop.value.code


def add_campaign(data):
    path = data / "input" / "creatives.csv"
    new = pd.DataFrame({"campaign_id": [NEW], "creative_id": ["new"], "text": ["Tents and sleeping bags"]})
    pd.concat([pd.read_csv(path), new]).to_csv(path, index=False)


class UI:
    """The buttons of a data folder's UI, and its answers."""

    def __init__(self, instance):
        self.instance, self.partitions = instance, Partitions(instance, Names())
        self.graph = defs.resolve_asset_graph()

    def materialize(self, selection, key=None, tags=None):
        """As the lineage page does."""
        keys = (
            dg.AssetSelection.from_string(selection).resolve(self.graph)
            & self.graph.materializable_asset_keys
        )
        job = defs.resolve_implicit_global_asset_job_def()
        return job.execute_in_process(
            instance=self.instance,
            asset_selection=list(keys),
            partition_key=key,
            tags=tags,
            raise_on_error=False,
        )

    def launch(self, job, **options):
        return defs.resolve_job_def(job).execute_in_process(
            instance=self.instance, raise_on_error=False, **options
        )

    def green(self, asset):
        return self.instance.get_materialized_partitions(dg.AssetKey(asset))

    def metadata(self, asset, key=None):
        found = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=key and [key])
        [record] = self.instance.fetch_materializations(found, limit=1).records
        return {name: entry.value for name, entry in record.asset_materialization.metadata.items()}

    def page(self, asset, key):
        """The metadata on a partition's page: its materialization's, and over that its later observations'."""
        asset = dg.AssetKey(asset)
        partition = dg.AssetRecordsFilter(asset, asset_partitions=[key])
        [built] = self.instance.fetch_materializations(partition, limit=1).records
        later = dg.AssetRecordsFilter(asset, asset_partitions=[key], after_storage_id=built.storage_id)
        entries = dict(built.asset_materialization.metadata)
        for record in self.instance.fetch_observations(later, limit=99, ascending=True).records:
            entries |= record.asset_observation.metadata
        return {name: entry.value for name, entry in entries.items()}

    def check_results(self, name):
        """Whether the latest execution of one of `evaluation`'s checks passed, by partition."""
        key = dg.AssetCheckKey(dg.AssetKey("evaluation"), name)
        history = self.instance.event_log_storage.get_asset_check_execution_history(key, limit=999)
        return {
            run.partition: run.evaluation.passed
            for run in reversed(history)
            if run.partition and run.evaluation
        }

    def unsynced(self):
        """The assets, and `ASSET/KEY` for partitions, that the UI marks so."""
        resolver = CachingStaleStatusResolver(self.instance, self.graph, LoadingContextForTest(self.instance))
        return {
            "/".join(filter(None, [key.to_user_string(), partition]))
            for key in self.graph.materializable_asset_keys
            for partition in (self.partitions.known() if self.graph.get(key).is_partitioned else [None])
            if resolver.get_status(key, partition) == StaleStatus.STALE
        }

    def latest_check_passed(self, name):
        """Whether the Checks tab of `evaluation` shows this check as passed."""
        key = dg.AssetCheckKey(dg.AssetKey("evaluation"), name)
        [latest] = self.instance.event_log_storage.get_asset_check_execution_history(key, limit=1)
        return latest.status.value == "SUCCEEDED"

    def check_tab(self, name):
        """The keys under each status on the Partitions tab of one of `evaluation`'s checks."""
        key = dg.AssetCheckKey(dg.AssetKey("evaluation"), name)
        with partition_loading_context(dynamic_partitions_store=self.instance):
            state = self.instance.event_log_storage.get_asset_check_state([(key, Names().partitions)])[key]
            found = {
                status.value: set(subset.subset_value.get_partition_keys())
                for status, subset in state.subsets.items()
            }
        return {status: keys for status, keys in found.items() if keys}


@contextmanager
def ui_of(data):
    with (
        pytest.MonkeyPatch.context() as patch,
        dg.DagsterInstance.from_config(str(data / "dagster")) as instance,
    ):
        patch.setenv("CONV_ASSETS_DATA", str(data))
        yield UI(instance)


def failure_of(result):
    [event] = result.get_step_failure_events()
    return event.event_specific_data
