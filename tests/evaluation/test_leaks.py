"""`no_likely_leak` on a simulated shop, in which each campaign has one planted signal or leak."""

import numpy as np
import pandas as pd
import pytest

from conv_assets import stages
from conv_assets.evaluation.checks import stored_checks
from conv_assets.evaluation.leak_timing import NEVER, Conversions
from conv_assets.evaluation.measured import Evidence
from conv_assets.people import People
from conv_assets.project import Project

USERS, DAYS, START = 9000, 70, pd.Timestamp("2025-01-06")
SIGNALS = ["refill", "cart", "sure-cart", "cart-page", "viewed", "accessory"]
LEAKS = {
    "thanks": "thanks",
    "cancelled": "confirmed",
    "copy": "bought item copy-1",
    "refill-copy": "bought item refill-copy-1",
    "shared": "receipt",
    "cart-and-thanks": "success",
    "cookie": "done",
    "column": "stage is won",
}
"""By campaign, a word of the feature that the check must name."""


class Shop:
    """Collects the rows of `activity` and the conversions. Times are in days from `START`."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.activity, self.conversions, self.links = [], [], []
        self.unused = iter(self.random.permutation(USERS))

    def shoppers(self, count):
        """Return users who take part in no other campaign, and a time for each."""
        users = np.array([next(self.unused) for _ in range(count)])
        return users, self.random.uniform(-10, DAYS, count)

    def log(self, users, days, kind, **cells):
        self.activity.append(pd.DataFrame({"user_id": users, "day": days, "kind": kind, **cells}))

    def convert(self, campaign, users, days, share=1.0, lead=(0, 0), order_is_logged=True):
        """Have this share of the users convert, between `lead[0]` and `lead[1]` days later."""
        chosen = self.random.random(len(users)) < share
        users, days = users[chosen], days[chosen] + self.random.uniform(*lead, chosen.sum())
        self.conversions.append(pd.DataFrame({"user_id": users, "day": days, "campaign_id": campaign}))
        if order_is_logged:
            self.log(users, days, "purchase", item_id=f"{campaign}-1", value=20.0)

    def table(self, parts):
        rows = pd.concat(parts).query("0 <= day < @DAYS")
        times = START + pd.to_timedelta(rows["day"], unit="D").dt.round("s")
        return rows.drop(columns="day").assign(user_id="u" + rows["user_id"].astype(str), timestamp=times)


def plant_signals(shop):
    users, days = shop.shoppers(150)
    for _ in range(5):
        shop.convert("refill", users, days - 30)
        shop.log(users, days - 30, "view", url="https://shop.example/reorder/complete")
        shop.log(users, days - 28, "view", url="https://shop.example/parcel/tracking")
        days = days + shop.random.uniform(10, 30, len(users))
    for campaign, share in ("cart", 0.5), ("sure-cart", 0.9):
        users, days = shop.shoppers(300)
        url = f"https://{campaign}.example/add"
        shop.log(users, days, "add_to_cart", item_id=f"{campaign}-1", category=f"{share} gear", url=url)
        shop.convert(campaign, users, days, share, (2, 10))
    users, days = shop.shoppers(300)
    shop.log(users, days, "view", url="https://pages.example/basket", text="Your basket")
    shop.convert("cart-page", users, days, 0.6, (2, 10))
    users, days = shop.shoppers(400)
    shop.log(users, days, "view", item_id="viewed-1")
    shop.convert("viewed", users, days, 0.4, (2, 10))
    users, days = shop.shoppers(400)
    shop.log(users, days, "purchase", item_id="printer", text="laser printer", value=90.0)
    shop.convert("accessory", users, days, 0.4, (5, 15))


def plant_leaks(shop):
    """Return the users whose column gives them away."""
    users, days = shop.shoppers(200)
    shop.log(users, days, "view", url="https://shop.example/thanks")
    shop.convert("thanks", users, days, lead=(3, 3))
    users, days = shop.shoppers(300)
    shop.log(users, days, "view", item_id="confirmed")
    shop.convert("cancelled", users, days, 0.7, (2, 9))
    users, days = shop.shoppers(200)
    shop.log(users, days, "purchase", item_id="copy-1", value=20.0)
    shop.convert("copy", users, days, 0.9, (4, 6), order_is_logged=False)
    users, days = shop.shoppers(150)
    for _ in range(4):
        shop.log(users, days - 30, "purchase", item_id="refill-copy-1", value=20.0)
        shop.convert("refill-copy", users, days - 30, lead=(4, 4), order_is_logged=False)
        days = days + shop.random.uniform(15, 40, len(users))
    users, days = shop.shoppers(700)  # Most of them buy something that no campaign is about.
    shop.log(users, days, "view", url="https://shop.example/receipt")
    shop.convert("shared", users, days, 0.25, (4, 4))
    users, days = shop.shoppers(400)
    shop.log(users, days, "add_to_cart", item_id="cart-and-thanks-1")
    shop.log(users[:200], days[:200], "view", url="https://shop.example/success")
    shop.convert("cart-and-thanks", users[:200], days[:200], lead=(4, 4))
    users, days = shop.shoppers(200)  # The page is seen under a cookie that only the conversion links.
    cookies = users + USERS
    shop.log(cookies, days, "view", url="https://shop.example/done")
    shop.convert("cookie", users, days, lead=(4, 4))
    shop.links.append(
        pd.DataFrame({"user_id": users, "other_id": [f"u{id_}" for id_ in cookies], "day": days + 4})
    )
    users, days = shop.shoppers(150)
    shop.convert("column", users, days)
    return users


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    shop, folder = Shop(), tmp_path_factory.mktemp("leaks") / "input"
    for _ in range(4):
        items = [f"pot-{number}" for number in shop.random.integers(12, size=USERS)]
        shop.log(np.arange(USERS), shop.random.uniform(0, DAYS, USERS), "view", item_id=items)
    plant_signals(shop)
    winners = plant_leaks(shop)
    folder.mkdir()
    shop.table(shop.activity).to_parquet(folder / "activity.parquet")
    shop.table(shop.conversions).assign(event="conversion").to_parquet(folder / "ad_events.parquet")
    shop.table(shop.links).to_parquet(folder / "identities.parquet")
    campaigns = pd.DataFrame({"campaign_id": [*SIGNALS, *LEAKS]})
    campaigns.assign(creative_id=campaigns["campaign_id"], text="On sale").to_csv(
        folder / "creatives.csv", index=False
    )
    campaigns.assign(repeat=campaigns["campaign_id"].str.startswith("refill")).to_csv(
        folder / "campaigns.csv", index=False
    )
    # The stage is backdated to the start of the log, as an export that stamps each row with its creation does.
    users = pd.DataFrame({"user_id": [f"u{user}" for user in range(USERS)], "valid_from": START})
    users.assign(stage=np.where(np.isin(np.arange(USERS), winners), "won", "open")).to_csv(
        folder / "users.csv", index=False
    )
    stages.build(project := Project.open(folder.parent), ["evidence"])
    return project


def leak_check(project, key):
    return next(check for check in stored_checks(project, key) if check.name == "no_likely_leak")


@pytest.mark.parametrize("key", SIGNALS)
def test_a_strong_signal_is_no_leak(project, key):
    check = leak_check(project, key)
    assert check.passed, check.message
    assert Evidence.read(project.store.get(f"evidence/{key}")).telling.explained > 0.5


@pytest.mark.parametrize("key", LEAKS)
def test_a_leak_is_named(project, key):
    check = leak_check(project, key)
    assert not check.passed, check.message
    assert any(LEAKS[key] in label for label in check.facts["features"]), check.message


@pytest.mark.parametrize(
    ("key", "planted"), [("thanks", 100), ("cancelled", 70), ("copy", 90), ("cookie", 100)]
)
def test_the_share_who_go_on_to_convert_is_that_planted(project, key, planted):
    reason = Evidence.read(project.store.get(f"evidence/{key}")).telling.features[0].reason
    assert int(reason.partition("%")[0]) == pytest.approx(planted, abs=7)


def test_days_since_conversion_counts_only_earlier_days():
    rows = pd.DataFrame({"person_id": ["a", "b", "a"], "day": [3, 5, 8]})
    since = Conversions(rows, People(None)).days_since(pd.Series([*"aaabc"]), np.array([3, 8, 9, 7, 9]))
    assert since.tolist() == [NEVER, 5, 1, 2, NEVER]
