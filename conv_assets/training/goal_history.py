"""Turns a user's history with a campaign's goal into the columns `GOAL_KEYS`, which mean the same for all campaigns.

A campaign with a handful of converters cannot learn what it means that someone carted its product. All campaigns
together can.
"""

import numpy as np

from conv_assets.features.goal_features import GoalRole
from conv_assets.features.snapshot import Snapshot
from conv_assets.training.columns import GOAL_KEYS

_HALF_LIFE_DAYS = 14
_NARROW_SHARE = 0.01
"""History with a goal that at most this share of users have touched counts in full."""
_LEAST_SCALE = 0.15
"""History with a goal that nearly everyone has touched still counts for this much."""
_MEASURES = {
    GoalRole.GOAL_VIEWS: {"count": "goal_views", "recency": "recent_goal_view", "share": "goal_share"},
    GoalRole.GOAL_CARTS: {"count": "goal_carts", "recency": "recent_goal_cart"},
    GoalRole.GOAL_PURCHASES: {
        "count": "goal_purchases",
        "recency": "recent_goal_purchase",
        "due": "goal_due",
    },
    GoalRole.CATEGORY_EVENTS: {
        "count": "category_events",
        "recency": "recent_category_event",
        "share": "category_share",
        "due": "category_due",
    },
    GoalRole.CATEGORY_CARTS: {"recency": "recent_category_cart"},
    GoalRole.CATEGORY_PURCHASES: {"count": "category_purchases", "recency": "recent_category_purchase"},
    GoalRole.ALL_CARTS: {"recency": "recent_cart", "open": "open_cart"},
    GoalRole.ALL_PURCHASES: {"count": "purchases", "recency": "recent_purchase"},
}
"""For each role, the measures that are taken of it, and the key of each one's column."""
_INTEREST = GOAL_KEYS.index("goal_interest")
_SIGNS_OF_INTEREST = [
    GOAL_KEYS.index(key)
    for role in (GoalRole.GOAL_VIEWS, GoalRole.GOAL_CARTS)
    for key in _MEASURES[role].values()
]
_TYPICAL_WEIGHT = 1.5
"""The weight of each sign of interest, such as a recent view, in the column of overall interest, which adds them up.

Few converters have carted the product, so the prior would shrink each sign's own weight to almost nothing. Their sum
needs only one weight, near 1, which all signs help to learn.
"""
_SCOPES = (
    [GoalRole.GOAL_VIEWS, GoalRole.GOAL_CARTS, GoalRole.GOAL_PURCHASES],
    [GoalRole.CATEGORY_EVENTS, GoalRole.CATEGORY_CARTS, GoalRole.CATEGORY_PURCHASES],
)


def fill_goal_columns(counts: np.ndarray, ages: np.ndarray, snapshot: Snapshot, out: np.ndarray) -> None:
    """Write the columns of those who have any history. The others' stay zero.

    Args:
        counts: Each user's number of events in each role, (`GoalRole`, users).
        ages: The days since the last of those events, or 0 if there is none.
        snapshot: The users' profiles.
        out: Zeros, (`GOAL_KEYS`, users).
    """
    for role, measures in _MEASURES.items():
        rows = np.flatnonzero(counts[role] > 0)
        if not len(rows):
            continue
        count, age = counts[role][rows], ages[role][rows]
        recency = np.exp2(-age / _HALF_LIFE_DAYS)
        for measure, key in measures.items():
            if measure == "count":
                values = np.log1p(count)
            elif measure == "recency":
                values = recency
            elif measure == "share":
                values = np.sqrt(count / np.maximum(snapshot.column("events")[rows], count))
            elif measure == "due":
                values = _due(count, age, snapshot.column("days_known")[rows])
            else:  # "open": a cart with no purchase of anything on that day or since
                has_bought = counts[GoalRole.ALL_PURCHASES][rows] > 0
                is_closed = has_bought & (ages[GoalRole.ALL_PURCHASES][rows] <= age)
                values = np.where(is_closed, 0, recency)
            out[GOAL_KEYS.index(key)][rows] = values
    out[_INTEREST] = _TYPICAL_WEIGHT * sum(out[sign] for sign in _SIGNS_OF_INTEREST)


def _due(count: np.ndarray, age: np.ndarray, days_known: np.ndarray) -> np.ndarray:
    """Return how due the next event is: 1 when the usual gap has just passed, and less both before and long after.

    The usual gap is the time from the user's first day to their last event, divided by the events before that one. It
    takes two events to have a rhythm.
    """
    usual_gap = np.maximum((days_known - age) / np.maximum(count - 1, 1), 1)
    gaps_passed = age / usual_gap
    return np.where(count > 1, 2 * gaps_passed / (1 + np.square(gaps_passed)), 0)


def goal_scales(counts: np.ndarray) -> np.ndarray:
    """Return a factor for each of `GOAL_KEYS`, from the `counts` of a sample of all users.

    Having viewed one product says more than having viewed a department that half of all users visit. So the columns of
    the goal and of its category are scaled by how surprising it is to have any history with them.
    """
    scale = np.ones(len(GOAL_KEYS), np.float32)
    for roles in _SCOPES:
        share = max(counts[roles].any(axis=0).sum() / max(counts.shape[1], 1), _NARROW_SHARE)
        columns = [GOAL_KEYS.index(key) for role in roles for key in _MEASURES[role].values()]
        scale[columns] = max(np.log(share) / np.log(_NARROW_SHARE), _LEAST_SCALE)
    scale[_INTEREST] = scale[_SIGNS_OF_INTEREST[0]]
    return scale
