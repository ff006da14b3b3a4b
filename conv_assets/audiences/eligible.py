"""Applies the selection's own rules of eligibility outside a run, for the column `eligible` of the exported scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from conv_assets.audiences.groups import MEMBER
from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.selection.population import Population, Shard
from conv_assets.audiences.selection.requests import AudienceInputs, AudienceRequest
from conv_assets.audiences.sides import Sides
from conv_assets.features.profiles import Profiles
from conv_assets.people import People
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.store import Artifact, Folder, Store
from conv_assets.roster import Campaign, read_roster
from conv_assets.targeting.filters import read_filters, traits_of

_UNKEPT_TABLES = (*tables.LOGS, *(f"{name}_weeks" for name in tables.LOGS), "users")


@dataclass(frozen=True)
class _WithStoredTables(Store):
    """Reads `base`. A published run keeps neither the logs nor `users`, so those may come from the store itself."""

    base: Store

    @property
    def ledger_root(self) -> Folder:
        return self.base.ledger_root

    def find(self, name: str) -> Artifact | None:
        artifact = self.base.find(name)
        if artifact is None and name.partition("/")[0] in _UNKEPT_TABLES:
            return super().find(name)
        return artifact


def _partition(scope: Scope, profiles: Profiles, campaigns: list[Campaign], scratch: Folder) -> Population:
    scope = replace(scope, store=_WithStoredTables(scope.store.root, scope.store))
    inputs = AudienceInputs(
        roster=read_roster(scope),
        profiles=profiles,
        people=People.open(scope),
        users=Table(scope, "users"),
        opt_outs=Table(scope, "opt_outs"),
        evaluations=PerCampaign(scope, "evaluation"),
        sides=Sides.read(scope),
    )
    filters = read_filters(scope, campaigns)
    activity_id = scope.store.get("activity").id
    if traits_of(filters) and profiles.artifact.built_from.get("activity", activity_id) != activity_id:
        log.warning("The traits behind `eligible` come from activity that a run has read but not published.")
    requests = [
        AudienceRequest(
            campaign=campaign,
            settings=audience_settings(scope, campaign),
            seeds=campaign.settings(scope.settings.seeds),
            filter=user_filter,
            evaluation=inputs.evaluations[campaign.key],
        )
        for campaign, user_filter in zip(campaigns, filters, strict=True)
    ]
    return Population.partition(scope, inputs, requests, [], None, None, scratch)


@contextmanager
def open_population(
    scope: Scope, profiles: Profiles, campaigns: list[Campaign]
) -> Iterator[Population | None]:
    """Yield the population that these evaluated campaigns select from. Nothing is written to the store.

    The models in service must score even if the stored logs are lost, or if today's settings no longer fit the run's
    campaigns. Then it yields None, with a warning that gives the cause.
    """
    with TemporaryDirectory(prefix="conv-assets-") as scratch:
        try:
            population = _partition(scope, profiles, campaigns, Folder.at(scratch))
        except (InputError, OSError, pa.ArrowException, duckdb.Error) as error:
            log.warning("The column eligible is blank until the next `conv-assets run`: %s", error)
            population = None
        yield population


def could_be_listed(shard: Shard, campaign_index: int, served_scores: np.ndarray) -> np.ndarray:
    """Return whether each profiled user would be a member if the campaign's audience were large enough."""
    is_member = shard.assign_groups(campaign_index, np.arange(shard.profiled)) == MEMBER
    is_too_likely = shard.requests[campaign_index].is_above_maximum(served_scores)
    return shard.is_eligible(campaign_index) & is_member & ~is_too_likely
