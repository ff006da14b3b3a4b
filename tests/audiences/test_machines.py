import pandas as pd

from conv_assets.audiences.selection.machines import find_machines
from conv_assets.features.profiles import Profiles
from conv_assets.ingest import read_table
from conv_assets.project import tables
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.stages import graph
from tests.logs import START, write_logs


def rows(user, count, moments, days=10, **cells):
    times = [START + pd.Timedelta(days=k % moments % days, seconds=k % moments) for k in range(count)]
    return pd.DataFrame({"user_id": user, "timestamp": times, "text": map(str, range(count)), **cells})


def test_machines_are_found_by_daily_and_relative_volume_but_not_by_what_they_buy(tmp_path):
    project = write_logs(tmp_path, [], [("u0", 11, "conversion", "c")])
    activity = [
        *(rows(f"u{number}", 30, 30) for number in range(200)),
        rows("just under", 299, 299),
        rows("crawler", 301, 301, kind="page_view"),
        rows("scraper", 301, 301, item_id="7"),
        rows("burst", 50, 50, days=1),
        rows("wholesaler", 900, 900, kind="Purchase", item_id="7"),
        rows("long orders", 900, 5, item_id="7"),
        rows("spender", 900, 900, value=9.5),
    ]
    pd.concat(activity).to_csv(tmp_path / "input/activity.csv", index=False)
    for name in tables.SCHEMAS:
        read_table(project, name)
    graph.campaign_roster(project)
    graph.user_profiles(project)
    profiles = Profiles.open(project)

    def machines(**limits):
        return set(find_machines(project, profiles, AudienceSettings(**limits)))

    assert machines() == {"crawler", "scraper"}
    assert machines(max_daily_events=49) == {"crawler", "scraper", "burst"}
