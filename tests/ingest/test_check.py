import pyarrow as pa
import pytest

from conv_assets.ingest import CHECKS, check_input, read_impressions
from conv_assets.project import tables
from conv_assets.project.basics.errors import InputError


@pytest.fixture
def sound(data):
    data.put("activity.csv", "user_id,timestamp\n007,2025-01-01\nb,2025-01-09\n,2025-01-02\n")
    events = "007,2025-01-02,view,c\n007,2025-01-03,conversion,c\nz,2025-01-02,view,c\n"
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\n" + events)
    data.put("creatives.csv", "campaign_id,creative_id\nc,1\nc,2\n")
    return data


def failed(data):
    return {(f.table, f.name) for f in check_input(data.project).findings if not f.passed}


def test_the_report_on_sound_input(sound):
    report = check_input(sound.project)
    assert all(finding.passed for finding in report.findings)
    assert sorted((f.table, f.name) for f in report.findings) == sorted(
        (t, n) for t in CHECKS for n in CHECKS[t]
    )
    assert (report.ad_users, report.ad_users_with_activity) == (2, 1)
    assert [tuple(vars(campaign).values()) for campaign in report.campaigns] == [("c", 2, 0, 1, 2)]
    activity = report.tables[0]
    assert (activity.rows, str(activity.last_day), activity.dropped) == (2, "2025-01-09", {"no user_id": 1})
    assert not (sound.path / "store").exists()


def test_each_fault_is_found(sound):
    sound.put("opt_outs.csv", "user_id\n7\nb\n")
    sound.put("campaigns.csv", "campaign_id\nbare\n")
    sound.put("activity_old.csv", "")
    sound.put("ad_events.csv", "user_id,timestamp,event,campaign_id,value\nq,2099-01-01,view,c,lots\n")
    assert failed(sound) == {
        ("opt_outs", "opt_outs_match_users"),
        ("creatives", "campaigns_have_creatives"),
        ("activity", "all_files_are_read"),
        *(("ad_events", name) for name in CHECKS["ad_events"]),
    }
    assert not check_input(sound.project).passed


@pytest.mark.parametrize(("name", "user"), [("opt_outs.csv", "B"), ("Unsubscribes.csv", "b")])
def test_an_opt_out_that_would_suppress_nobody_is_an_error(sound, name, user):
    sound.put(name, f"user_id\n{user}\n")
    assert not check_input(sound.project).passed


def test_every_unreadable_table_is_reported(sound):
    sound.put("users.csv", "name\nAnn\n")
    sound.put("creatives.csv", "campaign_id\nc\n")
    assert failed(sound) == {("users", "is_readable"), ("creatives", "is_readable")}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", "User ID,campaign_id,Ad Size\nz,c,big\nz,c,big\n0,,\n007,d\n"),
        (
            "rows.jsonl",
            '{"User ID":"z","campaign_id":"c","Ad Size":"big"}\n' * 2
            + '{"User ID":0}\n{"User ID":"007","campaign_id":"d"}',
        ),
        (
            "rows.parquet",
            {
                "User ID": ["z", "z", "0", "007"],
                "campaign_id": ["c", "c", None, "d"],
                "Ad Size": ["big", "big", None, None],
            },
        ),
    ],
)
def test_impressions_keep_their_rows_order_and_columns(data, name, content):
    batches = list(read_impressions(data.project, data.put(name, content)))
    original = pa.concat_tables(batch.original for batch in batches)
    clean = pa.concat_tables(batch.clean for batch in batches)
    assert original.column_names == ["User ID", "campaign_id", "Ad Size"]
    assert original["User ID"].to_pylist() == ["z", "z", "0", "007"]
    assert clean.select(["user_id", "campaign_id", "ad_size", "timestamp"]).to_pydict() == {
        "user_id": ["z", "z", None, "007"],
        "campaign_id": ["c", "c", None, "d"],
        "ad_size": ["big", "big", None, None],
        "timestamp": [None] * 4,
    }


def test_impressions_that_cannot_be_read(data):
    for path, message in (
        (data.path / "absent.csv", "cannot be read"),
        (data.put("other.csv", "a,b\n1,2\n"), "none of the columns"),
        (data.put("ragged.csv", "user_id,site\nu,a,b\n"), "row 2: malformed"),
    ):
        with pytest.raises(InputError, match=message):
            list(read_impressions(data.project, path))


def test_a_later_layer_can_refuse_what_was_read(data):
    def refuse(trial):
        raise InputError(f"No audience for {tables.read_small_table(trial, 'campaigns')['campaign_id'][0]}.")

    data.put("activity.csv", "user_id,timestamp,item_id\nu,2025-01-06,tent\n")
    data.put("campaigns.csv", "campaign_id,goal_item\ncamping,tent\n")
    report = check_input(data.project, refuse)
    assert not report.passed and report.findings[-1].message == "No audience for camping."
