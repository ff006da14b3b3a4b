"""This week's audience beside the one published before it, and what became of that one."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from conv_assets import tables
from conv_assets.audiences.files import CONTROL, read_list
from conv_assets.audiences.ranking import Ranking
from conv_assets.audiences.refusals import Refusals
from conv_assets.basics.ids import among
from conv_assets.store import Artifact

Group = dict[str, int]
"""`users`, and the `converters` among them."""


def changes(members: pd.Series, previous: Artifact, refusals: Refusals) -> tuple[pd.DataFrame, int]:
    """`user_id, change`, and how many more were removed but go unnamed because they said no."""
    before = previous.folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
    added, removed = members[~among(members, before)], before[~among(before, members)]
    named = removed[~refusals.cover(removed)]
    lists = [added.to_frame().assign(change="added"), named.to_frame().assign(change="removed")]
    return pd.concat(lists, ignore_index=True), len(removed) - len(named)


def rate_ratio(group: Group, base: Group) -> dict[str, float | None] | None:
    """The ratio of two conversion rates, with the exact Poisson 95% interval. None is unbounded."""
    converters = group["converters"] + base["converters"]
    if not (converters and group["users"] and base["users"]):
        return None
    test = stats.binomtest(group["converters"], converters)
    shares = dict(zip(("ratio", "low", "high"), (test.statistic, *test.proportion_ci()), strict=True))
    scale = base["users"] / group["users"]
    return {name: float(p / (1 - p) * scale) if p < 1 else None for name, p in shares.items()}


def result(ranking: Ranking, previous: Artifact, as_of: int) -> dict[str, Any]:
    """Converters since the previous audience's day: in it, in its control group, and among the others.

    The others could have been chosen on that day, so they include no newcomer and, unless the campaign
    has `repeat`, no earlier converter.
    """
    population, since = ranking.population, previous.meta["as_of"]
    earlier = ranking.spent[ranking.spent["day"] < since]
    converters = ranking.converters[ranking.converters["last_day"] >= since]
    positions = converters["position"].to_numpy()
    others = population.eligible(ranking.settings, earlier["position"].to_numpy())
    others &= population.users["first_day"].to_numpy() < since
    groups = {}
    for name, file in (("audience", tables.ROWS), ("control", CONTROL)):
        if (rows := read_list(previous.folder, file)) is not None:
            user_ids = rows["user_id"]
            others &= ~among(population.users["user_id"], user_ids)
            user_ids = user_ids[~(population.refusals.cover(user_ids) | among(user_ids, earlier["user_id"]))]
            groups[name] = {
                "users": len(user_ids),
                "converters": int(among(user_ids, converters["user_id"]).sum()),
            }
    groups["others"] = {
        "users": int(np.count_nonzero(others)),
        "converters": int(others[positions[positions >= 0]].sum()),
    }
    return {
        "as_of": since,
        "days": as_of - since,
        "control": None,
        **groups,
        "versus_others": rate_ratio(groups["audience"], groups["others"]),
        "versus_control": rate_ratio(groups["audience"], groups["control"]) if "control" in groups else None,
    }
