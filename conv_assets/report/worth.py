"""Estimates what a thousand impressions of each campaign bring, and what they earn at its bid."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from conv_assets.project import Scope, tables
from conv_assets.project.store import Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.response.evaluation import RATES
from conv_assets.response.labels import VALUES
from conv_assets.response.price_list import ecpm, terms_of
from conv_assets.roster import Campaign, read_roster

_COLUMNS = [
    *("campaign_id", "name", "basis", "impressions", "clicks", "conversions"),
    *("mean_value", "revenue", "pricing", "bid", "ecpm"),
]


def impression_worth(
    rates: pd.DataFrame, campaigns: Iterable[Campaign], values: Mapping[str, float]
) -> pd.DataFrame:
    """Return a row for each campaign that is active or was shown lately, the most shown first. Unknowns are NaN.

    Args:
        rates: The table `RATES` of `response_evaluation`. Without a click rate in it, there are no rows.
        campaigns: All campaigns.
        values: By campaign id, the mean value of a conversion.

    Returns:
        The `basis` of the click rate, and the `impressions` on the latest days; the `clicks`, the `conversions` after
        a click, and their `revenue` at their `mean_value`, for each thousand; `pricing`, `bid` and `ecpm`.
    """
    by_campaign = {
        (row["model"], row["campaign_id"]): row
        for row in rates.fillna({"campaign_id": ""}).to_dict("records")
    }
    no_model = {"basis": "no model", "rows": 0, "rate": np.nan}
    rows = []
    for campaign in campaigns if (rates["model"] == "click").any() else ():
        click, conversion = (
            by_campaign.get((target, campaign.id)) or by_campaign.get((target, ""), no_model)
            for target in ("click", "conversion")
        )
        if not (campaign.active or click["rows"]):
            continue
        pricing, bid = terms_of(campaign)
        conversions = 1000 * click["rate"] * conversion["rate"]
        value = values.get(campaign.id, np.nan)
        described = campaign.id, campaign.name, click["basis"], click["rows"]
        brought = 1000 * click["rate"], conversions, value, conversions * value
        rows.append(
            (*described, *brought, pricing, bid, ecpm(pricing, bid, click["rate"], conversion["rate"]))
        )
    return pd.DataFrame(rows, columns=_COLUMNS).sort_values("impressions", ascending=False, kind="stable")


def read_worth(scope: Scope) -> pd.DataFrame:
    """Return `impression_worth` for the stored `response_evaluation`, at the bids of the stored roster."""
    folder = scope.store.get("response_evaluation").folder
    campaigns = read_roster(scope).campaigns.values()
    if not folder.exists(RATES):  # An earlier release kept only the rates of the test days.
        tested = folder.read_frame(tables.ROWS).dropna(subset="campaign_id")
        return impression_worth(tested.assign(basis="latest days"), campaigns, {})
    values = folder.read_frame(VALUES).set_index("campaign_id")["mean_value"].to_dict()
    return impression_worth(folder.read_frame(RATES), campaigns, values)


def write_worth(scope: Scope, output: Folder) -> None:
    """Write `response/worth.csv` to the report's output, if there is a click model."""
    if scope.store.find("response_evaluation") and len(worth := read_worth(scope)):
        write_csv(output, "response/worth.csv", worth)
