"""The dense columns that stand in front of a profile's sparse features: their order, groups and names.

In order, they are two stratum columns that only training uses, the pair columns that depend on both the user and the
campaign, the summaries of the user's habits, the user's position along the latent directions, and the pair columns of
the user's history with the campaign's goal. Those come last because the models of earlier releases lack them.
"""

import numpy as np

from conv_assets.features.memory import Memory
from conv_assets.features.snapshot import SUMMARY, Snapshot

STRATUM, MATCH, SUMMARIES, MAJOR, MINOR, ACTIVITY, DEMOGRAPHIC, HISTORY, OWN_HISTORY = range(9)
"""The groups of columns, each with prior scales of its own. `MAJOR` and `MINOR` are latent directions."""
_PAIR_NAMES = {
    "word_match": "match with the campaign's words",
    "subject_match": "match with the campaign's subject",
    "similar_campaigns": "clicks and conversions on similar campaigns",
    "any_word_match": "having any of the campaign's words",
    "recent_word_match": "recent match with the campaign's words",
    "recent_subject_match": "recent match with the campaign's subject",
    "clicks": "number of clicks on this campaign",
    "conversions": "number of conversions on this campaign",
    "recent_conversion": "having converted on this campaign lately",
}
PAIR_KEYS = tuple(_PAIR_NAMES)
PAIR_NAMES = tuple(_PAIR_NAMES.values())
"""What explanations call each of the first `pairing.Pairing.columns`. The `GOAL_NAMES` follow them."""
FOLDED = 3
"""How many pair columns, from the first, are linear in the user's own columns and can be folded into their weights."""
MATCHES = 6
"""How many pair columns, from the first, are matches. The rest are the user's history with the campaign."""
PAIRS = slice(2, 2 + len(PAIR_NAMES))
PAIR_COLUMNS = PAIRS.stop
"""The number of leading columns that depend on the campaign: those of the stratum, and `PAIRS`."""

_GOAL_NAMES = {
    "goal_interest": "overall interest in the campaign's products",
    "goal_views": "number of views of the campaign's products",
    "recent_goal_view": "having viewed the campaign's products lately",
    "goal_share": "share of activity spent on the campaign's products",
    "goal_carts": "number of times the campaign's products were carted or saved",
    "recent_goal_cart": "having carted or saved the campaign's products lately",
    "category_events": "amount of activity in the campaign's category",
    "recent_category_event": "having been active in the campaign's category lately",
    "category_share": "share of activity spent in the campaign's category",
    "recent_category_cart": "having carted or saved something in the campaign's category lately",
    "open_cart": "having carted something lately and bought nothing since",
    "recent_cart": "having carted or saved anything lately",
    "goal_purchases": "number of times the campaign's goal was met before",
    "recent_goal_purchase": "having met the campaign's goal lately",
    "goal_due": "being due to meet the campaign's goal again",
    "category_purchases": "number of purchases in the campaign's category",
    "recent_category_purchase": "having bought in the campaign's category lately",
    "category_due": "being due to return to the campaign's category",
    "purchases": "number of purchases",
    "recent_purchase": "having bought anything lately",
}
GOAL_KEYS = tuple(_GOAL_NAMES)
GOAL_NAMES = tuple(_GOAL_NAMES.values())
"""What explanations call each column of `goal_history`. Stored models rely on the order."""
OF_INTEREST = 11
"""How many goal columns, from the first, are signs of interest, of which more is never worse."""

_SUMMARY_NAMES = {
    "events": "number of events",
    "active_days": "number of active days",
    "events_last_week": "number of events in the last week",
    "days_since_active": "days since last active",
    "days_known": "days since first seen",
    "ad_views": "number of ads seen",
    "ad_clicks": "number of ad clicks",
    "conversions": "number of conversions",
    "campaigns_seen": "number of campaigns seen",
    "days_since_conversion": "days since the last conversion",
    "any events": "having any recent activity",
    "any ad_clicks": "having clicked an ad",
    "any conversions": "having converted on a campaign",
    "active_days_last_week": "number of active days in the last week",
    "events_last_month": "number of events in the last four weeks",
    "active_days_last_month": "number of active days in the last four weeks",
    "active_days_last_quarter": "number of active days in the last 13 weeks",
    "events_ever": "number of events in the long run",
    "active_days_ever": "number of active days in the long run",
    "conversions_last_month": "number of conversions in the last four weeks",
    "spend_last_quarter": "spend in the last 13 weeks",
    "spend_ever": "spend in the long run",
    "items": "number of different items",
}
SUMMARY_KEYS = tuple(name.replace(" ", "_") for name in _SUMMARY_NAMES)
SUMMARY_NAMES = tuple(_SUMMARY_NAMES.values())
"""What explanations call each summary column. Stored models rely on the order: append."""
OF_EXPOSURE = np.isin(list(_SUMMARY_NAMES), ["ad_views", "campaigns_seen"])
"""Which ads a user was shown is the ad server's choice, so only models of format version 1 read it."""
OF_AD_HISTORY = np.array(["click" in name or "conversion" in name for name in _SUMMARY_NAMES])


def summary_columns(snapshot: Snapshot, memory: Memory) -> np.ndarray:
    """Return (users, `SUMMARY_NAMES`): the log of one plus each count, or for "any ..." whether it is positive."""
    counts = dict(zip(SUMMARY, snapshot.summary.T, strict=True)) | {"items": memory.item_counts(snapshot)}
    columns = [
        counts[name.removeprefix("any ")] > 0 if name.startswith("any ") else np.log1p(counts[name].clip(0))
        for name in _SUMMARY_NAMES
    ]
    return np.column_stack(columns).astype(np.float32)
