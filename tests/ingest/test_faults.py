"""Input that is refused, and what a refusal leaves behind."""

import gzip
import json

import pytest

from conv_assets.project.basics.errors import InputError

HEAD = "user_id,timestamp,text\n"
GOOD = HEAD + "".join(f"u{i},2025-01-{1 + i % 20:02},a\n" for i in range(1000))
REFUSED = {
    "missing column": ("x.csv", "user,timestamp\nu,2025-01-01\n", "no column user_id.*columns = "),
    "doubled column": ("x.csv", "user_id,timestamp,User ID\nu,2025-01-01,v\n", "two columns"),
    "missing in json": ("x.jsonl", '{"user_id": "u"}\n', "no column timestamp"),
    "not json": ("x.json", "user_id,timestamp\n" * 100, "one whole object"),
    "not parquet": ("x.parquet", "hello", "cannot be read as parquet"),
    "not a workbook": ("x.xlsx", "hello", "cannot be read as xlsx"),
    "not avro": ("x.avro", "hello", "cannot be read as avro"),
    "cut gzip": ("x.csv.gz", gzip.compress(GOOD.encode())[:-40], "cannot be read as csv"),
    "binary": ("x.csv", bytes(range(256)), "not utf-8"),
    "unknown format": ("x.pdf", "%PDF-1.7", "not in a format"),
    "many bad rows": ("x.csv", HEAD + "u,soon,a\n" * 100, "row 2: unreadable timestamp"),
    "one small broken file": ("x.csv", HEAD + "u,1,a\n" * 20, "20 of 20 rows are bad"),
    "all anonymous": ("x.csv", HEAD + "0,2025-01-01,a\n" * 20_000, "max_anonymous_share"),
    "open quote": ("x.csv", HEAD + 'u,2025-01-01,"a\nv,2025-01-01,b\nw,2025-01-01,"c" d\n', "row 2: a quote"),
    "quote open to the end": ("x.csv", HEAD + 'u,2025-01-01,a\nv,2025-01-01,"b', "row 3: a quote"),
    "quote open for long": (
        "x.csv",
        HEAD + 'u,2025-01-01,"a\n' + "v,2025-01-01,b\n" * 70_000,
        "row 2: a quote",
    ),
    "long field": ("x.csv", f"{HEAD}u,2025-01-01,{'a' * 100_001}\n", "row 2.*100,000 bytes"),
    "long row": ("x.csv", HEAD + "a" * 3_000_000, "1,000,000 characters"),
    "many columns": ("x.csv", HEAD[:-1] + "".join(f",c{i}" for i in range(1000)), "limit is 1,000"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_refusal_names_the_file_and_keeps_the_table(data, fault):
    name, content, message = REFUSED[fault]
    data.put("activity/good.csv", HEAD + "u,2025-01-01,a\n" * 1000)
    before, rows = data.ingest("activity"), data.stored("activity")
    data.put(f"activity/{name}", content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        data.ingest("activity")
    assert (data.project.store.get("activity"), data.stored("activity")) == (before, rows)


def test_a_refusal_in_the_last_week_keeps_the_earlier_slices(data):
    data.settings("[ingest]\nmax_weekly_events_per_user = 3")
    data.put("activity.csv", GOOD)
    before = data.rows("activity")
    data.put("activity.csv", GOOD.replace(",a", ",b") + "".join(f"bot,2025-01-30,{i}\n" for i in range(4)))
    with pytest.raises(InputError, match=r"'bot' has 4 events.*placeholder_ids"):
        data.ingest("activity")
    assert data.stored("activity") == before


@pytest.mark.parametrize("name", ["activity", "ad_events", "creatives"])
def test_a_required_table_needs_rows(data, name):
    with pytest.raises(InputError, match=f"no table {name}"):
        data.ingest(name)
    data.put(f"{name}.csv", "user_id,timestamp,event,campaign_id,creative_id\n")
    with pytest.raises(InputError, match=rf"{name}\.csv.*no rows"):
        data.ingest(name)


def test_dropped_rows_are_counted_and_sampled_without_contact_data(data, caplog):
    private = ["ann@example.com", "+1 415 555 0100", "6d92078a-8246-4ba4-ae5b-76104861e7dc"]
    data.put(
        "activity.csv", GOOD + "".join(f"{x},{x},a\n{x},a,b,c\n" for x in private) + "u,,a\nu,2025-02-31,a\n"
    )
    facts = data.facts("activity").model_dump()
    assert facts["dropped"] == {"malformed row": 3, "no timestamp": 1, "unreadable timestamp": 4}
    sample = {"reason": "unreadable timestamp", "file": "activity.csv", "row": 1009, "value": "2025-02-31"}
    assert sample in facts["samples"]
    assert "activity.csv, row 1002" in caplog.text
    assert not any(x in json.dumps(facts) + caplog.text for x in private)


def test_unknown_events_stop_the_run_when_they_may_be_the_conversions(data):
    views = "".join(f"u{i},2025-01-01,view,c\n" for i in range(100))
    data.put("ad_events.csv", f"user_id,timestamp,event,campaign_id\n{views}u1,2025-01-02,Sale,c\n")
    with pytest.raises(InputError, match=r"'Sale'.*ingest\.events"):
        data.ingest("ad_events")
    data.settings('[ingest]\nevents = { sale = "conversion" }')
    assert data.rows("ad_events", "event").count(("conversion",)) == 1


@pytest.mark.parametrize(
    "content",
    [
        "",
        "ann@example.com\nu2\n",
        "u1\nuser_id\nu2\n",
        "user_id\nu1,u2\n",
        'user_id\n"u1\nu2"\n',
        "user_id\n5.7E+18\n",
        "user_id\n#REF!\n",
        "user_id,email\n,ann@example.com\n",
    ],
)
def test_no_opt_out_is_lost(data, content):
    data.put("opt_outs/a.csv", "user_id\n" + "".join(f"v{i}\n" for i in range(100)))
    data.put("opt_outs/b.csv", content)
    with pytest.raises(InputError, match=r"b\.csv") as raised:
        data.ingest("opt_outs")
    assert "ann@" not in str(raised.value)


def test_opt_outs_are_found_under_other_names(data):
    for i, name in enumerate(["Opt-Outs.csv", "optouts (1).txt", "opt_outs/_manual.csv", "2025_opt_out.tsv"]):
        data.put(name, f"Do not contact\n\nUser ID\n u{i} \n\n")
    data.put("opt_outs.csv", "user_id,asked\n12.0,today\n")
    assert data.facts("opt_outs").files == 5
    assert data.stored("opt_outs") == [("12",), ("12.0",), ("u0",), ("u1",), ("u2",), ("u3",)]


def test_rows_of_one_id_are_merged(data):
    data.put("users.csv", "user_id,E-mail Address,Age Band\nu,b@x.org\nu,a@x.org,30s\nv,,20s\n")
    assert data.rows("users", "user_id", "email", "age_band") == [("u", "a@x.org", "30s"), ("v", None, "20s")]
    data.put("campaigns/a.csv", "campaign_id,bid\nc,2\n")
    data.put("campaigns/b.csv", "campaign_id,post_view_days\nc,3\n")
    assert data.rows("campaigns", "bid", "post_view_days") == [(2.0, "3")]
    for bid, message in (("4", "'c' has rows that disagree.*bid"), ("cheap", "row 2, column bid")):
        data.put("campaigns/b.csv", f"campaign_id,bid\nc,{bid}\n")
        with pytest.raises(InputError, match=rf"b\.csv.*{message}"):
            data.ingest("campaigns")


def test_an_unreadable_valid_from_stops_the_run(data):
    data.put(
        "users.csv", "user_id,valid_from,tier\nann,2025-01-01,gold\nuser_id,valid_from,tier\nbob,soon,gold\n"
    )
    with pytest.raises(InputError, match="row 4, column valid_from: the value cannot be read"):
        data.ingest("users")
