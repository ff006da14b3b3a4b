"""Builds the `reasons` asset: how an audience differs from everyone else, and which campaigns it learned from."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from conv_assets.audiences.overrides import audience_settings
from conv_assets.features.arrays import texts_of
from conv_assets.features.profiles import Profiles
from conv_assets.features.urls import site, split_urls
from conv_assets.project import StageScope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.runs import split_evenly
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.report.explanation.lenders import Lenders
from conv_assets.report.traits import Habit, Trait, Traits, compare_habits, is_phrase
from conv_assets.roster import Campaign
from conv_assets.training.pooled import Pooled

_FILE = "reasons.json"
_SCHEMA = pa.schema(
    {"kind": pa.string(), "label": pa.string(), "members": pa.float64(), "others": pa.float64()}
)
_MEMBERS, _EVERYONE = 2_000, 10_000
"""The most users that are sampled from each audience, and from all users. That gives shares to within 2 points."""
_CAMPAIGNS_PER_LOOKUP = 25
_LENDERS = 3


class Lender(BaseModel):
    """A similar campaign whose conversions this one learned from, and the words that their pages share."""

    campaign_id: str
    name: str
    words: str

    @property
    def phrases(self) -> str:
        """The shared words, without those that mean nothing alone."""
        return ", ".join(filter(is_phrase, self.words.split(", ")))


class ReasonsFacts(Facts):
    """The metadata of a campaign's `reasons`: the sizes of the two samples."""

    members_compared: int = 0
    """0 if the audience, or the rest, has too few users to be described without telling of single ones."""
    others_compared: int = 0


class Reasons(ReasonsFacts):
    """The stored comparison of an audience with everyone else, and the campaigns that its model learned from."""

    habits: tuple[Habit, ...] = ()
    traits: tuple[Trait, ...] = ()
    lenders: tuple[Lender, ...] = ()
    brands: tuple[str, ...] = ()
    """The hosts of the campaign's landing pages and the ids of its creatives, by which others' traits may name it."""

    def to_table(self) -> pa.Table:
        """Return a row for each habit, with the two groups' medians, and for each trait, with their shares."""
        rows = [dict(habit, kind="habit") for habit in self.habits]
        rows += [dict(trait, kind="trait") for trait in self.traits]
        return pa.Table.from_pylist(rows, _SCHEMA)

    @staticmethod
    def read(artifact: Artifact) -> "Reasons":
        """Read a campaign's stored reasons."""
        return Reasons.model_validate_json(artifact.folder.read_bytes(_FILE))


def _sample(user_ids: pd.Series, most: int) -> pd.Series:
    """Sample users by a stable hash. Audiences that overlap then share most of their samples, and need few look-ups."""
    return user_ids.iloc[np.argsort(uniform(user_ids, "reasons"), kind="stable")[:most]]


def _sample_of_shard(profiles: Profiles, shard: int) -> pd.Series:
    return _sample(profiles.users(shard)["user_id"], _EVERYONE)


def _brands(creatives: Table) -> dict[str, list[str]]:
    """Return, by campaign id, its creatives' ids and its landing pages' hosts, the latter without their endings."""
    rows = creatives.read(["campaign_id", "creative_id", "landing_url"]).fillna("")
    authorities, _ = split_urls(texts_of(rows["landing_url"].tolist()))
    rows["host"] = [site(authority or "").rpartition(".")[0] for authority in authorities.to_pylist()]
    return {
        str(campaign_id): sorted({*own["creative_id"], *own["host"]} - {""})
        for campaign_id, own in rows.groupby("campaign_id")
    }


def _describe(
    scope: StageScope,
    audiences: PerCampaign,
    lenders: Lenders,
    brands: Mapping[str, list[str]],
    everyone: pd.Series,
    profiles: Profiles,
    campaigns: list[Campaign],
) -> list[Artifact]:
    """Build the reasons of a batch of campaigns. Their profiles are looked up together, as a look-up reads every
    shard.
    """
    groups = []
    for campaign in campaigns:
        members = audiences[campaign.key].folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
        groups.append((_sample(members, _MEMBERS), np.flatnonzero(~is_in(everyone, members))))
    users = pd.Index(pd.concat([everyone, *(members for members, _ in groups)]).unique())  # `everyone` first
    snapshot = profiles.at(users.to_numpy(), profiles.facts.as_of)
    traits = Traits(profiles.features)
    user_traits = traits.held(snapshot)

    def write(campaign: Campaign, members: np.ndarray, others: np.ndarray, folder: Folder) -> ReasonsFacts:
        reasons = Reasons.model_validate(
            {
                "lenders": lenders.of(campaign, _LENDERS).to_dict("records"),
                "brands": brands.get(campaign.id, ()),
            }
        )
        min_users = audience_settings(scope, campaign).explain_min_users
        if min(len(members), len(others)) >= min_users:
            days = profiles.facts.profile_days
            reasons = reasons.but(
                members_compared=len(members),
                others_compared=len(others),
                habits=compare_habits(snapshot, members, others, days),
                traits=traits.compare(user_traits, members, others, min_users),
            )
        folder.write_bytes(_FILE, reasons.model_dump_json().encode())
        folder.write_table(tables.ROWS, reasons.to_table())
        return ReasonsFacts.model_validate(dict(reasons))

    return [
        scope.build(partial(write, campaign, users.get_indexer(members), others), campaign)
        for campaign, (members, others) in zip(campaigns, groups, strict=True)
    ]


def build_reasons(
    scope: StageScope,
    campaigns: list[Campaign],
    audiences: PerCampaign,
    profiles: Profiles,
    pooled: Pooled,
    creatives: Table,
) -> list[Artifact]:
    """Return each campaign's reasons, and build those that are missing or out of date."""

    def build(stale: list[Campaign]) -> Iterator[Artifact]:
        by_shard = scope.engine.map(partial(_sample_of_shard, profiles), range(profiles.shards))
        everyone = _sample(pd.concat(by_shard), _EVERYONE)
        describe = partial(_describe, scope, audiences, Lenders(scope, pooled), _brands(creatives), everyone)
        batches = split_evenly(stale, [1] * len(stale), math.ceil(len(stale) / _CAMPAIGNS_PER_LOOKUP))
        return chain.from_iterable(profiles.in_batches(describe, batches))

    return scope.build_stale(campaigns, build, "Explanations")
