"""Compares this week's audience with the one published before it, and measures how that one did."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from conv_assets.audiences import groups
from conv_assets.audiences.facts import AudienceFacts, GroupOutcome, LastWeek, RateRatio
from conv_assets.audiences.files import CONTROL, HOLDOUT
from conv_assets.audiences.selection.population import Shard
from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Artifact


def changes(
    members: pd.Series, previous: Artifact, refused_ids: pd.Series, people: People
) -> tuple[pd.DataFrame, int]:
    """Return `user_id, change`, and how many more users were removed but go unnamed because they said no.

    An id that has since become an alias is removed, and its person's id added, so that a list can be kept in step.
    """
    before = previous.folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
    added = members[~is_in(members, before)]
    removed = before[~is_in(before, members)]
    named = removed[~is_in(people.person_ids(removed), refused_ids)]
    lists = [added.to_frame().assign(change="added"), named.to_frame().assign(change="removed")]
    return pd.concat(lists, ignore_index=True), len(removed) - len(named)


def rate_ratio(group: GroupOutcome, base: GroupOutcome) -> RateRatio | None:
    """Return the group's conversion rate over the base's, with the exact Poisson 95% interval.

    The result is None if either has no users, or nobody has converted.
    """
    in_group, in_base = group.converters, base.converters
    if not (in_group + in_base and group.users and base.users):
        return None

    def as_ratio(share: float) -> float | None:
        return float(share / (1 - share) * (base.users / group.users)) if share < 1 else None

    # These are the group's share of all converters, and Clopper and Pearson's interval for it.
    return RateRatio(
        ratio=as_ratio(in_group / (in_group + in_base)),
        low=as_ratio(betaincinv(in_group, in_base + 1, 0.025) if in_group else 0),
        high=as_ratio(betaincinv(in_group + 1, in_base, 0.975) if in_base else 1),
    )


def count_outcomes(shard: Shard, campaign_index: int) -> Counter[tuple[str, str]]:
    """Count one shard's users in each group of `LastWeek`, and those who have converted since it was selected.

    The keys are a group and a field of `GroupOutcome`, such as `("control", "converters")`. The `others` could have
    been selected on that day, so they include no newcomer, and nobody whom the campaign left out then.
    """
    counts = Counter[tuple[str, str]]()
    measured = shard.requests[campaign_index].last_week
    if measured is None:
        return counts
    since = AudienceFacts.of(measured).as_of
    was_member = shard.has_row("last_week", campaign_index, "group", below=groups.CONTROL)
    was_control = shard.has_row("last_week", campaign_index, "group", at_least=groups.CONTROL)
    was_eligible = np.zeros(len(shard), bool)
    was_eligible[: shard.profiled] = shard.is_eligible(campaign_index, since) & (shard.first_days < since)
    is_counted = ~(shard.has_refused | shard.is_excluded_converter(campaign_index, since))
    has_converted = shard.has_row("converters", campaign_index, "day", at_least=since)
    masks = {
        "audience": was_member,
        "control": was_control,
        "others": was_eligible & ~was_member & ~was_control,
    }
    for name, in_group in masks.items():
        counts[name, "users"] = int(np.count_nonzero(in_group & is_counted))
        counts[name, "converters"] = int(np.count_nonzero(in_group & is_counted & has_converted))
    return counts


def summarize(counts: Counter[tuple[str, str]], previous: Artifact, as_of: int) -> LastWeek:
    """Return how the previous audience did, given the sum of all shards' `count_outcomes`."""
    since = AudienceFacts.of(previous).as_of
    audience, control, others = (
        GroupOutcome(users=counts[name, "users"], converters=counts[name, "converters"])
        for name in ("audience", "control", "others")
    )
    return LastWeek(
        as_of=since,
        days=as_of - since,
        audience=audience,
        control=control if any(map(previous.folder.exists, (CONTROL, HOLDOUT))) else None,
        others=others,
        versus_others=rate_ratio(audience, others),
        versus_control=rate_ratio(audience, control),
    )
