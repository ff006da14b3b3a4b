"""One partition per campaign. Keys are only ever added, so that ranges and history stay valid."""

from collections.abc import Iterable, Iterator
from datetime import date
from itertools import groupby
from typing import Any

import dagster as dg

from conv_assets.basics.keys import campaign_key

campaign_partitions = dg.DynamicPartitionsDefinition(name="campaign")
PLACEHOLDER = "(none)"
"""A run needs a range. This is that of a scheduled run which starts before any campaign is known."""


def register(instance: dg.DagsterInstance, campaign_ids: Iterable[str]) -> list[str]:
    """Add the campaigns that are new. Returns every key, in the order that ranges follow."""
    known = [key for key in instance.get_dynamic_partitions("campaign") if key != PLACEHOLDER]
    new = sorted({campaign_key(campaign_id) for campaign_id in campaign_ids} - set(known))
    if new:
        instance.add_dynamic_partitions("campaign", new)
    return [*known, *new]


def scheduled_keys(instance: dg.DagsterInstance) -> list[str]:
    """The keys for a run that finds its campaigns itself. No input is read."""
    if keys := register(instance, []):
        return keys
    instance.add_dynamic_partitions("campaign", [PLACEHOLDER])
    return [PLACEHOLDER]


def drop_placeholder(instance: dg.DagsterInstance) -> None:
    """Once no run needs it: deleting a key fails the runs whose range it is."""
    if instance.has_dynamic_partition("campaign", PLACEHOLDER) and register(instance, []):
        runs = instance.get_runs(dg.RunsFilter(tags=range_tags([PLACEHOLDER])))
        if all(run.is_finished for run in runs):
            instance.delete_dynamic_partition("campaign", PLACEHOLDER)


def scheduled_for(run: dg.DagsterRun) -> date | None:
    """The day for which the schedule started this run, if it did."""
    steps: Any = run.run_config.get("ops", {})
    day = steps.get("campaign_roster", {}).get("config", {}).get("scheduled_for")
    return date.fromisoformat(day) if day else None


def range_tags(keys: list[str]) -> dict[str, str]:
    """The run tags that select these adjacent keys."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}


def adjacent_runs(keys: list[str], wanted: set[str]) -> Iterator[list[str]]:
    return (list(run) for chosen, run in groupby(keys, wanted.__contains__) if chosen)
