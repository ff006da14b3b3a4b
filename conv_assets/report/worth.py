"""Estimates what a thousand impressions of each campaign bring, and what they earn at its bid."""

from collections.abc import Mapping

import pandas as pd

from conv_assets.response.prediction import ecpm
from conv_assets.roster import Campaign


def impression_worth(
    evaluation: pd.DataFrame, campaigns: Mapping[str, Campaign], values: Mapping[str, float | None]
) -> pd.DataFrame:
    """Return a row for each campaign whose impressions were scored, by id, the most shown first. Unknowns are NaN.

    Args:
        evaluation: The rows of `response_evaluation`, whose mean predicted rates are taken.
        campaigns: By id.
        values: By id, what one conversion is worth.

    Returns:
        `impressions` that were scored; the `clicks`, the `conversions` after a click, and their `revenue`, for each
        thousand; `pricing`, `bid` and `ecpm`.
    """
    rates = evaluation.dropna(subset="campaign_id").set_index("campaign_id")
    rates = rates.astype({"rate": float})
    clicks = rates[rates["model"] == "click"].sort_values("rows", ascending=False, kind="stable")
    p_click = clicks["rate"]
    p_conversion = rates.loc[rates["model"] == "conversion", "rate"].reindex(clicks.index)
    terms = pd.DataFrame(
        [campaigns[campaign_id].columns for campaign_id in clicks.index], clicks.index, ["pricing", "bid"]
    )
    pricing, bid = terms["pricing"].to_numpy(object), terms["bid"].to_numpy(float)
    conversions = 1000 * p_click * p_conversion
    return terms.assign(
        impressions=clicks["rows"],
        clicks=1000 * p_click,
        conversions=conversions,
        revenue=conversions * pd.Series(values, dtype=float).reindex(clicks.index),
        ecpm=ecpm(pricing, bid, p_click.to_numpy(), p_conversion.to_numpy()),
    )
