"""The dense columns that stand in front of a profile: their order, groups and names."""

import numpy as np

from conv_assets.features.memory import Memory
from conv_assets.features.snapshot import SUMMARY, Snapshot

STRATUM, MATCH, SUMMARIES, MAJOR, MINOR, ACTIVITY, DEMOGRAPHIC, HISTORY, OWN_HISTORY = range(9)
"""The groups of columns, each with prior scales of its own. `MAJOR` and `MINOR` are latent directions."""
PAIR_NAMES = (
    "match with the campaign's words",
    "match with the campaign's subject",
    "clicks and conversions on similar campaigns",
    "having any of the campaign's words",
    "recent match with the campaign's words",
    "recent match with the campaign's subject",
    "number of clicks on this campaign",
    "number of conversions on this campaign",
    "having converted on this campaign lately",
)
"""What explanations call each of `pairing.Pairing.columns`."""
FOLDED, MATCHES = 3, 6
"""How many of them, from the first, can be folded into the user's own weights, and how many are matches."""
PAIRS = slice(2, 2 + len(PAIR_NAMES))
PAIR_COLUMNS = PAIRS.stop
"""The first columns depend on the campaign: two for the stratum, used in training alone, and then `PAIRS`."""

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
SUMMARY_NAMES = tuple(_SUMMARY_NAMES.values())
"""What explanations call each summary column. Stored models rely on the order: append."""
OF_EXPOSURE = np.isin(list(_SUMMARY_NAMES), ["ad_views", "campaigns_seen"])
"""Which ads a user was shown is the ad server's choice, so only models of format version 1 read it."""
OF_AD_HISTORY = np.array(["click" in name or "conversion" in name for name in _SUMMARY_NAMES])


def summary_columns(snapshot: Snapshot, memory: Memory) -> np.ndarray:
    named = dict(zip(SUMMARY, snapshot.summary.T, strict=True)) | {"items": memory.item_counts(snapshot)}
    columns = [
        named[name.removeprefix("any ")] > 0 if name.startswith("any ") else np.log1p(named[name].clip(0))
        for name in _SUMMARY_NAMES
    ]
    return np.column_stack(columns).astype(np.float32)
