"""Order, repeats and splitting change nothing, and a new week reads only what is new."""

import json
import pickle
from dataclasses import replace
from datetime import date, datetime, timedelta
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_assets.ingest import campaign_ids, input_signature, read_table
from conv_assets.ingest.cleaning import cleaned, coding, reading
from conv_assets.ingest.formats import batches
from conv_assets.ingest.formats import readers as formats
from conv_assets.ingest.logs import segments, slices, weeks
from conv_assets.project.store import Folder, Store
from conv_assets.project.tables import SCHEMAS
from conv_assets.project.tables.facts import LogFacts

COLUMNS = ("user_id", "timestamp", "event", "campaign_id", "advertiser_id", "site")
TIMES = st.integers(0, 20).map(lambda n: (datetime(2025, 1, 1) + timedelta(hours=20 * n)).isoformat())
EVENTS = st.tuples(
    st.sampled_from(["7", "007", "NA", "é,"]),
    TIMES,
    st.sampled_from(["view", "click", "conversion"]),
    st.sampled_from(["a", "b"]),
    st.just("acme"),
    st.sampled_from([None, "news", 'two\n"lines"']),
)


def save(data, name, rows):
    if name.endswith("parquet"):
        data.put(name, {column: [row[i] for row in rows] for i, column in enumerate(COLUMNS)})
    elif name.endswith("jsonl"):
        records = ({key: cell for key, cell in zip(COLUMNS, row, strict=True) if cell} for row in rows)
        data.put(name, "\n".join(map(json.dumps, records)))
    else:
        quoted = (
            ",".join('"' + (cell or "").replace('"', '""') + '"' for cell in row) for row in [COLUMNS, *rows]
        )
        data.put(name, "\n".join(quoted))


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(st.lists(EVENTS, min_size=4, max_size=30), st.randoms(use_true_random=False))
def test_order_repeats_and_splitting_change_nothing(new_data, events, random):
    orphans = [(user, time, "conversion", None, "acme", None) for user, time, *_ in events[:3]]
    whole, scattered = new_data(), new_data()
    save(whole, "ad_events.parquet", events + orphans)
    rows = (events + orphans) * 2 + random.choices(events, k=3)
    random.shuffle(rows)
    for i in range(3):
        save(scattered, f"ad_events/{i}.{random.choice(['csv', 'jsonl', 'parquet'])}", rows[i::3])
    result = scattered.rows("ad_events", *COLUMNS)
    assert result == whole.rows("ad_events", *COLUMNS)
    assert len(set(result)) == len(result)
    assert set(events) <= set(result)
    assert {(*row[:3], None, *row[4:]) for row in set(result) - set(events)} <= set(orphans)


@pytest.fixture
def opened(monkeypatch):
    names, read = [], reading.read_batches
    monkeypatch.setattr(reading, "read_batches", lambda file: names.append(file.name) or read(file))
    return names


def test_new_late_changed_and_withdrawn_files(data, opened, monkeypatch):
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)

    def put(name, *days):
        return data.put(
            f"activity/{name}.csv", "user_id,timestamp\n" + "".join(f"{name},{d}\n" for d in days)
        )

    def run():
        """The files read, and the Mondays of the slices that are new."""
        before = set((data.project.store.root / "activity_weeks").children())
        opened.clear()
        facts = data.facts("activity")
        after = (data.project.store.root / "activity_weeks").children()
        assert [f"activity_weeks/{name}" for name in after] == facts.slices
        assert len((data.project.store.root / "activity_files").children()) == facts.files
        return sorted(opened), [name[:10] for name in after if name not in before]

    put("one", "2025-01-06", "2025-01-12 23:59:59")
    two = put("two", "2025-01-13")
    assert run() == (["activity/one.csv", "activity/two.csv"], ["2025-01-06", "2025-01-13"])
    assert run() == ([], [])
    put("three", "2025-01-20")
    assert run() == (["activity/three.csv"], ["2025-01-20"])
    put("late", "2025-01-07")
    assert run() == (["activity/late.csv"], ["2025-01-06"])
    put("three", "2025-01-20", "2025-01-27")
    assert run() == (["activity/three.csv"], ["2025-01-27"])
    two.unlink()
    assert run() == ([], [])
    table, rows = data.ingest("activity"), data.stored("activity")
    assert len(rows) == 5
    put("late", "2025-01-07")
    data.forget()
    assert (data.rows("activity"), data.ingest("activity").id) == (rows, table.id)


