"""One partition per campaign. Keys are only ever added, so that ranges and history stay valid."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import dagster as dg

from conv_assets.keys import campaign_key

campaign_partitions = dg.DynamicPartitionsDefinition(name="campaign")


def register(instance: dg.DagsterInstance, campaign_ids: Iterable[str]) -> list[str]:
    """Add the campaigns that are new. Returns every key, in the order that ranges follow."""
    known = instance.get_dynamic_partitions("campaign")
    new = sorted({campaign_key(campaign_id) for campaign_id in campaign_ids} - set(known))
    if new:
        instance.add_dynamic_partitions("campaign", new)
    return [*known, *new]


def range_tags(keys: list[str]) -> dict[str, str]:
    """The run tags that select these adjacent keys."""
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}


def adjacent_runs(keys: list[str], wanted: set[str]) -> Iterator[list[str]]:
    return (list(run) for chosen, run in groupby(keys, wanted.__contains__) if chosen)
