"""Logs cut at an as-of day: the input that was known then, and who converted in the four weeks after."""

import shutil
import tempfile
from collections.abc import Iterator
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
}
"""Mondays. The coupons' are a week into each of the three large mailings."""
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
        for name, table in zip(
            ("activity", "ad_events", "creatives"), (*self.known(), self.creatives), strict=True
        ):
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


def products(activity: pd.DataFrame, as_of: pd.Timestamp) -> Case:
    """Every fourth of the 120 items with the most new buyers in the four weeks before is a campaign."""
    firsts = activity.groupby(["item_id", "user_id"])["timestamp"].min()
    recent = firsts[firsts.between(as_of - HORIZON, as_of, "left")].groupby("item_id").size()
    bought = activity[
        activity["item_id"].isin(recent.sort_values(ascending=False, kind="stable").index[:120:4])
    ]
    events = bought[["user_id", "timestamp"]].assign(event="conversion", campaign_id=bought["item_id"])
    texts = bought[bought["timestamp"] < as_of].groupby("item_id")["text"].first()
    creatives = pd.DataFrame(
        {"campaign_id": texts.index, "creative_id": texts.index, "text": texts.to_numpy()}
    )
    return Case(as_of, activity, events.drop_duplicates(), creatives)


def cases(name: str, shared: Path) -> Iterator[Case]:
    """One for each of the data set's `DAYS`. `shared` holds the public files."""
    # Imported here, so that the script's time does not include conv-assets.
    from conv_assets.examples import SIZES, Simulation, complete_journey, online_retail

    days = pd.to_datetime(DAYS[name])
    if name == "simulated":
        for seed, day in enumerate(days, 1):
            with tempfile.TemporaryDirectory() as scratch:
                Simulation(replace(SIZES["demo"], weeks=14, seed=seed)).write(folder := Path(scratch))
                logs = [pd.read_parquet(folder / log) for log in ("activity", "ad_events")]
                logs = [log.assign(timestamp=log["timestamp"].dt.tz_localize(None)) for log in logs]
                creatives = pd.read_csv(folder / "creatives.csv", dtype=str)
                for log in ("activity", "ad_events"):
                    shutil.rmtree(folder / log)
                (folder / "creatives.csv").unlink()
                yield Case(day, *logs, creatives, folder)
        return
    if name == "online-retail":
        lines = online_retail.purchases(shared / "online-retail/online_retail.parquet")
        activity = lines.drop(columns="country").assign(kind="purchase")
    elif name == "amazon-sports":
        lines = pd.read_parquet(shared / "amazon-sports/reviews.parquet")
        lines = lines.rename(columns={"generated_keywords": "text", "category_id": "category"})
        activity = lines.astype(dict.fromkeys(("user_id", "item_id", "category"), str))
    else:
        tables = complete_journey.load()
        activity = tables["activity"]
    for day in days:
        if name == "complete-journey-coupons":
            mailed = tables["ad_events"].query("timestamp < @day")["campaign_id"]
            creatives = tables["creatives"][tables["creatives"]["campaign_id"].isin(mailed)]
            with tempfile.TemporaryDirectory() as scratch:
                tables["users"].to_parquet(Path(scratch, "users.parquet"))
                described = tables["campaigns"][tables["campaigns"]["campaign_id"].isin(mailed)]
                described.to_parquet(Path(scratch, "campaigns.parquet"), index=False)
                yield Case(day, activity, tables["ad_events"], creatives, Path(scratch), reach_days=365)
        else:
            yield products(activity, day)
