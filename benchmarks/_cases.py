"""Logs cut at an as-of day: the input that was known then, and who converted in the four weeks after."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
HORIZON = 28 * DAY
DAYS = {
    "online-retail": ["2011-06-06", "2011-08-01", "2011-10-03"],
    "complete-journey": ["2017-05-01", "2017-08-07", "2017-11-06"],
    "complete-journey-coupons": ["2017-05-15", "2017-08-14", "2017-11-06"],
    "amazon-sports": ["2013-07-01", "2014-01-06", "2014-04-07"],
    "simulated": ["2025-02-24", "2025-03-03", "2025-03-17"],
    "ta-feng": ["2001-01-01", "2001-01-15", "2001-02-01"],
    "ga4-products": ["2020-12-21", "2020-12-24", "2020-12-28"],
    "ga4-categories": ["2020-12-21", "2020-12-24", "2020-12-28"],
    "cdnow": ["1997-07-07", "1997-10-06", "1998-01-05", "1998-04-06"],
    "amazon-beauty": ["2013-07-01", "2014-01-06", "2014-04-07"],
}
"""Each data set's as-of days.

The coupons' days are a week into each of the three large mailings. The GA4 store's are close together, because its log
lacks many days before 19 December, and its purchases lack items from 26 January.
"""
SPEED_CASES = ("ta-feng-200", "ga4-30")
AGES = ("mature", "two_days_old", "mature", "15_converters", "no_converters")


@dataclass(frozen=True)
class Case:
    """`activity` and `ad_events` are whole; only `known` and `write` cut them. `files` holds the other input."""

    as_of: pd.Timestamp
    activity: pd.DataFrame
    ad_events: pd.DataFrame
    creatives: pd.DataFrame
    files: Path | None = None
    repeat: bool = False
    reach_days: int = 7
    """How long a view counts as having reached a user."""
    starts: pd.Series | None = None
    """By campaign, the time before which its ad events are withheld."""
    goals: pd.DataFrame | None = None
    """A `campaigns` table whose goals give the same conversions as `ad_events`. It is written in their place."""
    fewest_converters: int = 5
    """A campaign's ranking is judged if at least so many convert."""

    @property
    def campaigns(self) -> list[str]:
        return sorted(set(self.creatives["campaign_id"]))

    def known(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        events = self.ad_events[self.ad_events["timestamp"] < self.as_of]
        if self.starts is not None:
            events = events[~(events["timestamp"] < events["campaign_id"].map(self.starts))]
        return self.activity[self.activity["timestamp"] < self.as_of], events

    def write(self, data: Path) -> None:
        """A data folder that holds nothing from the as-of day on. Its settings are the defaults."""
        folder = data / "input"
        if self.files:
            shutil.copytree(self.files, folder)
        folder.mkdir(parents=True, exist_ok=True)
        activity, ad_events = self.known()
        if self.goals is None:
            tables = {"activity": activity, "ad_events": ad_events, "creatives": self.creatives}
        else:
            tables = {"activity": activity.dropna(axis="columns", how="all"), "campaigns": self.goals}
            if self.creatives["text"].notna().any():
                tables["creatives"] = self.creatives.dropna(subset="text")
        for name, table in tables.items():
            table.to_parquet(folder / f"{name}.parquet", index=False)
        if self.repeat:
            (data / "settings.toml").write_text("[seeds]\nrepeat = true\n")

    def outcomes(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """For each campaign, by the id of each user who could be listed: `converted`, and `reached` by its ads."""
        users = pd.Index(self.known()[0]["user_id"].unique()).sort_values()
        by_campaign = dict(
            list(self.ad_events[self.ad_events["timestamp"] < self.as_of + HORIZON].groupby("campaign_id"))
        )
        for campaign in sorted(by_campaign.keys() & set(self.campaigns)):
            events = by_campaign[campaign]
            converts, since = events["event"] == "conversion", events["timestamp"] - self.as_of
            outcome = {
                "converted": users.isin(events.loc[converts & (since >= 0 * DAY), "user_id"]),
                "reached": users.isin(events.loc[~converts & (since >= -self.reach_days * DAY), "user_id"]),
            }
            listed = ~users.isin(events.loc[converts & (since < 0 * DAY), "user_id"]) | self.repeat
            yield campaign, pd.DataFrame(outcome, users)[listed]

    def converters(self) -> pd.Series:
        """Return, by campaign, how many of the users who could be listed converted within the horizon."""
        known_users = self.activity.loc[self.activity["timestamp"] < self.as_of, "user_id"].unique()
        conversions = self.ad_events[self.ad_events["event"] == "conversion"]
        if not self.repeat:
            conversions = conversions.sort_values("timestamp").drop_duplicates(["campaign_id", "user_id"])
        in_horizon = conversions["timestamp"].between(self.as_of, self.as_of + HORIZON, inclusive="left")
        counted = conversions[in_horizon & conversions["user_id"].isin(known_users)]
        return counted.groupby("campaign_id")["user_id"].nunique().reindex(self.campaigns, fill_value=0)

    def naive_forecast(self) -> pd.Series:
        """Return "the last period again": each campaign's converters as of one horizon earlier."""
        return replace(self, as_of=self.as_of - HORIZON).converters()

    def ages(self) -> pd.Series:
        """What `younger` makes of each campaign. The turn depends on the day, so that all take each part."""
        turns = np.arange(len(self.campaigns)) + self.as_of.week
        return pd.Series(np.array(AGES)[turns % len(AGES)], self.campaigns)

    def younger(self) -> "Case":
        """Three campaigns in five lose their older ad events."""
        conversions = self.known()[1].query("event == 'conversion'")
        firsts = conversions.groupby(["campaign_id", "user_id"])["timestamp"].min()
        fifteenth = firsts.groupby("campaign_id").apply(lambda times: times.nlargest(15).min())
        starts = self.ages().map({"two_days_old": self.as_of - 2 * DAY, "no_converters": self.as_of})
        return replace(self, starts=starts.mask(self.ages() == "15_converters", fifteenth))


def _ranked_by_new_buyers(activity: pd.DataFrame, as_of: pd.Timestamp, column: str) -> pd.Index:
    """Return the items or categories, those with the most new buyers in the four weeks before `as_of` first."""
    purchases = _purchases(activity)
    first_purchases = purchases.groupby([column, "user_id"])["timestamp"].min()
    recent = first_purchases[first_purchases.between(as_of - HORIZON, as_of, inclusive="left")]
    return recent.groupby(column).size().sort_values(ascending=False, kind="stable").index


def _purchases(activity: pd.DataFrame) -> pd.DataFrame:
    """Return the purchases. In a log with one kind of event, such as reviews, all events count."""
    if "kind" in activity and activity["kind"].nunique() > 1:
        return activity[activity["kind"] == "purchase"]
    return activity


def _conversions(purchases: pd.DataFrame, campaign_ids: pd.Series | str) -> pd.DataFrame:
    events = purchases[["user_id", "timestamp"]].assign(event="conversion", campaign_id=campaign_ids)
    return events.drop_duplicates()


def _creatives(texts: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({"campaign_id": texts.index, "creative_id": texts.index, "text": texts.array})


def products(
    activity: pd.DataFrame,
    as_of: pd.Timestamp,
    ranks: Iterable[int] = range(0, 120, 4),
    by_goal: bool = False,
) -> Case:
    """Return a case with a campaign for each of some items, which are chosen by their recent sales.

    Args:
        activity: The shop's whole log.
        as_of: The case's as-of day.
        ranks: The items' places, when ranked by their new buyers in the four weeks before. The first is 0.
        by_goal: Whether the product is told each campaign's item. If not, it gets only the conversions.
    """
    items = _ranked_by_new_buyers(activity, as_of, "item_id")[list(ranks)]
    purchases = _purchases(activity)
    bought = purchases[purchases["item_id"].isin(items)]
    texts = bought[bought["timestamp"] < as_of].groupby("item_id")["text"].first()
    goals = pd.DataFrame({"campaign_id": items, "goal_item": items, "goal_kind": "purchase"})
    events = _conversions(bought, bought["item_id"])
    return Case(as_of, activity, events, _creatives(texts), goals=goals if by_goal else None)


def categories(activity: pd.DataFrame, as_of: pd.Timestamp, count: int) -> Case:
    """Return a case with a campaign for any order, and one for each of the `count` categories that sell best."""
    names = list(_ranked_by_new_buyers(activity, as_of, "category")[:count])
    purchases = _purchases(activity)
    bought = purchases[purchases["category"].isin(names)]
    events = pd.concat([_conversions(bought, bought["category"]), _conversions(purchases, "any-order")])
    goals = pd.DataFrame({"campaign_id": [*names, "any-order"], "goal_category": [*names, None]})
    texts = pd.Series([*names, None], goals["campaign_id"], dtype="str")
    return Case(as_of, activity, events, _creatives(texts), goals=goals.assign(goal_kind="purchase"))


def read_activity(name: str, shared: Path) -> pd.DataFrame:
    """Return a public shop's whole log, with times in UTC but without a zone. `name` is its folder in `shared`."""
    if name == "online-retail":
        from conv_assets.examples import online_retail

        lines = online_retail.purchases(shared / "online-retail/online_retail.parquet")
        return lines.drop(columns="country").assign(kind="purchase")
    if name.startswith("amazon-"):
        reviews = pd.read_parquet(shared / name / "reviews.parquet")
        reviews = reviews.rename(
            columns={"generated_keywords": "text", "title": "text", "category_id": "category"}
        )
        return reviews.astype(dict.fromkeys(("user_id", "item_id", "category"), str))
    activity = pd.read_parquet(shared / name / "activity.parquet")
    text_columns = ["user_id", "kind", "item_id", "category", "text"]
    activity = activity.reindex(columns=[*text_columns, "timestamp", "value"])
    activity = activity.astype(dict.fromkeys(text_columns, "str"))
    return activity.assign(timestamp=activity["timestamp"].dt.tz_localize(None))


def speed_case(name: str, shared: Path) -> Case:
    """Return one of `SPEED_CASES`: Ta-Feng with 200 campaigns, or the GA4 store with 30."""
    if name == "ta-feng-200":
        activity = read_activity("ta-feng", shared)
        return products(activity, pd.Timestamp("2001-02-01"), range(0, 800, 4), by_goal=True)
    case = products(read_activity("ga4-store", shared), pd.Timestamp("2020-12-28"), by_goal=True)
    return replace(case, fewest_converters=1)


def _simulated_cases(days: pd.DatetimeIndex) -> Iterator[Case]:
    from conv_assets.examples import SIZES, Simulation

    for seed, day in enumerate(days, 1):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            Simulation(replace(SIZES["demo"], weeks=14, seed=seed)).write(folder)
            logs = [pd.read_parquet(folder / log) for log in ("activity", "ad_events")]
            logs = [log.assign(timestamp=log["timestamp"].dt.tz_localize(None)) for log in logs]
            creatives = pd.read_csv(folder / "creatives.csv", dtype=str)
            for log in ("activity", "ad_events"):
                shutil.rmtree(folder / log)
            (folder / "creatives.csv").unlink()
            yield Case(day, *logs, creatives, folder)


def _coupon_cases(tables: dict[str, pd.DataFrame], days: pd.DatetimeIndex) -> Iterator[Case]:
    ad_events = tables["ad_events"]
    for day in days:
        mailed = ad_events.loc[ad_events["timestamp"] < day, "campaign_id"]
        creatives = tables["creatives"][tables["creatives"]["campaign_id"].isin(mailed)]
        with tempfile.TemporaryDirectory() as scratch:
            tables["users"].to_parquet(Path(scratch, "users.parquet"))
            described = tables["campaigns"][tables["campaigns"]["campaign_id"].isin(mailed)]
            described.to_parquet(Path(scratch, "campaigns.parquet"), index=False)
            yield Case(day, tables["activity"], ad_events, creatives, Path(scratch), reach_days=365)


def cases(name: str, shared: Path, days: Iterable[str] | None = None) -> Iterator[Case]:
    """Yield a case of a data set for each as-of day, by default those in `DAYS`. `shared` holds the public files."""
    # conv-assets is imported only where it is needed, so that the script's time does not include it.
    from conv_assets.examples import complete_journey

    as_of_days = pd.to_datetime(list(days or DAYS[name]))
    if name == "simulated":
        yield from _simulated_cases(as_of_days)
        return
    if name == "complete-journey-coupons":
        yield from _coupon_cases(complete_journey.load(), as_of_days)
        return
    if name == "complete-journey":
        activity = complete_journey.load()["activity"]
    else:
        activity = read_activity("ga4-store" if name.startswith("ga4-") else name, shared)
    for day in as_of_days:
        if name == "ta-feng":
            thin_ranks = range(3000, 4000, 100)
            case = products(activity, day, [*range(0, 120, 4), *thin_ranks], by_goal=True)
            yield replace(case, fewest_converters=1)
        elif name == "ga4-products":
            yield replace(products(activity, day, range(0, 120, 3), by_goal=True), fewest_converters=1)
        elif name == "ga4-categories":
            yield categories(activity, day, count=8)
        elif name == "cdnow":
            yield replace(categories(activity, day, count=0), repeat=True)
        else:
            yield products(activity, day)