def test_old_events_are_stored_once_and_read_again_for_a_late_row(data, opened, monkeypatch):
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)
    monkeypatch.setattr(cleaned, "WORTH_FREEING_BYTES", 0)
    head = "user_id,timestamp,event,campaign_id,advertiser_id\n"
    for name, day in {"old": "06", "middle": "13", "new": "22"}.items():
        data.put(f"ad_events/{name}.csv", f"{head}{name},2025-01-{day},view,{name},acme\n")
    data.ingest("ad_events")
    assert len(list(data.path.glob("store/ad_events_files/*/*/*.parquet"))) == 1
    opened.clear()
    data.put("ad_events/late.csv", f"{head}late,2025-01-07,view,old,acme\nlate,2025-01-23,view,new,acme\n")
    assert data.rows("ad_events", "user_id") == [("late",), ("late",), ("middle",), ("new",), ("old",)]
    assert opened == ["ad_events/late.csv", "ad_events/old.csv"]
    data.put("ad_events/sales.csv", f"{head}middle,2025-01-24 10:00,conversion,,acme\n")
    assert ("conversion", "middle") in data.rows("ad_events", "event", "campaign_id")


@pytest.mark.parametrize(
    ("second", "is_copied"),
    [
        (["c,2025-01-08 09:00,view,x", "c,2025-01-13 09:00,view,x"], True),
        (["b,2025-01-07 10:00,view,x", "c,2025-01-08 09:00,view,x"], False),
        (["c,2025-01-08 09:00,view,x", "c,2025-01-08 09:00,view,x"], False),
        (["c,2025-01-08 09:00,view,x", "c,2025-01-08,conversion,x", "c,2025-01-08,conversion,x"], True),
    ],
)
def test_a_slice_takes_over_only_segments_that_need_no_change(new_data, monkeypatch, second, is_copied):
    def run():
        data = new_data()
        for k, lines in enumerate([["a,2025-01-06 10:00,view,x", "b,2025-01-07 10:00,view,x"], second]):
            data.put(f"ad_events/{k}.csv", "\n".join(["user_id,timestamp,event,campaign_id", *lines]))
        rows = data.rows("ad_events")
        assert all(
            pq.read_schema(file) == SCHEMAS["ad_events"] for file in data.path.glob("store/**/*.parquet")
        )
        return rows, any(data.path.glob("store/ad_events_weeks/*/*/rows-2.parquet"))

    merged, _ = run()
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)
    for module in (segments, slices):
        monkeypatch.setattr(module, "SEGMENT_ROWS", 1)
    assert run() == (merged, is_copied)


def test_cleaning_by_distinct_value_gives_the_rows_of_cleaning_by_cell(new_data, monkeypatch):
    cells = {
        "user_id": [" u1", "u1", "12.0", "NULL", "", "e\u0301", None],
        "timestamp": ["2025-01-06 10:00", "7 Jan 2025 11:00", "2025-01-08", "2025-01-09 12:00", "soon"],
        "event": ["Impression", "\uff56iew", "click ", "conv", "view", "hover"],
        "campaign_id": ["7", "7.0", "caf\u00e9", "cafe\u0301", "null"],
        "value": ["$1,234.50", "3", "n/a", "many", None],
        "site": ["a\u00a0b", "3.0", " ", None],
    }
    columns = {name: Random(name).choices(some, k=300) for name, some in cells.items()}

    def run():
        data = new_data()
        data.settings("[ingest]\nmax_bad_share = 0.9\nmax_anonymous_share = 0.9")
        data.put("ad_events.parquet", columns)
        return data.rows("ad_events"), data.facts("ad_events")

    by_value = run()
    monkeypatch.setattr(coding, "_ROWS_PER_VALUE", 1000)
    monkeypatch.setattr(formats, "_CODED_BYTES", 0)
    assert run() == by_value and len(by_value[0]) > 50


