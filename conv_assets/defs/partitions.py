"""The campaign partitions: one for every campaign that has not ended. New keys go last, so that ranges stay valid."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import dagster as dg

from conv_assets import roster
from conv_assets.defs.instance import find_runs
from conv_assets.defs.names import Names
from conv_assets.project import Project

PLACEHOLDER = "(none)"
"""The only partition while no campaign is known. Dagster cannot launch a partitioned job without one."""
_START = "dagster/asset_partition_range_start"
_END = "dagster/asset_partition_range_end"
_SINGLE = "dagster/partition"
_RECENT_BACKFILLS = 20
_UNFINISHED = [
    dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


@dataclass(frozen=True)
class Partitions:
    """One copy's campaign partitions in a Dagster instance."""

    instance: dg.DagsterInstance
    names: Names

    @property
    def _name(self) -> str:
        return str(self.names.partitions.name)

    def _keys(self) -> list[str]:
        return list(self.instance.get_dynamic_partitions(self._name))

    def known(self) -> list[str]:
        """Return every campaign's key, in the order that ranges follow."""
        return [key for key in self._keys() if key != PLACEHOLDER]

    def register(self, keys: Iterable[str]) -> None:
        """Add a partition for every key that has none."""
        if new_keys := sorted(set(keys).difference(self.known())):
            self.instance.add_dynamic_partitions(self._name, new_keys)

    def ensure_launchable(self) -> None:
        """Add the placeholder if there is no partition at all."""
        if not self._keys():
            self.instance.add_dynamic_partitions(self._name, [PLACEHOLDER])

    def everything(self) -> dict[str, str]:
        """Return the tags of a run for all campaigns. Such a run also builds those that it finds beyond its range."""
        if keys := self.known():
            return range_tags(keys)
        self.instance.add_dynamic_partitions(self._name, [PLACEHOLDER])
        return range_tags([PLACEHOLDER])

    def of_run(self, run: dg.DagsterRun) -> list[str]:
        """Return the keys of the campaigns that the run was launched for."""
        if _START in run.tags:
            keys = self._keys()
            keys = keys[keys.index(run.tags[_START]) : keys.index(run.tags[_END]) + 1]
        else:
            keys = [run.tags[_SINGLE]] if _SINGLE in run.tags else []
        return [key for key in keys if key != PLACEHOLDER]

    def drop(self, ended: Iterable[str]) -> None:
        """Remove these partitions, and the placeholder once a campaign is known.

        Dagster's backfills wait for every partition that they were given, so one that is never built would keep
        the pooled fit and the report from being materialized. A partition that a run or a backfill under way may
        need is kept, because deleting the end of a run's range fails that run.
        """
        unwanted = set(ended)
        if self.known():
            unwanted.add(PLACEHOLDER)
        unwanted.intersection_update(self._keys())
        if not unwanted:
            return
        runs = find_runs(self.instance, dg.RunsFilter(statuses=_UNFINISHED))
        backfills = self.instance.get_backfills(limit=_RECENT_BACKFILLS)
        if any(backfill.status.value == "REQUESTED" for backfill in backfills):
            return
        needed = {run.tags.get(tag) for run in runs for tag in (_START, _END, _SINGLE)}
        for key in unwanted - needed:
            self.instance.delete_dynamic_partition(self._name, key)


def stored_campaigns(project: Project) -> list[roster.Campaign]:
    """Return the stored roster's campaigns. There are none before the first run, or while a run is replacing it."""
    with suppress(OSError, ValueError):
        if project.store.find(roster.NAME):
            return list(roster.read_roster(project).campaigns.values())
    return []


def ended_keys(project: Project) -> set[str]:
    """Return the keys of the campaigns that had ended when the roster was last built."""
    return {campaign.key for campaign in stored_campaigns(project) if not campaign.active}


def range_tags(keys: list[str]) -> dict[str, str]:
    """Return the run tags that select these adjacent keys."""
    return {_START: keys[0], _END: keys[-1]}


def adjacent_runs(keys: list[str], selected: set[str]) -> list[list[str]]:
    """Split the `selected` keys into groups that are adjacent in `keys`. One run can cover one such group."""
    return [list(group) for is_selected, group in groupby(keys, lambda key: key in selected) if is_selected]
