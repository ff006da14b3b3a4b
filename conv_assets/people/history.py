"""Works out which ids counted as one profile on each day, so that no profile rests on a link from its future.

People often sign in when they buy. If their cookies were joined for all time, only future buyers would have long
histories. So a cookie has a profile of its own until its link is known, and only then becomes part of its customer's.

`ids` is the table `links.Links.ids`, with one row for each id and the columns `parent`, `day` and `contact_group`.
"""

import numpy as np
import pandas as pd

from conv_assets.people.graph import ALWAYS, NO_PARENT, UNDATED, Edges, components

NEVER = UNDATED
"""A day that no cut-off reaches."""
_MAX_DEPTH = 10
"""In a longer chain of ids, or a circle, the links far from its end count as undated. That keeps the cost linear."""


def people_before(ids: pd.DataFrame, day: int) -> np.ndarray:
    """Label the rows of `Links.ids` by person, without the links that are dated on or after this day.

    Undated links and shared contacts count, since the result decides labels and lists, and not earlier profiles.
    """
    rows, link_days = np.arange(len(ids)), ids["day"].to_numpy()
    is_known = (ids["parent"].to_numpy() != NO_PARENT) & ((link_days < day) | (link_days == UNDATED))
    stated = Edges(rows, ids["parent"].to_numpy()).where(is_known)
    return components(len(ids), stated, Edges(rows, ids["contact_group"].to_numpy()))


def dated_parents(ids: pd.DataFrame, day: int) -> np.ndarray:
    """For each row of `Links.ids`, return the parent that a link dated before this day gives it, or `NO_PARENT`."""
    parent = np.where(ids["day"].to_numpy() < day, ids["parent"].to_numpy(), NO_PARENT)
    ancestor = parent
    for _ in range(_MAX_DEPTH):
        ancestor = np.where(ancestor == NO_PARENT, NO_PARENT, parent[ancestor])
    return np.where(ancestor == NO_PARENT, parent, NO_PARENT)


def memberships(parent: np.ndarray, joined_on: np.ndarray) -> pd.DataFrame:
    """List the profiles that each id with a parent has been part of, its own included.

    Args:
        parent: For each id, the id whose profile it joins, or `NO_PARENT`. There must be no circle.
        joined_on: For each id, the first cut-off day on which it counts as joined. It is `NEVER` without a parent.

    Returns:
        Rows of `member, profile, since, until`. On cut-off days from `since` up to but excluding `until`, the events
        of `member` count for `profile`. A member's periods follow each other without a gap.
    """
    member = profile = np.flatnonzero(parent != NO_PARENT)
    since = np.full(len(member), ALWAYS)
    periods = []
    while True:
        until = joined_on[profile]
        periods.append(pd.DataFrame({"member": member, "profile": profile, "since": since, "until": until}))
        goes_on = parent[profile] != NO_PARENT
        if not goes_on.any():
            break
        member, since = member[goes_on], np.maximum(since, until)[goes_on]
        profile = parent[profile[goes_on]]
    rows = pd.concat(periods, ignore_index=True)
    return rows[rows["since"] < rows["until"]]