def test_quiet_weeks_share_a_slice_and_change_no_row(data, monkeypatch):
    days = [date(2024, 1, 1) + timedelta(5 * k) for k in range(40)]
    lines = [f"u{k % 7},{day} 10:00,item{k % 2}\n" for k, day in enumerate(days)]
    data.put("campaigns.csv", "campaign_id,goal_item\nc,item1\n")
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\n" + "u1,2024-03-05,view,c\n" * 2)

    def run(most, count):
        monkeypatch.setattr(weeks, "SLICE_ROWS", most)
        data.put("activity.csv", "user_id,timestamp,item_id\n" + "".join(lines[:count]))
        return data.facts("activity").slices, data.rows("activity"), data.rows("ad_events")

    before, after = run(12, 39), run(12, 40)
    assert 3 < len(after[0]) < 9 and len(set(after[0]) - set(before[0])) == 1
    data.forget()
    assert run(12, 40) == after
    data.forget()
    weekly = run(0, 40)
    assert len(weekly[0]) == 28 and weekly[1:] == after[1:] and len(after[2]) == 21


def test_columns_may_be_dictionaries_in_some_batches_only(data, monkeypatch):
    for module in (formats, batches):
        monkeypatch.setattr(module, "BATCH_ROWS", 200)
    few, many = ["1"] * 200, list(map(str, range(1, 201)))
    kinds = [
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.json_(),
        pa.dictionary(pa.int8(), pa.string()),
    ]
    typed = {f"x{k}": pa.array(few * 2).cast(kind) for k, kind in enumerate(kinds)}
    start = datetime(2025, 1, 6, 1)
    table = {
        "user_id": few + many,
        "timestamp": [start + timedelta(seconds=k) for k in range(400)],
        "event": ["view"] * 400,
        "campaign_id": many + few,
    }
    data.put("ad_events.parquet", table | typed)
    expected = [(*pair, *"1" * len(kinds)) for pair in zip(few + many, many + few, strict=True)]
    assert data.rows("ad_events", "user_id", "campaign_id", *typed) == sorted(expected, key=repr)


def test_input_and_store_on_another_file_system(data, tmp_path):
    root = Folder.at(f"memory://{tmp_path.name}")
    project = replace(data.project, files=root / "input", store=Store(root / "store"))
    project.input.write_bytes(
        "activity/a.csv", b"user_id,timestamp\nu,2025-01-01\nu,2025-01-01\nv,2025-01-09\n"
    )
    facts = LogFacts.of(read_table(pickle.loads(pickle.dumps(project)), "activity"))
    assert (facts.rows, facts.last_day - facts.first_day) == (2, 8)
    root.remove()


def test_campaign_ids_write_nothing_or_spare_the_run_its_reading(data, opened):
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\nu,2025-01-01,view,007\n")
    data.put("creatives.csv", "campaign_id,creative_id\nnew,1\n")
    data.put("campaigns.csv", "campaign_id\nplanned\n")
    assert campaign_ids(data.project) == ["007", "new", "planned"]
    assert not (data.path / "store").exists()
    assert campaign_ids(data.project, keep=True) == ["007", "new", "planned"]
    opened.clear()
    assert data.rows("ad_events", "campaign_id") == [("007",)]
    assert campaign_ids(data.project) == ["007", "new", "planned"]
    assert opened == []


def test_the_signature_follows_files_and_settings(data):
    signatures = [input_signature(data.project)]
    for change in (
        lambda: data.put("creatives.csv", "a"),
        lambda: data.put("creatives.csv", "ab"),
        lambda: data.settings('[ingest]\ndecimal = ","'),
    ):
        change()
        signatures.append(input_signature(data.project))
    assert len(set(signatures)) == 4
    assert input_signature(data.project) == signatures[-1]
