"""The rules that a marketer would use in place of a model. Each gives a score, higher for better."""

import numpy as np
import pandas as pd

from conv_assets.features.snapshot import SUMMARY
from conv_assets.seeds.likeness import CO_PURCHASE

RULES = {
    "most_active": "the most active users",
    "most_recent": "the most recently active users",
    "rfm": "the best users by recency, frequency and spend",
    "co_purchase": "the users with most items in common with its converters",
}


def rule_scores(summary: np.ndarray, likeness: np.ndarray) -> dict[str, np.ndarray]:
    """From (rows, `SUMMARY`) and (rows, `LIKENESS`). RFM adds three ranks, with events for spend if none is logged."""
    column = dict(zip(SUMMARY, summary.T, strict=True))
    recency, spend = (
        -column["days_since_active"],
        column["spend_ever" if column["spend_ever"].any() else "events_ever"],
    )
    ranks = pd.DataFrame(np.column_stack([recency, column["active_days_ever"], spend])).rank().to_numpy()
    rfm = ranks.mean(axis=1) / max(len(ranks), 1)
    return dict(zip(RULES, [column["events"], recency, rfm, likeness[:, CO_PURCHASE]], strict=True))
