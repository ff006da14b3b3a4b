"""Telling Dagster what was built, partition by partition, with its versions.

Left to itself, Dagster marks every partition of a run's range as materialized, all with one data version. A step
therefore reports each materialization itself, and ends with `reported`. That takes some of Dagster's inner
modules, so its version is bounded closely.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version as versions
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION


@dataclass(frozen=True)
class Built:
    """One materialization. Equal data versions mean equal content, which is what "unsynced" goes by."""

    data_version: str
    metadata: Mapping[str, Any]
    partition: str | None = None


def reported(spec: dg.AssetSpec) -> dg.Output:
    """The output of a step that has reported its own materializations. The steps after it run as usual."""
    return dg.Output(
        None, spec.key.to_python_identifier(), metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True}
    )


def _provenance(instance: dg.DagsterInstance, spec: dg.AssetSpec) -> dict[str, str]:
    """The tags that say which code, and which version of each input, a materialization comes from."""
    tags = {
        versions.CODE_VERSION_TAG: str(spec.code_version),
        versions.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
    }
    for key in (dep.asset_key for dep in spec.deps):
        record = instance.get_latest_data_version_record(key)
        version = record and versions.extract_data_version_from_entry(record.event_log_entry)
        tags[versions.get_input_data_version_tag(key)] = (version or versions.DEFAULT_DATA_VERSION).value
        tags[versions.get_input_event_pointer_tag(key)] = (
            str(record.storage_id) if record else versions.NULL_EVENT_POINTER
        )
    return tags


def materialize(context: dg.OpExecutionContext, spec: dg.AssetSpec, built: Iterable[Built]) -> None:
    tags = _provenance(context.instance, spec)
    for each in built:
        context.log_event(
            dg.AssetMaterialization(
                spec.key,
                partition=each.partition,
                metadata=dict(each.metadata),
                tags=tags | {versions.DATA_VERSION_TAG: each.data_version},
            )
        )


def check_partitions(
    context: dg.OpExecutionContext, asset: dg.AssetKey, findings: Iterable[tuple[str, str, bool, str]]
) -> None:
    """Record each `(partition, check, passed, message)`. Dagster counts one only if it names its materialization."""
    latest = context.instance.get_latest_storage_id_by_partition(
        asset, dg.DagsterEventType.ASSET_MATERIALIZATION
    )
    now = time.time()
    for key, name, passed, message in findings:
        target = Target(storage_id=latest[key], run_id=context.run.run_id, timestamp=now)
        shown, severity = {"finding": message}, dg.AssetCheckSeverity.WARN
        result: Any = dg.AssetCheckEvaluation(asset, name, passed, shown, target, severity, partition=key)
        context.log_event(result)
