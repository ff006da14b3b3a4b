import pandas as pd
import pytest

from conv_assets.report.worth import impression_worth
from conv_assets.roster import Campaign

CAMPAIGNS = {key: Campaign(key, key, key, True, {"pricing": "cpa", "bid": 30.0}) for key in "ab"}
RATES = pd.DataFrame(
    [("click", "a", 5000, 99.0, 0.02), ("conversion", "a", 100, 4.0, 0.1), ("click", "b", 70, 0.7, 0.01)],
    columns=["model", "campaign_id", "rows", "predicted", "rate"],
)


def test_a_thousand_impressions_are_worth_their_rates_times_the_value_and_the_bid():
    worth = impression_worth(RATES, CAMPAIGNS, {"a": 50, "b": None, "never shown": 9})
    assert worth.loc["a", ["clicks", "conversions", "revenue", "ecpm"]].tolist() == pytest.approx(
        [20, 2, 100, 60]
    )
    assert list(worth.index) == ["a", "b"] and worth.loc["b", ["revenue", "ecpm"]].isna().all()


def test_a_shop_without_clicks_has_no_rows():
    assert impression_worth(RATES[:0], CAMPAIGNS, {"a": 50}).empty
