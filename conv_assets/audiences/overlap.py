"""The `audience_overlap` asset: how far the audiences hold the same users."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy import sparse

from conv_assets.audiences import groups
from conv_assets.audiences.facts import AudienceFacts, OverlapFacts
from conv_assets.audiences.selection.population import listed_in
from conv_assets.audiences.selection.scratch import Sharded
from conv_assets.project import Scope, StageScope
from conv_assets.project.basics.keys import fingerprint
from conv_assets.project.store import OUTPUT, Artifact, Folder
from conv_assets.project.store.facts import HIDDEN, RowFacts
from conv_assets.project.store.scratch import scratch_folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.roster import Roster

_CAMPAIGNS, _PAIRS = "campaigns.parquet", "pairs.parquet"
_PARTNERS = 50
_SHARD_PLACES = 1_000_000


class CountedOverlapFacts(OverlapFacts):
    content: Annotated[str, HIDDEN] = ""
    """See `content_of`."""


def content_of(audiences: list[Artifact]) -> str:
    """Stands for the files of these audiences. An audience keeps its id when opt-outs are taken out of it."""
    return fingerprint(sorted((each.name, sorted(each.digests.items())) for each in audiences))


def is_count_of(overlap: Artifact, audiences: list[Artifact]) -> bool:
    return CountedOverlapFacts.of(overlap).content == content_of(audiences)


def read_overlap(overlap: Artifact) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables: one row for each campaign, and one for each of its 50 greatest overlaps with another.

    The first has `key`, `campaign_id`, `users`, `shared` (the members who are in another audience too), `control`
    and `control_listed` (the control users who are in another audience). The second is `overlap.csv`: `campaign_id`,
    `other_campaign_id`, the `users` in both, and their `share` of the first audience.
    """
    return overlap.folder.read_frame(_CAMPAIGNS), overlap.folder.read_frame(_PAIRS)


def _count(cut: Sharded, campaigns: int, shard: int) -> tuple[np.ndarray, ...]:
    """Members in common (campaigns, campaigns); `shared`, `control` and `control_listed`; users by audiences."""
    users, campaign, group = np.zeros((3, 0), int)
    if rows := cut.read("listed", shard):
        users = pc.dictionary_encode(rows["user_id"].combine_chunks()).indices.to_numpy()
        campaign, group = rows["campaign"].to_numpy(), rows["group"].to_numpy()
    member, control = group == groups.MEMBER, group == groups.CONTROL
    shape = users.max(initial=0) + 1, campaigns
    places = sparse.csr_array((np.ones(member.sum(), np.int32), (users[member], campaign[member])), shape)
    audiences = places.sum(axis=1)
    marked = member & (audiences[users] > 1), control, control & (audiences[users] > 0)
    counts = np.array([np.bincount(campaign[each], minlength=campaigns) for each in marked])
    return (places.T @ places).toarray().astype(int), counts, np.bincount(audiences, minlength=campaigns + 1)


def _pairs(ids: list[str], both: np.ndarray) -> Iterator[tuple[str, str, int, float]]:
    for k, common in enumerate(both):
        others = [other for other in np.argsort(-common, kind="stable") if other != k and common[other]]
        yield from (
            (ids[k], ids[other], common[other], round(common[other] / common[k], 4))
            for other in others[:_PARTNERS]
        )


def _write(
    scope: Scope, audiences: list[Artifact], ids: list[str], cap: int | None, folder: Folder
) -> CountedOverlapFacts:
    """`ids` are those of the audiences' campaigns."""
    places = sum(RowFacts.of(each).rows for each in audiences)
    with scratch_folder(scope.store) as scratch:
        cut = Sharded(scratch, places // _SHARD_PLACES + 1)
        cut.write("listed", listed_in(audiences))
        shards = scope.engine.map(partial(_count, cut, len(ids)), range(cut.shards))
        both, counts, spread = reduce(lambda one, other: tuple(map(np.add, one, other)), shards)
    columns = {
        "key": [AudienceFacts.of(each).key for each in audiences],
        "campaign_id": ids,
        "users": both.diagonal(),
    }
    columns |= zip(("shared", "control", "control_listed"), counts, strict=True)
    folder.write_table(_CAMPAIGNS, pd.DataFrame(columns))
    pairs = pd.DataFrame(_pairs(ids, both), columns=["campaign_id", "other_campaign_id", "users", "share"])
    folder.write_table(_PAIRS, pairs)
    write_csv(folder / OUTPUT, "overlap.csv", pairs)
    users = {count: int(each) for count, each in enumerate(spread) if count and each}
    return CountedOverlapFacts(
        places=places,
        users=sum(users.values()),
        users_by_audiences=users,
        most_per_user=max(users, default=0),
        max_per_user=cap,
        content=content_of(audiences),
    )


def count_again(scope: Scope, overlap: Artifact, audiences: list[Artifact], folder: Folder) -> OverlapFacts:
    """Write a version of the overlap for its campaigns' audiences as they are now. Some may be gone."""
    by_key, campaigns = {AudienceFacts.of(each).key: each for each in audiences}, read_overlap(overlap)[0]
    left = campaigns[campaigns["key"].isin(by_key)]
    lists, ids = [by_key[key] for key in left["key"]], left["campaign_id"].tolist()
    return _write(scope, lists, ids, OverlapFacts.of(overlap).max_per_user, folder)


def build_overlap(scope: StageScope, roster: Roster) -> Artifact:
    """One row per pair of audiences that share users, and how many audiences each user is in."""
    campaigns = [each for each in roster.active if scope.store.find(f"audience/{each.key}")]
    audiences = [scope.store.get(f"audience/{each.key}") for each in campaigns]
    write = partial(
        _write, scope, audiences, [each.id for each in campaigns], scope.settings.audience.max_per_user
    )
    return scope.build(write, over=campaigns)
