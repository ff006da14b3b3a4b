"""One partition per campaign that has not ended. New keys go last, so that ranges stay valid."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import dagster as dg

from conv_assets import roster
from conv_assets.defs.names import Names
from conv_assets.project import Project

PLACEHOLDER = "(none)"
"""A run needs a range. This is that of a run which starts before any campaign is known."""
_START, _END = (f"dagster/asset_partition_range_{end}" for end in ("start", "end"))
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

    def known(self) -> list[str]:
        """Every campaign's key, in the order that ranges follow."""
        return [key for key in self.instance.get_dynamic_partitions(self._name) if key != PLACEHOLDER]

    def register(self, keys: Iterable[str]) -> None:
        if new := sorted(set(keys).difference(self.known())):
            self.instance.add_dynamic_partitions(self._name, new)

    def everything(self, ended: Iterable[str] = ()) -> dict[str, str]:
        """The tags of a run for all campaigns. Such a run also builds those that it finds beyond its range."""
        skipped = set(ended)
        if keys := [key for key in self.known() if key not in skipped]:
            return range_tags(keys)
        self.instance.add_dynamic_partitions(self._name, [PLACEHOLDER])
        return range_tags([PLACEHOLDER])

    def of_run(self, run: dg.DagsterRun) -> list[str]:
        """The keys that the run was launched for."""
        if _START not in run.tags:
            return [key] if (key := run.tags.get("dagster/partition")) else []
        keys = list(self.instance.get_dynamic_partitions(self._name))
        return keys[keys.index(run.tags[_START]) : keys.index(run.tags[_END]) + 1]

    def drop(self, ended: Iterable[str]) -> None:
        """Remove these keys and the placeholder, unless a run may need them: deleting its range's end fails it.

        Dagster's backfills wait for every partition that they were given, so one that is never built would keep
        the pooled fit and the report from being materialized.
        """
        unwanted = {*ended, *[PLACEHOLDER] * bool(self.known())}
        if not (gone := unwanted.intersection(self.instance.get_dynamic_partitions(self._name))):
            return
        under_way = self.instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED))
        if all(
            each.status.value != "REQUESTED" for each in self.instance.get_backfills(limit=_RECENT_BACKFILLS)
        ):
            needed = {run.tags.get(tag) for run in under_way for tag in (_START, _END, "dagster/partition")}
            for key in gone - needed:
                self.instance.delete_dynamic_partition(self._name, key)


def stored_campaigns(project: Project) -> list[roster.Campaign]:
    """Those of the stored roster. There are none before the first run, or while a run is replacing it."""
    with suppress(OSError, ValueError):
        if project.store.find(roster.NAME):
            return list(roster.read_roster(project).campaigns.values())
    return []


def ended_keys(project: Project) -> set[str]:
    """The campaigns that had ended when the roster was last built."""
    return {campaign.key for campaign in stored_campaigns(project) if not campaign.active}


def range_tags(keys: list[str]) -> dict[str, str]:
    """The run tags that select these adjacent keys."""
    return {_START: keys[0], _END: keys[-1]}


def adjacent_runs(keys: list[str], wanted: set[str]) -> Iterator[list[str]]:
    return (list(run) for chosen, run in groupby(keys, wanted.__contains__) if chosen)
