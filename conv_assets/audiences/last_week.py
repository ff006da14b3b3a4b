"""This week's audience beside the one published before it, and what became of that one."""

from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from conv_assets.audiences import groups
from conv_assets.audiences.facts import AudienceFacts, Group, LastWeek, Ratio
from conv_assets.audiences.files import CONTROL, HOLDOUT
from conv_assets.audiences.selection.population import Shard
from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.basics.ids import among
from conv_assets.project.store import Artifact


def changes(
    members: pd.Series, previous: Artifact, refused: pd.Series, people: People
) -> tuple[pd.DataFrame, int]:
    """Return `user_id, change`, and how many more were removed but go unnamed because they said no.

    An id that has since become an alias is removed, and its person's id added, so that a list can be kept in step.
    """
    before = previous.folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
    added, removed = members[~among(members, before)], before[~among(before, members)]
    named = removed[~among(people.person_ids(removed), refused)]
    lists = [added.to_frame().assign(change="added"), named.to_frame().assign(change="removed")]
    return pd.concat(lists, ignore_index=True), len(removed) - len(named)


def rate_ratio(group: Group, base: Group) -> Ratio | None:
    """The ratio of two conversion rates, with the exact Poisson 95% interval."""
    own, other = group.converters, base.converters
    if not (own + other and group.users and base.users):
        return None
    shares = {  # the group's share of all converters, with Clopper and Pearson's interval
        "ratio": own / (own + other),
        "low": betaincinv(own, other + 1, 0.025) if own else 0,
        "high": betaincinv(own + 1, other, 0.975) if other else 1,
    }
    scale = base.users / group.users
    return Ratio(**{name: float(p / (1 - p) * scale) if p < 1 else None for name, p in shares.items()})


def count(shard: Shard, k: int) -> Counter[tuple[str, str]]:
    """By group of `LastWeek` and field of `Group`: one shard's users, and the converters since the previous day.

    The others could have been chosen on that day, so they include no newcomer and, unless the campaign
    has `repeat`, no earlier converter.
    """
    counts = Counter[tuple[str, str]]()
    if (previous := shard.orders[k].previous) is None:
        return counts
    since, others = AudienceFacts.of(previous).as_of, np.zeros(len(shard), bool)
    members = shard.of_campaign("previous", k, "group", groups.MEMBER, groups.CONTROL)
    control = shard.of_campaign("previous", k, "group", groups.CONTROL, np.inf)
    others[: shard.profiled] = shard.eligible(k, since) & (shard.first_days < since)
    counted = ~(shard.refusing | shard.spent(k, since))
    converted = shard.of_campaign("converters", k, "last_day", since, np.inf)
    for name, users in ("audience", members), ("control", control), ("others", others & ~members & ~control):
        counts[name, "users"] = int(np.count_nonzero(users & counted))
        counts[name, "converters"] = int(np.count_nonzero(users & counted & converted))
    return counts


def result(counts: Counter[tuple[str, str]], previous: Artifact, as_of: int) -> LastWeek:
    """From the sum of all shards' counts."""
    since = AudienceFacts.of(previous).as_of
    audience, control, others = (
        Group(users=counts[name, "users"], converters=counts[name, "converters"])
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
