"""Files as people save them."""

import gzip
import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pytest

from conv_assets.ingest.formats import delimited
from conv_assets.project.basics.errors import InputError

CLEAN = (
    'user_id,timestamp,kind,text\n007,2025-01-13 10:00:00,search,"red, café"\n7,2025-01-21 11:30:00,buy,\n'
)
ROWS = [("007", "2025-01-13T10:00:00", "search", "red, café"), ("7", "2025-01-21T11:30:00", "buy", None)]
RECORDS = [
    {"user_id": "007", "timestamp": "2025-01-13T10:00:00Z", "kind": "search", "text": "red, café"},
    {"user_id": 7, "timestamp": 1737459000, "kind": "buy"},
]
SEMICOLONS = CLEAN.replace(",", ";").replace('"red; café"', "red, café")
SAVED = {
    "clean": ("activity.csv", CLEAN),
    "semicolons": ("activity.csv", "sep=;\n" + SEMICOLONS),
    "tabs": ("activity.tsv", SEMICOLONS.replace(";", "\t")),
    "mark and crlf": ("Activity.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
    "utf-16": ("activity.txt", SEMICOLONS.replace(";", "\t").encode("utf-16")),
    "cr, no last line end": ("activity.csv", CLEAN.replace("\n", "\r")[:-1]),
    "header in words": ("activity.csv", CLEAN.replace("user_id,timestamp,kind", " User ID ,TimeStamp,KIND")),
    "titles and empty rows": (
        "activity.csv",
        "Weekly export\nBy,Ann\n\n" + CLEAN.replace("\n7", "\n,,,\n \n7"),
    ),
    "spaces": ("activity.csv", CLEAN.replace(",", ", ").replace(",  café", ", café").replace("buy", "Buy ")),
    "two spaces before a quote": ("activity.csv", CLEAN.replace(',"', ',  "')),
    "full-width kind": ("activity.csv", CLEAN.replace("buy", "\uff42\uff55\uff59")),
    "non-breaking space": ("activity.csv", CLEAN.replace("red, ", "red,\u00a0")),
    "trailing separator": ("activity.csv", CLEAN.replace("\n", ",\n")),
    "pasted from a chat": ("activity.csv", f"```csv\n{CLEAN}```\n"),
    "concatenated": ("activity.csv", CLEAN + "\ufeff" + CLEAN),
    "decomposed accent": ("activity.csv", CLEAN.replace("é", "e\u0301")),
    "gzip in a folder": ("activity/2025 [a]/it's.csv.gz", gzip.compress(CLEAN.encode())),
    "json lines": ("activity.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS))),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_read_alike(data, form):
    data.put(*SAVED[form])
    assert data.rows("activity", "user_id", "timestamp", "kind", "text") == ROWS


def test_columns_separated_by_runs_of_spaces(data):
    data.put("activity.txt", ' user_id  timestamp  text\n 007  20250113  "red tent" \n   7  20250121  pot\n')
    assert data.rows("activity", "user_id", "text") == [("007", "red tent"), ("7", "pot")]


def test_spaces_do_not_split_a_file_of_one_column(data):
    data.put("opt_outs.csv", "User ID\nAnn Lee\nBo Ray\n")
    assert data.rows("opt_outs") == [("Ann Lee",), ("Bo Ray",)]


def test_times_in_any_spelling(data):
    spellings = [
        *(
            "2018-05-13 16:52:41",
            "2018-05-13T18:52:41+02:00",
            "2018-05-13 11:52:41 -0500",
            "2018-05-13T16:52:41Z",
        ),
        *("2018-05-13 16:52:41.000 UTC", "2018-05-13 18:52:41 Europe/Paris", "2018/05/13 16:52:41"),
        *("13.05.2018 16:52:41", "5/13/2018 4:52:41 PM", "13/05/18 16:52:41", "13 May 2018 16:52:41"),
        *(
            "Sun, 13 May 2018 16:52:41 GMT",
            "May 13, 2018 4:52:41 pm",
            "13-May-2018 16:52:41",
            "20180513165241",
        ),
        *("1526230361", "1526230361.0", "1526230361000", "1526230361000000", "1526230361000000000"),
    ]
    data.put("activity.tsv", "user_id\ttimestamp\n" + "".join(f"u{time}\t{time}\n" for time in spellings))
    data.settings("[ingest]\nmax_bad_share = 1")
    rows = data.rows("activity", "user_id", "timestamp")
    assert dict(rows) == {f"u{time}": "2018-05-13T16:52:41" for time in spellings}


def test_the_time_zone_applies_only_to_times_without_one(data):
    data.settings('[ingest]\ntime_zone = "America/New_York"')
    local, moment = datetime(2025, 7, 1, 8), datetime(2025, 7, 1, 14, tzinfo=ZoneInfo("Europe/Paris"))
    times = [local, moment, str(local), moment.isoformat(), int(moment.timestamp()), moment.timestamp()]
    for i, time in enumerate(times):
        data.put(f"activity/{i}.parquet", {"user_id": [f"u{i}"], "timestamp": [time]})
    data.put("activity/mixed.csv", f"user_id,timestamp\na,{local}\nb,{moment}\nc,1 Jul 2025 08:00\n")
    assert data.rows("activity", "timestamp") == [("2025-07-01T12:00:00",)] * 9


@pytest.mark.parametrize(
    ("row", "setting", "expected"),
    [
        ("u,03/04/2025,1", 'date_order = "dmy"', ("u", "2025-04-03T00:00:00", 1)),
        ("u,03/04/2025,1", 'date_order = "mdy"', ("u", "2025-03-04T00:00:00", 1)),
        ("u,25-01-02,1", 'date_order = "dmy"', ("u", "2002-01-25T00:00:00", 1)),
        ("u,45658.5,1", 'time_unit = "excel"', ("u", "2025-01-01T12:00:00", 1)),
        ("u,86400,1", 'time_unit = "s"', ("u", "1970-01-02T00:00:00", 1)),
        ("u,2025_032,1", 'time_format = "%Y_%j"', ("u", "2025-02-01T00:00:00", 1)),
        ("5.7E+18,2025-01-01,1", "literal_ids = true", ("5.7E+18", "2025-01-01T00:00:00", 1)),
        ('u,2025-01-01,"1,234"', 'decimal = "."', ("u", "2025-01-01T00:00:00", 1234)),
        ('u,2025-01-01,"1,234"', 'decimal = ","', ("u", "2025-01-01T00:00:00", 1.234)),
        ("é,2025-01-01,1", 'encoding = "cp1252"', ("é", "2025-01-01T00:00:00", 1)),
        ('"u,2025-01-01,1', "quotes = false", ('"u', "2025-01-01T00:00:00", 1)),
    ],
)
def test_what_is_ambiguous_names_the_setting_that_settles_it(data, row, setting, expected):
    data.put("ad_events.csv", f"user_id,timestamp,value,event,campaign_id\n{row},view,c\n".encode("cp1252"))
    with pytest.raises(InputError, match=rf"ad_events\.csv.*ingest\.{setting.split()[0]}"):
        data.ingest("ad_events")
    data.settings(f"[ingest]\n{setting}")
    assert data.rows("ad_events", "user_id", "timestamp", "value") == [expected]


def test_numbers(data):
    cells = {"12,5": 12.5, "1.234,5": 1234.5, "1,234.5": 1234.5, "1\u00a0234,5": 1234.5, "$3": 3, "1e2": 100}
    cells |= {"0,125": 0.125, "1.234": 1.234, "1,234,567": 1234567, "n/a": None, "inf": None, "about 3": None}
    body = "".join(f"u{cell};2025-01-01;conversion;c;{cell}\n" for cell in cells)
    data.put("ad_events.csv", "user_id;timestamp;event;campaign_id;value\n" + body)
    assert {user[1:]: value for user, value in data.rows("ad_events", "user_id", "value")} == cells
    assert data.facts("ad_events").blanked_values == 2


def test_ids_stay_text_and_placeholders_go(data):
    ids = ["5727816213491965430", "", "007", "7", "NA", "1e5", "-1", "NULL", "test"]
    ids += ["00000000-0000-0000-0000-000000000000"] * 20
    data.put("activity.csv", "user_id,timestamp\n" + "".join(f"{user},2025-01-01\n" for user in ids))
    data.settings('[ingest]\nplaceholder_ids = ["test"]\nreal_ids = [-1]')
    assert {user for (user,) in data.rows("activity", "user_id")} == {*ids[:1], *ids[2:7]}
    assert data.facts("activity").dropped == {"no user_id": 1, "placeholder user_id": 22}


def test_typed_ids(data):
    users = [
        [7.0, None, float("nan")],
        pa.array([2**64 - 1], pa.uint64()),
        pa.array(["a"]).dictionary_encode(),
    ]
    for i, ids in enumerate(users):
        data.put(f"activity/{i}.parquet", {"user_id": ids, "timestamp": [date(2025, 1, 1)] * len(ids)})
    assert data.rows("activity", "user_id") == [("18446744073709551615",), ("7",), ("a",)]
    data.put("activity/rounded.parquet", {"user_id": [5727816213491965430.0], "timestamp": [1735689600]})
    with pytest.raises(InputError, match=r"rounded\.parquet, row 1, column user_id.*digits are lost"):
        data.ingest("activity")


def test_context_columns_may_differ_between_files_and_tell_impressions_apart(data):
    head, row = "user_id,timestamp,event", "u,2025-01-01,Impression"
    data.put(
        "ad_events/campaign_id=a%2Fb/1.csv", f'{head},"Ad ""Size""",Reason\n{row},1,x\n{row},2,x\n{row},2,x\n'
    )
    data.put("ad_events/campaign_id=a%2Fb/2.csv", f",impression_id,{head}\n0,i,{row}\n1,j,{row}\n2,j,{row}\n")
    data.put("ad_events/_SUCCESS", "")
    assert data.rows("ad_events", "campaign_id", "event", "ad_size", "reason", "impression_id") == [
        ("a/b", "view", "1", "x", None),
        ("a/b", "view", "2", "x", None),
        ("a/b", "view", None, None, "i"),
        ("a/b", "view", None, None, "j"),
    ]


def test_rows_and_their_numbers_survive_chunk_borders(data, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 20)
    texts = ["two\nlines" if i % 9 == 0 else f"text {i}" for i in range(90)]
    body = "".join(f'u{i},2025-01-01,"{text}"\n' for i, text in enumerate(texts))
    data.put("activity.csv", f"user_id,timestamp,text\n{body}cut,2025-01-0")
    assert dict(data.rows("activity", "user_id", "text")) == {f"u{i}": text for i, text in enumerate(texts)}
    assert [(s.reason, s.row) for s in data.facts("activity").samples] == [("malformed row", 92)]


def test_links_are_followed(data, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "a.csv").write_text(CLEAN)
    (data.path / "input" / "activity").symlink_to(tmp_path / "logs")
    assert len(data.rows("activity")) == 2
    (tmp_path / "list.csv").write_text("user_id\na\n")
    (data.path / "input" / "opt_outs.csv").symlink_to(tmp_path / "list.csv")
    data.ingest("opt_outs")
    (tmp_path / "list.csv").write_text("user_id\nb\n")
    assert data.rows("opt_outs") == [("b",)]


def test_workbook(data):
    book = openpyxl.Workbook()
    book.active.append(["Notes for the team"])
    sheet = book.create_sheet("Plan")
    for row in (["Spring plan"], [], ["Campaign ID", "Bid", "End date", "Share data", "Pricing"]):
        sheet.append(row)
    sheet.append([7, 1.5, datetime(2025, 3, 4), False, "CPM"])
    sheet.append([12])
    sheet["A4"].number_format = "000"
    book.save(data.put("campaigns.xlsx", ""))
    assert data.rows("campaigns", "campaign_id", "bid", "end_date", "share_data", "pricing") == [
        ("007", 1.5, date(2025, 3, 4), "False", "cpm"),
        ("12", None, None, None, None),
    ]
    sheet.append([5727816213491965430])
    book.save(data.put("campaigns.xlsx", ""))
    with pytest.raises(InputError, match=r"row 6, column Campaign ID.*rounded"):
        data.ingest("campaigns")


def test_numbers_in_json(data):
    ids = ["12.0", '"13.0"', "123456789012345678901234567890", "5727816213491965430", "1234.1736935200"]
    data.put("activity.jsonl", "".join(f'{{"user_id": {user}, "timestamp": 1736935200.0}}\n' for user in ids))
    assert {user for (user,) in data.rows("activity", "user_id")} == {"12", "13", *ids[2:]}
    data.put("activity.jsonl", '{"user_id": 5.727816213e18, "timestamp": 1736935200}')
    with pytest.raises(InputError, match="digits are lost"):
        data.ingest("activity")


def test_a_sheet_saved_with_decimal_commas_and_a_total(data):
    data.put(
        "campaigns.csv", "campaign_id;name;audience_share\na;;0,05\nb;;2,5%\ntotal;Fuel;1.0\nTotal;;1,075\n"
    )
    assert data.rows("campaigns", "campaign_id", "audience_share") == [
        ("a", "0.05"),
        ("b", "0.025"),
        ("total", "1"),
    ]
