"""`reasons/KEY`: who is in a campaign's audience, beside everyone else, and which campaigns it learned from."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
from pydantic import BaseModel

from conv_assets.audiences.overrides import audience_settings
from conv_assets.features.profiles import Profiles
from conv_assets.project import StageScope, tables
from conv_assets.project.basics.ids import among
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.runs import even_runs
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.report.explanation.lenders import Lenders
from conv_assets.report.traits import Habit, Trait, Traits, compare_habits
from conv_assets.roster import Campaign
from conv_assets.training.pooled import Pooled

_FILE = "reasons.json"
_MEMBERS, _EVERYONE = 2_000, 10_000
"""The most users that are looked at, of each audience and of all users. That gives shares to within 2 points."""
_CAMPAIGNS_PER_LOOKUP = 25
_LENDERS = 3


class Lender(BaseModel):
    """A campaign like this one, whose conversions it learned from, and the words that their pages share."""

    campaign_id: str
    name: str
    words: str


class ReasonsFacts(Facts):
    members_compared: int = 0
    """0 if the audience, or the rest, has too few users to be described without telling of single ones."""
    others_compared: int = 0


class Reasons(ReasonsFacts):
    habits: tuple[Habit, ...] = ()
    traits: tuple[Trait, ...] = ()
    lenders: tuple[Lender, ...] = ()

    @staticmethod
    def read(artifact: Artifact) -> "Reasons | None":
        """None for format version 1, which held a model's weights."""
        folder = artifact.folder
        return Reasons.model_validate_json(folder.read_bytes(_FILE)) if folder.exists(_FILE) else None


def _sample(user_ids: pd.Series, most: int) -> pd.Series:
    """The same users are drawn first from any list, so audiences that overlap need few look-ups."""
    return user_ids.iloc[np.argsort(uniform(user_ids, "reasons"), kind="stable")[:most]]


def _sample_of_shard(profiles: Profiles, shard: int) -> pd.Series:
    return _sample(profiles.users(shard)["user_id"], _EVERYONE)


def _describe(
    scope: StageScope, lenders: Lenders, everyone: pd.Series, profiles: Profiles, campaigns: list[Campaign]
) -> list[Artifact]:
    """Several campaigns' profiles are looked up together, since each look-up reads every shard."""
    groups = []
    for campaign in campaigns:
        audience = scope.store.get(f"audience/{campaign.key}")
        members = audience.folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
        groups.append((_sample(members, _MEMBERS), np.flatnonzero(~among(everyone, members))))
    users = pd.Index(pd.concat([everyone, *(members for members, _ in groups)]).unique())  # `everyone` first
    snapshot, traits = profiles.at(users.to_numpy(), profiles.facts.as_of), Traits(profiles.features)
    held = traits.held(snapshot)

    def write(campaign: Campaign, members: np.ndarray, others: np.ndarray, folder: Folder) -> ReasonsFacts:
        reasons = Reasons.model_validate({"lenders": lenders.of(campaign, _LENDERS).to_dict("records")})
        min_users = audience_settings(scope, campaign).explain_min_users
        if min(len(members), len(others)) >= min_users:
            days = profiles.facts.profile_days
            reasons = reasons.but(
                members_compared=len(members),
                others_compared=len(others),
                habits=compare_habits(snapshot, members, others, days),
                traits=traits.compare(held, members, others, min_users),
            )
        folder.write_bytes(_FILE, reasons.model_dump_json().encode())
        return ReasonsFacts.model_validate(dict(reasons))

    return [
        scope.build(partial(write, campaign, users.get_indexer(members), others), campaign)
        for campaign, (members, others) in zip(campaigns, groups, strict=True)
    ]


def build_reasons(
    scope: StageScope, campaigns: list[Campaign], profiles: Profiles, pooled: Pooled
) -> list[Artifact]:
    """Why these people: how the members of the campaign's audience differ from everyone else."""

    def build(stale: list[Campaign]) -> Iterator[Artifact]:
        drawn = scope.engine.map(partial(_sample_of_shard, profiles), range(profiles.shards))
        lenders, everyone = Lenders(scope, pooled), _sample(pd.concat(drawn), _EVERYONE)
        batches = even_runs(stale, [1] * len(stale), -(-len(stale) // _CAMPAIGNS_PER_LOOKUP))
        return chain.from_iterable(profiles.in_batches(partial(_describe, scope, lenders, everyone), batches))

    return scope.build_stale(campaigns, build, "Explanations")
