"""The profiled users, and which of them each campaign may reach."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conv_assets.audiences.machines import find_machines
from conv_assets.audiences.refusals import Refusals
from conv_assets.basics.ids import among
from conv_assets.basics.keys import uniform
from conv_assets.features.profiles import Profiles
from conv_assets.project import Scope
from conv_assets.roster import read_roster
from conv_assets.settings.audience import AudienceSettings
from conv_assets.training.pooled import require_built_from


def current_profiles(scope: Scope) -> Profiles:
    """Refuses profiles of another as-of day than the run's."""
    profiles, roster = Profiles.open(scope), read_roster(scope)
    if profiles.artifact.meta["as_of"] != roster.as_of:
        require_built_from(profiles.artifact, roster.artifact)
    return profiles


def _limits(settings: AudienceSettings) -> tuple[int, float]:
    return settings.max_daily_events, settings.max_volume_ratio


@dataclass(frozen=True)
class Population:
    """A user's position counts through all shards."""

    users: pd.DataFrame
    """The columns of `Profiles.users`, `opted_out`, `no_consent`, and `draw`, which breaks ties."""
    starts: np.ndarray
    """Each shard's first position, then the number of users."""
    refusals: Refusals
    machines: dict[tuple[int, float], np.ndarray]
    """Whether each user is machine-like, under each pair of limits that some campaign has."""

    @staticmethod
    def read(scope: Scope, profiles: Profiles, settings: Iterable[AudienceSettings]) -> "Population":
        shards = [profiles.users(shard) for shard in range(profiles.shards)]
        users, refusals = pd.concat(shards, ignore_index=True), Refusals.read(scope)
        users["opted_out"] = among(users["user_id"], refusals.opted_out)
        users["no_consent"] = refusals.lack_consent(users["user_id"])
        users["draw"] = np.concatenate([uniform(shard["user_id"], "rank") for shard in shards])
        machines = {
            limits: among(users["user_id"], find_machines(scope, profiles, users, each))
            for limits, each in {_limits(each): each for each in settings}.items()
        }
        return Population(users, np.cumsum([0, *map(len, shards)]), refusals, machines)

    def reasons(
        self, settings: AudienceSettings, converters: np.ndarray, span: slice = slice(None)
    ) -> dict[str, np.ndarray]:
        """Who is left out among the positions in `span`, each under the first reason that holds."""
        start, stop, _ = span.indices(len(self.users))
        converted, earlier = np.zeros((2, stop - start), bool)
        converted[converters[(start <= converters) & (converters < stop)] - start] = True
        reasons = {name: self.users[name].to_numpy()[span] for name in ("opted_out", "no_consent")}
        reasons |= {"converted": converted, "machine_like": self.machines[_limits(settings)][span]}
        for name, holds in reasons.items():
            reasons[name], earlier = holds & ~earlier, earlier | holds
        return reasons

    def eligible(
        self, settings: AudienceSettings, converters: np.ndarray, span: slice = slice(None)
    ) -> np.ndarray:
        return ~np.any(list(self.reasons(settings, converters, span).values()), axis=0)
