"""A small network in which half of the users read about boots and half about tents, and its published run."""

import numpy as np
import pandas as pd
import pytest

from conv_assets.project import Project
from conv_assets.stages import Runner, RunOptions, graph
from tests.operations import stand_ins
from tests.response.logs import MONDAY

USERS = 600
TOPICS = np.array(["boots", "tents"])
KEEN, COOL = 0.3, 0.05
"""The click rates of a user who reads about the campaign's subject, and of one who does not."""


def reads(user):
    return TOPICS[user % 2]


def names(users):
    return [f"user{user}" for user in users]


def times(random, count, first_day, days):
    return MONDAY + pd.to_timedelta(first_day * 86400 + random.integers(days * 86400, size=count), "s")


def activity(words=TOPICS):
    random = np.random.default_rng(1)
    user = np.repeat(np.arange(USERS), 10)
    text = np.char.add("cheap ", words[user % 2])
    return pd.DataFrame(
        {"user_id": names(user), "timestamp": times(random, len(user), -21, 49), "text": text}
    )


def follows_reading(user, campaign):
    return np.where(reads(user) == campaign, KEEN, COOL)


def ad_events(rate=follows_reading, count=6000, seed=2):
    """Four weeks of views, clicked at `rate(user, campaign)`. Every fifth click converts."""
    random = np.random.default_rng(seed)
    user, campaign = random.integers(USERS, size=count), random.choice(TOPICS, count)
    views = pd.DataFrame(
        {
            "user_id": names(user),
            "timestamp": times(random, count, 0, 28),
            "event": "view",
            "campaign_id": campaign,
            "impression_id": np.arange(count),
            "site": random.integers(3, size=count),
        }
    )
    clicks = views[random.random(count) < rate(user, campaign)].assign(event="click")
    sales = clicks[::5].assign(event="conversion", value=np.resize([10, 10, 100], len(clicks[::5])))
    return pd.concat([views, clicks, sales], ignore_index=True)


def write(data, **tables):
    (data / "input").mkdir(parents=True, exist_ok=True)
    (data / "input/creatives.csv").write_text(stand_ins.CREATIVES)
    (data / "input/campaigns.csv").write_text("campaign_id,pricing,bid\nboots,cpc,0.5\ntents,cpa,20\n")
    for name, rows in ({"activity": activity(), "ad_events": ad_events()} | tables).items():
        rows.to_csv(data / f"input/{name}.csv", index=False)
    return Project.open(data)


def publish(project, options=None):
    """Do a run whose response models are real, and whose audience models are random draws."""
    real = {
        graph.conversion_delays.name,
        *(name for name, stage in graph.STAGES.items() if stage.group == "response"),
    }
    quick = {name: stage for name, stage in stand_ins.STAND_INS.items() if name not in real}
    with pytest.MonkeyPatch.context() as patch:
        stand_ins.random_models.__wrapped__(patch)
        Runner(project, options or RunOptions(), quick).run_and_publish(force=True)
    return project
