from datetime import date

import pandas as pd
import pytest

from conv_assets.evaluation.checks.tag import conversions_arrive
from conv_assets.evaluation.tracking import read_tracking
from conv_assets.project import Project
from conv_assets.project.basics.days import day_number
from conv_assets.stages import build
from tests.evaluation.made import evidence


def campaign(name, days, converting):
    """A hundred new users see it on each of `days` of March, and on those of `converting` a tenth convert."""
    for day in days:
        for user in range(100):
            for event in ("view", "conversion")[: 1 + (day in converting and user < 10)]:
                yield f"u{day}-{user}", f"2025-03-{day:02}T12:00Z", event, name, 20 + user**3 * (user > 7)


@pytest.fixture(scope="module")
def tracking(tmp_path_factory):
    rows = [
        *campaign("sound", range(1, 21), range(1, 21)),
        *campaign("stopped", range(1, 21), range(1, 11)),
        *campaign("paused", range(1, 11), range(1, 11)),
        *campaign("never", range(1, 21), []),
        *campaign("just launched", range(18, 21), []),
    ]
    (folder := tmp_path_factory.mktemp("tags") / "input").mkdir()
    events = pd.DataFrame(rows, columns=["user_id", "timestamp", "event", "campaign_id", "value"])
    events.to_csv(folder / "ad_events.csv", index=False)
    events[["user_id", "timestamp"]].assign(text="tents").to_csv(folder / "activity.csv", index=False)
    events[["campaign_id"]].drop_duplicates().assign(text="tents").to_csv(
        folder / "creatives.csv", index=False
    )
    build(project := Project.open(folder.parent), ["ad_events"])
    return read_tracking(project, day_number(date(2025, 3, 21)))


def test_only_a_silence_that_the_showing_cannot_explain_suggests_a_broken_tag(tracking):
    checks = {name: conversions_arrive(evidence(tracking=own)) for name, own in tracking.items()}
    assert {name for name, check in checks.items() if not check.passed} == {"stopped", "never"}
    assert "since 2025-03-10, though it was shown to 700 new users" in checks["stopped"].message
    assert "shown to 2,000 users and none converted" in checks["never"].message
    assert 50 < tracking["stopped"].missing_converters < 70
