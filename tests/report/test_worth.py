import pandas as pd
import pytest

from conv_assets.report.worth import impression_worth
from conv_assets.roster import Campaign

TERMS = {"pricing": "cpa", "bid": 30.0}
CAMPAIGNS = [Campaign(key, key, key, key != "ended", TERMS) for key in ("new", "paused", "ended", "a")]
RATES = pd.DataFrame(
    [
        ("click", None, "other campaigns", 0, 0.015),
        ("click", "a", "latest days", 5000, 0.02),
        ("click", "paused", "earlier days", 0, 0.01),
        ("click", "ended", "earlier days", 0, 0.01),
        ("conversion", None, "other campaigns", 0, 0.2),
        ("conversion", "a", "latest days", 100, 0.1),
    ],
    columns=["model", "campaign_id", "basis", "rows", "rate"],
)


def test_a_thousand_impressions_are_worth_their_rates_times_the_value_and_the_bid():
    worth = impression_worth(RATES, CAMPAIGNS, {"a": 50}).set_index("campaign_id")
    assert worth.loc["a", ["clicks", "conversions", "revenue", "ecpm"]].tolist() == pytest.approx(
        [20, 2, 100, 60]
    )


def test_an_active_campaign_without_latest_impressions_is_listed_with_the_source_of_its_rates():
    worth = impression_worth(RATES, CAMPAIGNS, {"a": 50}).set_index("campaign_id")
    assert worth["basis"].to_dict() == {
        "a": "latest days",
        "new": "other campaigns",
        "paused": "earlier days",
    }
    assert worth["ecpm"].tolist() == pytest.approx([60, 90, 60]) and worth["revenue"][1:].isna().all()


def test_a_shop_without_clicks_has_no_rows():
    assert impression_worth(RATES[:0], CAMPAIGNS, {"a": 50}).empty
