"""Builds the `audience_overlap` asset, which counts the users whom the audiences have in common."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from conv_assets.audiences import groups
from conv_assets.audiences.facts import AudienceFacts, OverlapFacts
from conv_assets.audiences.selection.population import read_memberships
from conv_assets.audiences.selection.scratch import ShardedTables
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.inputs import PerCampaign
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.facts import HIDDEN, RowFacts
from conv_assets.project.store.scratch import scratch_folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.roster import Roster

_CAMPAIGNS, _PAIRS = "campaigns.parquet", "pairs.parquet"
_MAX_PAIRS_PER_CAMPAIGN = 50
_MEMBERSHIPS_PER_SHARD = 1_000_000


class CountedOverlapFacts(OverlapFacts):
    """The overlap, with the `content_fingerprint` of the audiences that were counted."""

    content: Annotated[str, HIDDEN] = ""


def content_fingerprint(audiences: list[Artifact]) -> str:
    """Hash the audiences' files. Their ids would not do, since an audience keeps its id when opt-outs leave it."""
    return fingerprint(sorted((audience.name, sorted(audience.digests.items())) for audience in audiences))


def is_up_to_date(overlap: Artifact, audiences: list[Artifact]) -> bool:
    """Return whether the overlap was counted on exactly these versions of the audiences."""
    return CountedOverlapFacts.of(overlap).content == content_fingerprint(audiences)


def read_overlap(overlap: Artifact) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return two tables: one row for each campaign, and one for each of its 50 greatest overlaps with another.

    The first has `key`, `campaign_id`, `users`, `shared` (the members who are in another audience too), `control`
    and `control_listed` (the control users who are in another audience). The second is `overlap.csv`: `campaign_id`,
    `other_campaign_id`, the `users` in both, and their `share` of the first audience.
    """
    return overlap.folder.read_frame(_CAMPAIGNS), overlap.folder.read_frame(_PAIRS)


def _count_shard(sharded: ShardedTables, campaign_count: int, shard: int) -> tuple[np.ndarray, ...]:
    """Return one shard's counts, which add up over the shards.

    They are the members in common, with shape (campaigns, campaigns); each campaign's `shared`, `control` and
    `control_listed`; and the number of users who are in 0, 1, 2, ... audiences.
    """
    if rows := sharded.read("memberships", shard):
        user = pc.dictionary_encode(rows["user_id"].combine_chunks()).indices.to_numpy()
        campaign, group = rows["campaign"].to_numpy(), rows["group"].to_numpy()
    else:
        user = campaign = group = np.zeros(0, int)
    is_member = group == groups.MEMBER
    is_control = group == groups.CONTROL
    membership = sparse.csr_array(
        (np.ones(is_member.sum(), np.int32), (user[is_member], campaign[is_member])),
        shape=(user.max(initial=0) + 1, campaign_count),
    )
    audiences_per_user = membership.sum(axis=1)
    return (
        (membership.T @ membership).toarray().astype(int),
        np.bincount(campaign[is_member & (audiences_per_user[user] > 1)], minlength=campaign_count),
        np.bincount(campaign[is_control], minlength=campaign_count),
        np.bincount(campaign[is_control & (audiences_per_user[user] > 0)], minlength=campaign_count),
        np.bincount(audiences_per_user, minlength=campaign_count + 1),
    )


def _largest_pairs(campaign_ids: list[str], in_common: np.ndarray) -> Iterator[tuple[str, str, int, float]]:
    """Yield the rows of `overlap.csv`."""
    for index, counts in enumerate(in_common):
        others = [other for other in np.argsort(-counts, kind="stable") if other != index and counts[other]]
        for other in others[:_MAX_PAIRS_PER_CAMPAIGN]:
            yield (
                campaign_ids[index],
                campaign_ids[other],
                counts[other],
                round(counts[other] / counts[index], 4),
            )


def _write(
    scope: Scope, audiences: list[Artifact], campaign_ids: list[str], max_per_user: int | None, folder: Folder
) -> CountedOverlapFacts:
    memberships = sum(RowFacts.of(audience).rows for audience in audiences)
    with scratch_folder(scope.store) as scratch:
        sharded = ShardedTables(scratch, memberships // _MEMBERSHIPS_PER_SHARD + 1)
        sharded.write("memberships", read_memberships(audiences))
        by_shard = scope.engine.map(partial(_count_shard, sharded, len(audiences)), range(sharded.shards))
        totals = reduce(lambda total, counts: tuple(map(np.add, total, counts)), by_shard)
    in_common, shared, control, control_listed, histogram = totals
    by_campaign = {
        "key": [AudienceFacts.of(audience).key for audience in audiences],
        "campaign_id": campaign_ids,
        "users": in_common.diagonal(),
        "shared": shared,
        "control": control,
        "control_listed": control_listed,
    }
    folder.write_table(_CAMPAIGNS, pd.DataFrame(by_campaign))
    pairs = pd.DataFrame(
        _largest_pairs(campaign_ids, in_common),
        columns=["campaign_id", "other_campaign_id", "users", "share"],
    )
    folder.write_table(_PAIRS, pairs)
    write_csv(folder / OUTPUT, "overlap.csv", pairs)
    users_by_audiences = {count: int(users) for count, users in enumerate(histogram) if count and users}
    return CountedOverlapFacts(
        places=memberships,
        users=sum(users_by_audiences.values()),
        users_by_audiences=users_by_audiences,
        most_per_user=max(users_by_audiences, default=0),
        max_per_user=max_per_user,
        content=content_fingerprint(audiences),
    )


def recount(scope: Scope, overlap: Artifact, audiences: list[Artifact], folder: Folder) -> OverlapFacts:
    """Write into `folder` a version of the overlap for its campaigns' audiences as they are now. Some may be gone."""
    by_key = {AudienceFacts.of(audience).key: audience for audience in audiences}
    campaigns, _ = read_overlap(overlap)
    remaining = campaigns[campaigns["key"].isin(by_key)]
    in_order = [by_key[key] for key in remaining["key"]]
    return _write(
        scope, in_order, remaining["campaign_id"].tolist(), OverlapFacts.of(overlap).max_per_user, folder
    )


def build_overlap(scope: StageScope, audiences: PerCampaign, roster: Roster) -> Artifact:
    """Return the overlap of all active campaigns that have an audience. `read_overlap` gives its tables."""
    campaigns = [campaign for campaign in roster.active if audiences.find(campaign.key)]
    artifacts = [audiences[campaign.key] for campaign in campaigns]
    campaign_ids = [campaign.id for campaign in campaigns]
    write = partial(_write, scope, artifacts, campaign_ids, scope.settings.audience.max_per_user)
    return scope.build(write, over=campaigns)
