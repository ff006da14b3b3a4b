"""Assembles one copy of conv-assets as definitions to merge into a Dagster project."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import dagster as dg

from conv_assets.defs.assets import stage_asset
from conv_assets.defs.checks import input_checks
from conv_assets.defs.destinations import delivery
from conv_assets.defs.experiments import experiments
from conv_assets.defs.following import following
from conv_assets.defs.jobs import training
from conv_assets.defs.names import Names
from conv_assets.defs.publishing import published_output, withdrawn_opt_outs
from conv_assets.defs.refreshing import refreshing
from conv_assets.defs.resource import ConvAssetsResource
from conv_assets.defs.specs import asset_specs
from conv_assets.project import tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.data_folder import data_folder
from conv_assets.stages.graph import STAGES

MONDAYS = "0 6 * * 1"
DAILY = "0 7 * * *"
"""On Mondays the refresh thus comes after the retraining, and has nothing to do unless that has failed."""
AUTO = "auto"
Asset = str | dg.AssetKey | dg.AssetSpec | dg.AssetsDefinition

# Single-run backfills and partitioned checks are marked as previews in Dagster 1.13.
# Dagster itself passes `owners` when it copies a sensor.
warnings.filterwarnings(
    "ignore", "Parameter `(backfill_policy|owners)`|Specifying a partitions_def on an AssetCheckSpec"
)


def _keys(assets: Asset | Sequence[Asset]) -> list[dg.AssetKey]:
    if isinstance(assets, str):
        return [dg.AssetKey.from_user_string(assets)]
    if isinstance(assets, dg.AssetsDefinition):
        return sorted(assets.keys)
    if isinstance(assets, dg.AssetKey | dg.AssetSpec):
        return [assets if isinstance(assets, dg.AssetKey) else assets.key]
    return [key for asset in assets for key in _keys(asset)]


def build_defs(
    data: str | Path | ConvAssetsResource | None = None,
    *,
    key_prefix: str | Sequence[str] = (),
    upstream: Mapping[str, Asset | Sequence[Asset]] | None = None,
    schedule: str | None = MONDAYS,
    refresh_schedule: str | None = AUTO,
    automation_condition: dg.AutomationCondition | None = None,
) -> dg.Definitions:
    """Return the assets, checks, jobs, schedules and sensors for one data folder. It sets no executor for the project.

    Args:
        data: The data folder, or a `ConvAssetsResource` for it. Default: `CONV_ASSETS_DATA`, else `./data`.
        key_prefix: Goes before every asset key (`ads/audience`), and before the name of every job, schedule, sensor,
            group, resource and set of partitions (`ads_retrain`). Give each copy in a project its own.
        upstream: For an input table, the asset or assets of yours that it comes from, such as
            `{"activity": "shop/events"}`. That gives lineage and order. Where the rows are is said in `settings.toml`.
        schedule: When to retrain, as a cron line in UTC, or None for no schedule.
        refresh_schedule: The same for the refresh. By default it is every day at 07:00, unless `schedule` is None.
        automation_condition: Set on the tables that have an `upstream`, such as `dg.AutomationCondition.eager()`.
            When it has read one again and the rows have changed, a sensor retrains.
    """
    names = Names(tuple(filter(None, key_prefix.split("/")) if isinstance(key_prefix, str) else key_prefix))
    sources = {table: _keys(assets) for table, assets in (upstream or {}).items()}
    if unknown := sorted(sources.keys() - tables.SCHEMAS.keys()):
        raise InputError(
            f"upstream: {unknown[0]!r} is no input table. Choose from {', '.join(tables.SCHEMAS)}."
        )
    if automation_condition and not sources:
        raise InputError(
            "automation_condition acts on the tables that have an upstream asset. Name one in upstream."
        )
    if not isinstance(data, ConvAssetsResource):
        data = ConvAssetsResource(data=str(data_folder(data)) if data else None)
    if refresh_schedule == AUTO:
        refresh_schedule = DAILY if schedule else None
    specs = asset_specs(names, sources, automation_condition)
    graph = dg.Definitions(
        assets=[
            *(stage_asset(stage, names, specs) for stage in STAGES.values()),
            withdrawn_opt_outs(names, specs),
            published_output(names, specs),
        ],
        asset_checks=[input_checks(names)],
        resources={names.resource: data},
    )
    return dg.Definitions.merge(
        graph,
        training(names, specs, schedule),
        refreshing(names, data, refresh_schedule),
        following(names, data),
        delivery(names, data),
        experiments(names),
    )
