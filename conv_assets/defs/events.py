"""Records materializations together with the versions by which Dagster decides that an asset is "unsynced".

Dagster would mark every partition of a run's range as materialized, all with one data version. A campaign may have
ended or appeared since the run was launched, so the steps log their partitions' materializations themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dagster as dg

DATA_VERSION_TAG = "dagster/data_version"


@dataclass(frozen=True)
class Materialization:
    """What to record of one asset or partition. Equal data versions mean equal content."""

    data_version: str
    metadata: Mapping[str, Any]
    partition: str | None = None


def _provenance_tags(instance: dg.DagsterInstance, spec: dg.AssetSpec) -> dict[str, str]:
    """Return the tags that say which code, and which version of every input, a materialization comes from.

    They are the tags that Dagster stores with its own materializations. If a release stopped reading them, it would
    compare timestamps instead, and only the label "unsynced" would be affected.
    """
    tags = {"dagster/code_version": str(spec.code_version), "dagster/data_version_is_user_provided": "true"}
    keys = [dependency.asset_key for dependency in spec.deps]
    entries = (record.asset_entry for record in (instance.get_asset_records(keys) if keys else []))
    latest = {entry.asset_key: entry.last_materialization_record for entry in entries}
    for key in keys:
        version, pointer = "INITIAL", "NULL"
        materialized = latest.get(key)
        records = [materialized] if materialized else instance.fetch_observations(key, limit=1).records
        for record in records:
            event = record.asset_materialization or record.asset_observation
            if event and event.tags:
                version = event.tags.get(DATA_VERSION_TAG, version)
            pointer = str(record.storage_id)
        tags[f"dagster/input_data_version/{key.to_user_string()}"] = version
        tags[f"dagster/input_event_pointer/{key.to_user_string()}"] = pointer
    return tags


@dataclass(frozen=True)
class MaterializationLog:
    """Records materializations that are not the step's result: partitions, or an asset that has no step in the run.

    The versions of the asset's inputs are read once, for the first.
    """

    context: dg.OpExecutionContext
    spec: dg.AssetSpec

    @cached_property
    def _tags(self) -> dict[str, str]:
        return _provenance_tags(self.context.instance, self.spec)

    def add(self, materialization: Materialization) -> None:
        """Record one materialization of the asset."""
        self.context.log_event(
            dg.AssetMaterialization(
                self.spec.key,
                partition=materialization.partition,
                metadata=dict(materialization.metadata),
                tags=self._tags | {DATA_VERSION_TAG: materialization.data_version},
            )
        )


def step_result(
    context: dg.OpExecutionContext, spec: dg.AssetSpec, materialization: Materialization
) -> dg.MaterializeResult:
    """Return the result of the step of an unpartitioned asset.

    The inputs' versions are given anew: Dagster read them when the step began, and the step may have rebuilt some.
    """
    return dg.MaterializeResult(
        metadata=dict(materialization.metadata),
        data_version=dg.DataVersion(materialization.data_version),
        tags=_provenance_tags(context.instance, spec),
    )
