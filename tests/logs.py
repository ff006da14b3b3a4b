"""Small input folders, written by hand. Times are days since `START`."""

import pandas as pd

from conv_assets.project import Project

START = pd.Timestamp("2025-03-01")
DAY_ZERO = (START - pd.Timestamp(0)).days


def write_logs(data, activity, ad_events, settings="", **small):
    """`activity` rows are (user, time, text) and `ad_events` rows (user, time, event, campaign)."""
    tables = {
        "activity": pd.DataFrame(activity, columns=["user_id", "timestamp", "text"]),
        "ad_events": pd.DataFrame(ad_events, columns=["user_id", "timestamp", "event", "campaign_id"]),
    }
    for frame in tables.values():
        frame["timestamp"] = (START + pd.to_timedelta(frame["timestamp"], "D")).dt.round("s")
    ids = tables["ad_events"]["campaign_id"].unique()
    tables["creatives"] = pd.DataFrame({"campaign_id": ids, "creative_id": ids, "text": "an offer"})
    (data / "input").mkdir(parents=True, exist_ok=True)
    for name, table in (tables | small).items():
        pd.DataFrame(table).to_csv(data / "input" / f"{name}.csv", index=False)
    (data / "settings.toml").write_text(settings)
    return Project.open(data)
