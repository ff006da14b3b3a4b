"""The two kinds of asset here: one for all campaigns, and one with a partition per campaign."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dagster as dg

from conv_assets import tables
from conv_assets.defs.metadata import describe
from conv_assets.defs.partitions import campaign_partitions, scheduled_for
from conv_assets.defs.resources import OpenProject
from conv_assets.project import Project
from conv_assets.roster import Campaign, read_roster
from conv_assets.store import Artifact

# Every asset needs this policy for one run to cover the whole graph.
asset = partial(dg.asset, backfill_policy=dg.BackfillPolicy.single_run())
campaign_asset = partial(asset, partitions_def=campaign_partitions)
BuildEach = Callable[[Project, list[Campaign]], list[Artifact]]


def from_stage(
    name: str,
    group: str,
    deps: list[str],
    build: Callable[[Project], Artifact],
    description: str,
    file: str = tables.ROWS,
) -> dg.AssetsDefinition:
    @asset(name=name, group_name=group, deps=deps, description=description)
    def stage(project: OpenProject) -> dg.MaterializeResult:
        return dg.MaterializeResult(metadata=describe(build(project), file))

    return stage


def build_partitions(
    context: dg.AssetExecutionContext,
    project: Project,
    build: BuildEach,
    show: Callable[[Artifact], dict[str, Any]] = describe,
) -> list[Campaign]:
    """Build the run's campaigns, and return them. Those that have ended are passed over, not failed.

    The schedule fixes a run's range without reading the input, so its run also builds the campaigns beyond.
    """
    active = {campaign.key: campaign for campaign in read_roster(project).active}
    keys = list(context.partition_keys)
    beyond = sorted(active.keys() - set(keys)) if scheduled_for(context.run) else []
    campaigns = [active[key] for key in keys + beyond if key in active]
    shown = {
        campaign.key: {"campaign": campaign.name, **show(artifact)}
        for campaign, artifact in zip(campaigns, build(project, campaigns), strict=True)
    }
    for key in beyond:
        context.log_event(dg.AssetMaterialization(context.asset_key, partition=key, metadata=shown[key]))
    for key in keys:
        ended = {"status": "This campaign has ended or left the input. It is not trained or published."}
        context.add_asset_metadata(shown.get(key, ended), partition_key=key)
    return campaigns


def from_campaign_stage(
    name: str, group: str, deps: list[str], build: BuildEach, description: str
) -> dg.AssetsDefinition:
    @campaign_asset(name=name, group_name=group, deps=deps, description=description)
    def stage(context: dg.AssetExecutionContext, project: OpenProject) -> None:
        build_partitions(context, project, build)

    return stage
