"""Input that could give a wrong list without a word."""

from datetime import date

import numpy as np
import pytest

from conv_assets.ingest import check_input
from conv_assets.project import tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.ends import last_reliable_day
from conv_assets.roster import read_roster
from conv_assets.stages import graph

EVENTS = "user_id,timestamp,event,campaign_id\n"


def findings(data):
    report = check_input(data.project)
    return report, {finding.name: finding for finding in report.findings if not finding.passed}


def test_no_path_is_a_pattern(data, tmp_path):
    folders = {name: type(data)(tmp_path / name) for name in ("acme1", "acme[1]", "acme?", "acme*")}
    for name, folder in folders.items():
        folder.put("exports [EU]/a.csv", f"user_id,timestamp\n{name},2025-01-01\n")
        folder.put("exports E/a.csv", "user_id,timestamp\nother,2025-01-01\n")
        folder.settings('[[ingest.sources]]\nfiles = "exports [EU]/*.csv"\ntable = "activity"')
        folder.ingest("activity")
        # A copied data folder has the same names in its store, so a pattern would find them.
        for piece in tables.event_slices(folder.project, "activity") if name != "acme1" else []:
            twin = piece.folder.path.replace(name, "acme1")
            type(piece.folder).at(twin).write_table(tables.ROWS, tables.SCHEMAS["activity"].empty_table())
        with folder.project.sql() as sql:
            tables.scan(sql, "log", tables.event_slices(folder.project, "activity"))
            assert sql.sql("SELECT user_id FROM log").fetchall() == [(name,)]


def test_every_file_is_read_or_accounted_for(data):
    read = ["log_files/a.csv", "_date=2025-02-17/a.csv", "_manual.csv", "readme_orders.csv"]
    doubtful = ["a.csv.part", "_temporary/0/a.csv", ".late.csv"]
    for name in [*read, *doubtful, "_SUCCESS", "README.md"]:
        data.put(f"activity/{name}", f"user_id,timestamp\n{name},2025-01-01\n")
    data.put("orders.xls", "")
    data.put("campaigns.csv", "campaign_id,goal_kind\nc,*\n")
    assert data.rows("activity", "user_id") == sorted((name,) for name in read)
    report, failed = findings(data)
    assert all(name in failed["all_files_are_read"].message for name in [*doubtful, "orders.xls"])
    assert all(name in " ".join(report.passed_over) for name in ("_SUCCESS", "README.md"))


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Los_Angeles"])
def test_a_conversion_dated_by_day_follows_the_ads_of_its_day(data, zone):
    data.settings(f'[ingest]\ntime_zone = "{zone}"')
    days = {"sun": "2025-03-02", "mon": "2025-03-03"}
    ads = "".join(f"{u},{day} 10:00,view,c,acme\n{u},{day} 15:00,click,c,acme\n" for u, day in days.items())
    ads += (
        "early,2025-03-04 12:00,view,c,acme\nearly,2025-03-06 00:30,view,c,acme\nx,2025-03-04,view,d,acme\n"
    )
    data.put("ad_events/ads.csv", "user_id,timestamp,event,campaign_id,advertiser_id\n" + ads)
    data.put("ad_events/orders.csv", f"{EVENTS}sun,2025-03-02,conversion,c\n")
    sales = {"user_id": ["mon", "early"], "timestamp": [date(2025, 3, 3), date(2025, 3, 5)]}
    data.put("ad_events/event=conversion/advertiser_id=acme/more.parquet", sales)
    rows = data.rows("ad_events", "user_id", "event", "timestamp", "campaign_id")
    times = {
        (user, event): np.datetime64(time)
        for user, event, time, campaign in reversed(rows)
        if campaign == "c"
    }
    for user in days:
        assert 0 <= (times[user, "conversion"] - times[user, "click"]) / np.timedelta64(1, "h") < 9
    assert times["early", "conversion"] - times["early", "view"] == np.timedelta64(12, "h")


def test_an_order_dated_by_day_follows_the_ads_of_its_day(data):
    data.put("activity.csv", "user_id,timestamp,item_id\na,2025-03-03,x\nb,2025-03-03,x\n")
    data.put("campaigns.csv", "campaign_id,goal_item\nc,x\n")
    data.put("ad_events.csv", f"{EVENTS}a,2025-03-03 15:00,view,c\nb,2025-03-04 15:00,view,c\n")
    data.ingest("activity")
    assert [row[1:] for row in data.rows("ad_events", "event", "user_id", "timestamp")[:2]] == [
        ("a", "2025-03-03T15:00:00"),
        ("b", "2025-03-03T00:00:00"),
    ]


def test_a_misdated_event_does_not_move_the_as_of_day(data):
    rows = "".join(f"u{k},2025-01-{1 + k % 20:02} 12:00,conversion,c\n" for k in range(200))
    for name in ("ad_events", "activity"):
        data.put(f"{name}.csv", f"{EVENTS}{rows}u1,2025-06-20 12:00,view,c\n")
    data.put("creatives.csv", "campaign_id,creative_id\nc,1\n")
    for name in ("ad_events", "creatives", "campaigns"):
        data.ingest(name)
    graph.campaign_roster(data.project)
    assert day_date(read_roster(data.project).as_of) == date(2025, 1, 21)
    assert "the log ends on 2025-01-20" in findings(data)[1]["dates_are_past"].message


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        (dict.fromkeys(range(60), 1000) | {70: 3, 200: 1, 201: 5}, 59),
        (dict.fromkeys(range(60), 1) | {210: 1}, 59),
        (dict.fromkeys(range(60), 1000) | {71: 900}, 71),  # the shop opens again
        (dict.fromkeys(range(0, 60, 7), 1000) | {63: 10}, 63),  # weekly batches
        ({0: 3, 20: 2, 90: 1}, 90),  # too sparse to tell
    ],
)
def test_where_a_log_ends(rows, last):
    assert last_reliable_day(np.array(list(rows)), np.array(list(rows.values()))) == last


def test_ids_that_were_floats_are_the_same_ids(data):
    data.put(
        "ad_events.csv",
        EVENTS.replace(",", ";")
        + "".join(
            f"{user};2025-01-01;view;7.0\n"
            for user in ("12637", "12637.0", "12637.000", "12637,0", "0.0", "007.0", "1.10")
        ),
    )
    assert data.rows("ad_events", "user_id", "campaign_id") == [("007.0", "7"), ("1.10", "7"), ("12637", "7")]
    for user in ("1.2637e4", "1.2637E+04", "1e+5", "5727816213491965952.0"):
        data.put("ad_events.csv", f"{EVENTS}{user},2025-01-01,view,7\n")
        with pytest.raises(InputError, match=r"row 2, column user_id.*digits are lost"):
            data.ingest("ad_events")


def test_a_column_of_campaigns_that_sets_nothing_is_named(data):
    data.put("activity.csv", "user_id,timestamp\na,2025-01-01\n")
    data.put(
        "campaigns.csv",
        "campaign_id,goal_kind,owner,country,exclude_converters,post_veiw_days\nc,*,Ann,DE,no,1\n",
    )
    report, failed = findings(data)
    assert not report.passed
    named = ("owner", "country", "exclude_converters", "did you mean post_view_days")
    assert all(name in failed["columns_name_settings"].message for name in named)
    data.settings('[ingest]\ncampaign_notes = ["Country", "exclude_converters", "post_veiw_days"]')
    report, failed = findings(data)
    assert report.passed
    assert "nothing: owner." in failed["columns_name_settings"].message
