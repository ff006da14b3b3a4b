"""The rules that a marketer would use in place of a model. Each gives a score, higher for better."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from conv_assets.seeds.likeness import CO_PURCHASE

RULES = {
    "most_active": "the most active users",
    "most_recent": "the most recently active users",
    "rfm": "the best users by recency, frequency and spend",
    "co_purchase": "the users with most items in common with its converters",
}
HABITS = ("events", "days_since_active", "active_days_ever", "spend_ever", "events_ever")
"""The columns of a profile's `SUMMARY` that the rules read."""


def rule_scores(column: Callable[[str], np.ndarray], likeness: np.ndarray) -> dict[str, np.ndarray]:
    """Return the users' scores by each of the `RULES`.

    RFM averages the ranks by recency, frequency and spend, with the number of events for spend if none is logged.

    Args:
        column: Returns the users' values of one of the `HABITS`.
        likeness: An array of users × `LIKENESS`.
    """
    events, days_since, frequency, spend, events_ever = map(column, HABITS)
    ranks = (
        pd.DataFrame(np.column_stack([-days_since, frequency, spend if spend.any() else events_ever]))
        .rank()
        .to_numpy()
    )
    rfm = ranks.mean(axis=1) / max(len(ranks), 1)
    return dict(zip(RULES, [events, -days_since, rfm, likeness[:, CO_PURCHASE]], strict=True))
