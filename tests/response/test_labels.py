import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.response.hashing import hash_texts
from conv_assets.response.labels import read_views
from conv_assets.response.outages import without_outages
from tests.response.logs import MONDAY, label, week, write

COLUMNS = ["user_id", "timestamp", "event", "campaign_id", "impression_id", "site"]
HOURS = [
    ("named", 0, "view", "a", "1", "named: clicked"),
    ("named", 0.01, "view", "a", "1", "named: clicked"),
    ("named", 1, "view", "a", "2", "named: later"),
    ("named", 1, "view", "b", "1", "named: other campaign"),
    ("named", 2, "click", "a", "1", None),
    ("named", 2.1, "click", "a", "1", None),
    ("named", 3, "conversion", "a", None, None),
    ("named", 50, "conversion", "a", "1", None),
    ("plain", 0, "view", "b", None, "plain: earlier"),
    ("plain", 23, "view", "b", None, "plain: clicked"),
    ("plain", 24.5, "conversion", "b", None, None),
    ("plain", 25, "click", "b", None, None),
    ("plain", 26, "view", "b", None, "plain: after"),
    ("slow", 0, "view", "c", None, "slow: too long ago"),
    ("slow", 30, "click", "c", None, None),
    ("slow", 31, "conversion", "c", None, None),
    ("slow", 30 + 31 * 24, "conversion", "c", None, None),
    ("gone", 0, "view", "d", "9", "opted out"),
    ("gone", 1, "click", "d", "9", None),
]


def test_clicks_find_their_impressions_and_conversions_their_clicks(tmp_path):
    events = pd.DataFrame(HOURS, columns=COLUMNS)
    events["timestamp"] = MONDAY + pd.to_timedelta(events["timestamp"], "h")
    events = events.assign(click_x=events["event"].map({"click": "17"}), email="a@b.example", value=1)
    labelled = label(write(tmp_path, {"log": events}, opt_outs=["gone"])).store.get("labelled_impressions")
    rows, sites = read_views(labelled), sorted(set(events["site"].dropna()) - {"opted out"})
    expected = zip(hash_texts(pa.array(sites)), [site.endswith("clicked") for site in sites], strict=True)
    assert sorted(zip(rows.fields["site"], rows.label, strict=True)) == sorted(expected)
    assert not {"click_x", "user_id", "email", "value", "conversion_id", "impression_id"} & set(rows.fields)
    counts = labelled.folder.read_frame("rows.parquet").drop(columns="impressions")
    assert counts.to_numpy().tolist() == [["a", 1, 0, 1, 2], ["b", 1, 0, 0, 0], ["c", 1, 1, 1, 1]]


def test_an_impression_id_that_only_numbers_the_slot_is_ignored(tmp_path):
    events = week(0).assign(rowid="1", clicks="x", views="y")
    rows = [
        read_views(label(write(tmp_path / name, {"log": log})).store.get("labelled_impressions"))
        for name, log in {"unique": events, "slot": events.assign(impression_id="1")}.items()
    ]
    unique, slot = (
        sorted(zip(each.day, each.fields["hour of day"], each.label, strict=True)) for each in rows
    )
    assert unique == slot and len(slot) == 1500


def test_sampling_keeps_every_click_and_weights_restore_the_rest(tmp_path):
    events = week(0, 8000)
    project = label(write(tmp_path, {"log": events}), negative_rate=0.1, min_daily_negatives=0)
    rows, counts = read_views(project.store.get("labelled_impressions")), events["event"].value_counts()
    assert rows.label.sum() == counts["click"]
    assert (~rows.label).sum() == pytest.approx(0.1 * (counts["view"] - counts["click"]), rel=0.15)
    assert rows.weight.sum() == pytest.approx(counts["view"], rel=0.04)


def test_a_day_whose_click_log_is_lost_teaches_nothing(tmp_path):
    events = week(0, 3000)
    events = events[(events["event"] == "view") | (events["timestamp"].dt.day != 23)]
    labelled = label(write(tmp_path, {"log": events})).store.get("labelled_impressions")
    rows, outages = without_outages(read_views(labelled), "abcd")
    assert [(outage.campaign_id, outage.first_day, outage.last_day) for outage in outages] == [
        (campaign_id, "2025-01-23", "2025-01-23") for campaign_id in "abcd"
    ]
    assert len(set(rows.day)) == 6
