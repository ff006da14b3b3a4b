"""Small logs with a known click rate, and the response stages called in order."""

import numpy as np
import pandas as pd

from conv_assets.ingest import read_table
from conv_assets.project import Project
from conv_assets.project.settings import Settings
from conv_assets.stages import graph

MONDAY = pd.Timestamp("2025-01-20")
"""The first day of a refit period."""
PRICES = "campaign_id,pricing,bid\na,cpm,2.5\nb,CPC,0.4\nc,cpa,30\nd,cpc,\n"


def week(number, count=1500):
    """Sites 0 to 3 are clicked at 5%, 10%, 15% and 20%. A third of the clicks convert within ten minutes."""
    random = np.random.default_rng(number + 100)
    site = random.integers(4, size=count)
    views = pd.DataFrame(
        {
            "user_id": [f"user{n}" for n in random.integers(3000, size=count)],
            "timestamp": MONDAY
            + pd.to_timedelta(random.integers(7 * 86400, size=count) + number * 7 * 86400, "s"),
            "event": "view",
            "campaign_id": random.choice(list("abcd"), count),
            "impression_id": [f"{number}-{n}" for n in range(count)],
            "site": site.astype(str),
        }
    )
    clicks = views[random.random(count) < 0.05 * (1 + site)].assign(event="click")
    sales = clicks[::3].assign(event="conversion", timestamp=clicks["timestamp"] + pd.Timedelta(minutes=10))
    return pd.concat([views, clicks, sales], ignore_index=True)


def write(data, files, prices=PRICES, opt_outs=()):
    """Leaves `input/ad_events` with exactly these files."""
    folder = data / "input/ad_events"
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    for name, events in files.items():
        events.to_csv(folder / f"{name}.csv", index=False)
    (data / "input/campaigns.csv").write_text(prices)
    (data / "input/creatives.csv").write_text("campaign_id,creative_id\na,x\n")
    (data / "input/opt_outs.csv").write_text("\n".join(["user_id", *opt_outs]) + "\n")
    return data


def label(data, as_of=None, **settings):
    project = Project.open(data, Settings.model_validate({"response": settings}))
    for name in ("ad_events", "creatives", "campaigns", "opt_outs"):
        read_table(project, name)
    graph.campaign_roster(project, as_of)
    graph.conversion_delays(project)
    graph.labelled_impressions(project)
    return project


def run(data, as_of=None, **settings):
    project = label(data, as_of, **settings)
    graph.click_model(project)
    graph.conversion_model(project)
    graph.response_evaluation(project)
    graph.id_churn(project)
    return project
