"""Campaigns whose conversions are rows of `activity`."""

from datetime import date

import duckdb
import pyarrow as pa
import pytest

from conv_assets.ingest import check_input
from conv_assets.project import tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.goals import ANY, Goal, match_goals
from conv_assets.roster import read_roster
from conv_assets.stages import graph

HEAD = "user_id,timestamp,kind,item_id,category,text,value\n"
ORDERS = """\
ann,2025-01-06 10:00,Purchase,A_1,Home > Kitchen,copper kettle,10
ann,2025-01-06 10:00,purchase,B,Home > Bath,towel,"2,50"
bob,2025-01-07 10:00,view,A_1,Home > Kitchen,copper kettle,
bob,2025-01-14 10:00,purchase,AX1,Homework,pencil,3
cy,2025-01-15 10:00,purchase,A_1,Home > Kitchen,copper kettle,-10
cy,2025-01-22 10:00,view,007,Toys|Garden,swing,
"""


def shop(data, goals):
    data.put("activity/january.csv", HEAD + ORDERS)
    data.put("campaigns.csv", "campaign_id,goal_item,goal_category,goal_kind\n" + goals)
    data.ingest("activity")


def test_matching_rows_are_conversions(data):
    goals = "items,A_1; B,,purchase\nprefix,A_*,,\nhome,,home,\nbath,*,Home/Bath,\nany,,,PURCHASE\ngarden,007,garden,\n"
    shop(data, goals + "seven,7,,\nplain,,,\n")
    assert set(data.rows("ad_events", "event")) == {("conversion",)}
    assert data.stored("ad_events", "campaign_id", "user_id", "value") == [
        ("any", "ann", 12.5),
        ("any", "bob", 3),
        ("bath", "ann", 2.5),
        ("garden", "cy", None),
        ("home", "ann", 12.5),
        ("home", "bob", None),
        ("items", "ann", 12.5),
        ("prefix", "ann", 10),
        ("prefix", "bob", None),
    ]


def test_goals_join_logged_events_and_weeks_stay_as_they_are(data, monkeypatch):
    monkeypatch.setattr("conv_assets.ingest.logs.weeks.SLICE_ROWS", 0)
    shop(data, "c,A_1,,purchase\n")
    logged = "bob,2025-01-07,view,c,news\nann,2025-01-06 10:00,conversion,c,\n"
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id,site\n" + logged)
    before = data.facts("ad_events").slices
    data.put("activity/february.csv", HEAD + "dee,2025-02-03 09:00,purchase,A_1,,,8\n")
    data.ingest("activity")
    rows = data.rows("ad_events", "user_id", "event", "site")
    assert rows == [("ann", "conversion", None), ("bob", "view", "news"), ("dee", "conversion", None)]
    assert data.facts("ad_events").slices[:-1] == before


def test_orders_alone_pass_the_check_and_an_unmet_goal_is_named(data):
    shop(data, "c,A_1,,purchase\n")
    assert all(finding.passed for finding in check_input(data.project).findings)
    shop(data, "c,A_1;a_2,,purchase\nd,A_1,,\n")
    [finding] = [finding for finding in check_input(data.project).findings if not finding.passed]
    assert "goal_item 'a_2' of campaign 'c'." in finding.message
    assert "'purchase', 'view' all convert for goal_item 'A_1' of campaign 'd'" in finding.message
    shop(data, "c,a_2,,\n")
    with pytest.raises(InputError, match="no row of activity meets the goal of 'c'"):
        data.ingest("ad_events")


def test_goals_do_not_hide_an_ad_log_with_other_user_ids(data):
    shop(data, "c,A_1,,purchase\n")
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\ncookie,2025-01-07,view,c\n")
    assert not check_input(data.project).passed


def test_the_as_of_day_and_the_words_come_from_activity(data):
    shop(data, "kettle,A_1,,purchase\nswing,007,,purchase\ntowel,B,,\n")
    data.put("creatives.csv", "campaign_id,creative_id,text\ntowel,1,soft cotton\n")
    for name in tables.SCHEMAS:
        data.ingest(name)
    project = data.project
    graph.landing_pages(project)

    def words():
        rows = graph.campaign_vectors(project).folder.read_frame(tables.ROWS)
        return rows.groupby("campaign_id")["word"].agg(set).to_dict()

    graph.campaign_roster(project)
    assert day_date(read_roster(project).as_of) == date(2025, 1, 23)
    known = {"kettle": {"copper", "kettle"}, "towel": {"soft", "cotton"}}
    assert words() == known | {"swing": {"swing"}}
    graph.campaign_roster(project, date(2025, 1, 22))
    assert words() == known


def test_activity_stored_without_values_still_gives_conversions(data):
    shop(data, "c,B,,\n")
    for piece in tables.event_slices(data.project, "activity"):
        piece.folder.write_table(tables.ROWS, piece.folder.read_table(tables.ROWS).drop_columns("value"))
    assert data.rows("ad_events", "user_id", "value") == [("ann", None)]


def test_many_category_and_pattern_goals_on_a_large_catalogue():
    products = [(f"sku ({n}).x", f"Home > Shelf {n % 100} > Box {n}") for n in range(20_000)]
    items, categories = zip(*products, strict=True)
    blanks = pa.nulls(len(products), pa.string())
    activity = pa.table(
        {"item_id": items, "category": categories, "kind": blanks, "value": [1.0] * len(items)}
    )
    goals = [Goal(f"shelf {n}", ANY, (f"home/shelf {n}",), ANY) for n in range(50)]
    goals.append(Goal("both", ("sku (1*).x",), ("Shelf *7",), ANY))
    expected = {(f"shelf {n % 100}", items[n]) for n in range(20_000) if n % 100 < 50}
    expected |= {("both", items[n]) for n in range(20_000) if str(n).startswith("1") and n % 10 == 7}
    with duckdb.connect() as sql:
        sql.register("activity", activity)
        match_goals(sql, "activity", goals)
        assert sorted(sql.sql("SELECT campaign_id, item_id FROM goal_rows").fetchall()) == sorted(expected)
