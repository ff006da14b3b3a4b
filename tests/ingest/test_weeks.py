"""Order, repeats and splitting change nothing, and a new week reads only what is new."""

import json
import pickle
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_assets.ingest import campaign_ids, cleaned, input_signature, read_table
from conv_assets.store import Folder, Store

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
    names, read = [], cleaned.read_batches
    monkeypatch.setattr(cleaned, "read_batches", lambda file: names.append(file.name) or read(file))
    return names


def test_new_late_changed_and_withdrawn_files(data, opened):
    def put(name, *days):
        return data.put(
            f"activity/{name}.csv", "user_id,timestamp\n" + "".join(f"{name},{d}\n" for d in days)
        )

    def run():
        """The files read, and the Mondays of the slices that are new."""
        before = set((data.project.store.root / "activity_weeks").children())
        opened.clear()
        meta = data.ingest("activity").meta
        after = (data.project.store.root / "activity_weeks").children()
        assert [f"activity_weeks/{name}" for name in after] == meta["slices"]
        assert len((data.project.store.root / "activity_files").children()) == meta["files"]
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


def test_input_and_store_on_another_file_system(data, tmp_path):
    root = Folder.at(f"memory://{tmp_path.name}")
    project = replace(data.project, files=root / "input", store=Store(root / "store"))
    project.input.write_bytes(
        "activity/a.csv", b"user_id,timestamp\nu,2025-01-01\nu,2025-01-01\nv,2025-01-09\n"
    )
    meta = read_table(pickle.loads(pickle.dumps(project)), "activity").meta
    assert (meta["rows"], len(meta["slices"])) == (2, 2)
    root.remove()


def test_campaign_ids_write_nothing_and_reuse_what_was_ingested(data, opened):
    data.put("ad_events.csv", "user_id,timestamp,event,campaign_id\nu,2025-01-01,view,007\n")
    data.put("creatives.csv", "campaign_id,creative_id\nnew,1\n")
    data.put("campaigns.csv", "campaign_id\nplanned\n")
    assert campaign_ids(data.project) == ["007", "new", "planned"]
    assert not (data.path / "store").exists()
    data.ingest("ad_events")
    opened.clear()
    assert campaign_ids(data.project) == ["007", "new", "planned"]
    assert "ad_events.csv" not in opened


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
