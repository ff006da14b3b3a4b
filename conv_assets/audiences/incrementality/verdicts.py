"""Sums up an experiment's figures in a one-word verdict and in plain sentences."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from conv_assets.audiences.incrementality.record import CONTROL, HOLDOUT
from conv_assets.maths.experiment import Effect

ADDS, HARMS, LITTLE, TOO_EARLY = "adds", "harms", "little_or_none", "too_early"
NO_CONTROL, ONLY_AFTER_ADS = "no_control", "only_after_ads"
_UNMEASURED = {
    NO_CONTROL: (
        "Nobody was held back to compare with, so what the ads added is not known. "
        "Set audience.holdout_share or audience.control_share."
    ),
    ONLY_AFTER_ADS: (
        "Every conversion in the log follows an ad, so those of the control group seem to be missing, and a comparison "
        "would flatter the ads. Supply all conversions with their campaign_id, or give the campaign a goal."
    ),
}
SMALL_LIFT = 0.1
"""Ads that add less than this share of what would happen anyway do little or nothing."""
LARGE_LIFT = 0.5
"""A new experiment also says how long it needs if the ads add this share."""
_MAX_WEEKS = 104
_MEANINGS = {
    (
        "campaign",
        CONTROL,
    ): "This is what the campaign adds on top of the others, which may reach its control group",
    (
        "campaign",
        HOLDOUT,
    ): "This is what all campaigns together add to this one's conversions, among its listed users",
    ("total", HOLDOUT): "This compares with users who were kept from every campaign",
    ("total", CONTROL): (
        "This sums what each campaign with a control group adds on top of the others. "
        "To measure them together, set audience.holdout_share"
    ),
}


def judge(conversions: Effect, expected: Effect, weeks: float) -> tuple[str, float]:
    """Return the verdict and, if it is too early for one, about how many more weeks it will take.

    That assumes the pace of the `weeks` for which the average user has been followed, and an effect as large as it now
    looks, but at least `SMALL_LIFT`. Until somebody converts, the pace is the one `expected` from the scores.
    """
    low, high = conversions.interval
    if low > 0:
        return ADDS, np.nan
    if high < 0:
        return HARMS, np.nan
    if high < SMALL_LIFT * conversions.baseline:
        return LITTLE, np.nan
    basis = conversions if conversions.size else expected
    small = SMALL_LIFT * basis.baseline
    growth = basis.growth_to_show(basis.added if abs(basis.added) > small else small)
    return TOO_EARLY, float(np.maximum(np.ceil((growth - 1) * weeks), 1))


def _waiting_time(weeks: float) -> str:
    if weeks <= _MAX_WEEKS:
        return f"At this pace, an answer takes about {weeks:.0f} more week{'s' if weeks > 1 else ''}."
    return "At this pace, an answer takes over two years. Hold back more users, or list more."


def _duration(weeks: float) -> str:
    if weeks > _MAX_WEEKS:
        return "over two years"
    return f"about {weeks:.0f} week{'s' if weeks > 1 else ''}"


def opening_summary(compared_with: str, weeks_if_small: float, weeks_if_large: float) -> str:
    """Return the `summary` of an experiment that begins today, given the weeks it needs at each supposed lift."""
    group = "holdout" if compared_with == HOLDOUT else "control group"
    opening = f"The {group} starts with this run."
    if weeks_if_large > _MAX_WEEKS:
        return (
            f"{opening} At the forecast pace, an answer takes over two years even if the ads add "
            f"{LARGE_LIFT:.0%}. Hold back more users, or list more."
        )
    return (
        f"{opening} At the forecast pace, an answer takes {_duration(weeks_if_large)} if the ads add "
        f"{LARGE_LIFT:.0%} to the conversions, and {_duration(weeks_if_small)} if they add {SMALL_LIFT:.0%}."
    )


def summary(row: Mapping[str, Any]) -> str:
    """Return the `summary` of a row of `incrementality.csv`, given its other cells."""
    if (verdict := row["verdict"]) in _UNMEASURED:
        return _UNMEASURED[verdict]
    if "users" not in row:
        return "It is too early to tell: so few users were drawn that one group is empty. Hold back more, or list more."
    # Adding 0.0 turns -0.0 into 0.0, which prints without a sign.
    added, low, high = (np.round(row[f"added_conversions{end}"]) + 0.0 for end in ("", "_low", "_high"))
    between = f"between {low:,.0f} and {high:,.0f}"
    finding = {
        ADDS: f"The ads added about {added:,.0f} conversions ({between}).",
        HARMS: f"The ads lost about {-added:,.0f} conversions (between {abs(high):,.0f} and {-low:,.0f}).",
        LITTLE: f"The ads added little or nothing: {between} conversions, beside {row['conversions']:,} in all.",
        TOO_EARLY: "It is too early to tell: "
        + ("nobody has converted yet. " if np.isnan(low) else f"the ads added {between} conversions. ")
        + _waiting_time(row["weeks_to_tell"]),
    }[verdict]
    elsewhere = row.get("control_in_other_audiences")
    overlap = f": {elsewhere:.0%} of it has been in another audience" if elsewhere else ""
    return f"{finding} {_MEANINGS[row['scope'], row['compared_with']]}{overlap}."
