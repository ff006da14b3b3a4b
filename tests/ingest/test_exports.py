"""Files as shops, spreadsheets and warehouses export them."""

import bz2
import gzip
import io
import json
import lzma
import uuid
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pandas as pd
import pyarrow as pa
import pytest

from conv_assets.project.basics.errors import InputError

SOURCE = '[[ingest.sources]]\nfiles = "feed"\ntable = "activity"\n'


def test_numbers_in_every_numeric_cell(data):
    data.put(
        "campaigns.csv",
        "campaign_id;audience_count;bid;post_view_days\na;20.000;1.250;1,5\nb;20 000;2,50 zł;7\n",
    )
    with pytest.raises(InputError, match=r"row 2, column audience_count.*ingest\.decimal"):
        data.ingest("campaigns")
    data.settings('[ingest]\ndecimal = ","')
    assert data.rows("campaigns", "audience_count", "bid", "post_view_days") == [
        ("20000", 1250, "1.5"),
        ("20000", 2.5, "7"),
    ]
    data.put("users.csv", "user_id;income\nu;45.000\nv;45\u00a0000\nw;4.5E+04\nx;45000,00\n")
    assert data.rows("users", "income") == [("45000",)] * 4
    cells = {
        "EUR 1.234": 1234,
        "(12,50)": -12.5,
        "12,50-": -12.5,
        "−3 €": -3,
        "CHF 1'234.50": 1234.5,
        "12,-": 12,
        "\uff11\uff12": 12,
    }
    data.put("activity/a.csv", "user_id;timestamp;value\n" + "".join(f"u{c};2025-01-01;{c}\n" for c in cells))
    data.put("activity/b.jsonl", '{"user_id": "ujson", "timestamp": "2025-01-01", "value": 1.234}')
    assert {user[1:]: value for user, value in data.rows("activity", "user_id", "value")} == cells | {
        "json": 1.234
    }


def test_a_placeholder_gives_way_to_the_next_column(data):
    data.settings(SOURCE + 'columns = { user_id = ["customer_id", "cookie"], timestamp = ["paid", "made"] }')
    ids = ["0", "NULL", r"\N", "0.0", "7"]
    rows = "".join(f"{customer},c{k},\\N,1 Jan 2025\n" for k, customer in enumerate(ids))
    data.put("feed/a.csv", f"customer_id,cookie,paid,made\n{rows}0,unknown,2025-01-01,\n")
    assert data.rows("activity", "user_id") == [("7",), ("c0",), ("c1",), ("c2",), ("c3",)]
    assert data.facts("activity").dropped == {"placeholder user_id": 1}


def test_an_encoding_is_only_for_files_that_are_not_utf8(data):
    data.settings('[ingest]\nencoding = "cp1252"')
    for encoding in ("cp1252", "utf-8"):
        data.put(f"activity/{encoding}.csv", "user_id,timestamp\nJosé,2025-01-01\n".encode(encoding))
    assert data.rows("activity", "user_id") == [("José",)]


@pytest.mark.parametrize(
    ("zone", "cells"),
    [
        (
            "Europe/Berlin",
            ["2025-07-01 03:00:00 CEST", "01.07.2025 02:00 CET", "Tue Jul 1 03:00:00 CEST 2025"],
        ),
        (
            "Asia/Shanghai",
            ["2025-07-01 09:00:00 CST", "Tue Jul 01 2025 03:00:00 GMT+0200 (Central European Summer Time)"],
        ),
        (
            "America/Chicago",
            ["Jun 30, 2025 7:00:00 PM CST", "June 30, 2025 at 8:00\u202fPM", "1 Jul 2025 4:00 GMT+3"],
        ),
    ],
)
def test_an_abbreviation_means_what_it_means_in_the_zone(data, zone, cells):
    data.put(
        "activity.tsv", "user_id\ttimestamp\n" + "".join(f"u{k}\t{cell}\n" for k, cell in enumerate(cells))
    )
    with pytest.raises(InputError, match=r"row 2.*ingest\.time_zone"):
        data.ingest("activity")
    data.settings(f'[ingest]\ntime_zone = "{zone}"\ndate_order = "dmy"\ntime_format = "%Y-%m-%d %H:%M:%S %Z"')
    assert data.rows("activity", "timestamp") == [("2025-07-01T01:00:00",)] * len(cells)


def test_nested_keys_are_found_however_they_are_spelt(data):
    record = {
        "buyer": {"id": "right"},
        "buyer_id": "wrong",
        "time": 1735689600,
        "[Amplitude] Page URL": "https://a.example",
        "type": "[Amplitude] Page Viewed",
        "properties": {"Product Name": "tent", "a.b": {"$sku": 7}},
        "params": [{"key": "Shelf", "value": {"int_value": 0, "string_value": "camping"}}],
    }
    data.put("feed/a.jsonl", f"{json.dumps(record)}\n{json.dumps(record | {'type': 'A other'})}")
    columns = """user_id = "buyer.id", timestamp = "time", url = "[Amplitude] Page URL", category = "params[shelf]",
        item_id = "properties.a.b.$sku", text = "properties.product name" """.replace("\n", "")
    data.settings(f'{SOURCE}only = {{ type = "[Amplitude]*" }}\ncolumns = {{ {columns} }}')
    rows = data.rows("activity", "user_id", "url", "category", "item_id", "text")
    assert rows == [("right", "https://a.example", "camping", "7", "tent")]
    data.settings(f"{SOURCE}columns = {{ {columns.replace('product name', 'title')} }}")
    with pytest.raises(InputError, match=r"properties\.title matches nothing"):
        data.ingest("activity")


def test_each_line_of_an_order_is_a_row_and_returns_are_left_out(data):
    lines = [{"sku": "a", "price": 2.5, "n": 4}, {"sku": "b", "price": 3, "n": -1}]
    orders = [{"no": no, "user_id": no, "timestamp": "2025-01-01", "lines": lines} for no in ("5", "C5")]
    data.put("feed/orders.parquet", pa.Table.from_pylist([*orders, orders[0] | {"no": None, "lines": []}]))
    columns = 'item_id = "lines[*].sku", value = "lines[*].price", quantity = "lines[*].n"'
    data.settings(f'{SOURCE}only = {{ no = "!C*" }}\nunique_by = "no"\ncolumns = {{ {columns} }}')
    assert data.rows("activity", "user_id", "item_id", "value") == [
        ("5", "a", 10),
        ("5", "b", -3),
        ("5", None, None),
    ]


def test_every_column_type(data):
    noon, key = datetime(2025, 1, 1, 12, tzinfo=UTC), uuid.UUID(int=7)
    times = pd.Series([noon]).astype("datetime64[ns, UTC]")
    columns = [
        (
            pa.array([Decimal(1)], pa.decimal256(76, 38)),
            pa.array(times),
            pa.array([Decimal("2.5")], pa.decimal256(76, 38)),
        ),
        (
            pa.array([key.bytes], pa.uuid()),
            pa.array([noon], pa.timestamp("ms", "+05:30")),
            pa.array([2.5], pa.float16()),
        ),
        (
            pa.array([b"b"], pa.large_binary()),
            pa.array([noon]).dictionary_encode(),
            pa.array([Decimal("2.50")]),
        ),
    ]
    for k, (user, time, value) in enumerate(columns):
        data.put(
            f"feed/{k}.parquet", {"user_id": user, "timestamp": time, "value": value, "more": [{"x": [1]}]}
        )
    fields = {
        "user_id": ["null", "long", "string"],
        "timestamp": {"type": "long", "logicalType": "timestamp-micros"},
        "value": {"type": "bytes", "logicalType": "decimal", "precision": 76, "scale": 38},
        "more": {"type": "map", "values": ["long", "string"]},
    }
    schema = {"type": "record", "name": "row", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    records = [
        {"user_id": u, "timestamp": noon, "value": Decimal("2.5"), "more": {"x": u, "y": 1}} for u in (9, "z")
    ]
    fastavro.writer(file := io.BytesIO(), schema, records)
    data.put("feed/part.avro", file.getvalue())
    data.settings(SOURCE + 'columns = { item_id = "more.x" }')
    assert data.rows("activity", "user_id", "timestamp", "value", "item_id") == [
        (user, "2025-01-01T12:00:00", 2.5, user if user in "9z" else "[1]")
        for user in (str(key), "1", "9", "b", "z")
    ]


def test_a_warehouse_unload(data):
    def part(user):
        return f"user_id,timestamp\n{user},2025-01-01\n".encode()

    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        for name, content in {
            "a.csv": part("zip1"),
            "b/c.csv": part("zip2"),
            "__MACOSX/._a.csv": b"\0",
        }.items():
            zipped.writestr(name, content)
    table = data.put("table.parquet", {"user_id": ["parquet"], "timestamp": [1735689600]})
    files = {
        "0000_part_00": part("bare"),
        "0001_part_00.gz": gzip.compress(b'{"user_id": "json", "timestamp": 1735689600}'),
        "20250101_000000_00001_abcde": table.read_bytes(),
        "a.csv.bz2": bz2.compress(part("bz2")),
        "a.csv.xz": lzma.compress(part("xz")),
        "a.csv.zst": pa.compress(part("zst"), "zstd", asbytes=True),
        "a.zip": archive.getvalue(),
        **dict.fromkeys(
            ("manifest", "a.csv.metadata", "_committed_7", "0a1b2c3d4e5f-manifest.csv"), b'{"entries": []}'
        ),
    }
    for name, content in files.items():
        data.put(f"activity/{name}", content)
    data.put("feed/000", "headless|2025-01-01\n")
    data.settings(SOURCE + 'header = ["user_id", "timestamp"]')
    users = ["bare", "bz2", "headless", "json", "parquet", "xz", "zip1", "zip2", "zst"]
    assert data.rows("activity", "user_id") == [(user,) for user in users]


def test_quoting(data):
    files = {
        "spark": {
            r'"a \"big\", red tent"': 'a "big", red tent',
            r'"5\""': '5"',
            '"x, y"': "x, y",
            r"C:\x": r"C:\x",
        },
        "standard": {'"a ""big"" tent"': 'a "big" tent', '"C:\\dir\\"': "C:\\dir\\", '"a\n\nb"': "a\n\nb"},
        "careless": {'"Big" tent': "Big tent", '5" nail': '5" nail', "spare,,,": "spare"},
    }
    for name, cells in files.items():
        rows = "".join(f"{name}{k},2025-01-01,{cell}\n" for k, cell in enumerate(cells))
        data.put(f"activity/{name}.csv", f"user_id,timestamp,text\n{rows}")
    expected = {f"{name}{k}": text for name, cells in files.items() for k, text in enumerate(cells.values())}
    assert dict(data.rows("activity", "user_id", "text")) == expected


def test_a_bad_row_has_the_number_that_a_spreadsheet_shows(data):
    data.settings("[ingest]\nmax_bad_share = 1")
    data.put("activity.csv", "Title\nuser_id,timestamp\n\na,1,2\n\n\nb,soon\ncut\nc,2025-01-01,,\nd,later\n")
    samples = data.facts("activity").samples
    assert sorted(sample.row for sample in samples) == [1, 4, 7, 8, 10]


def test_json_without_line_ends(data):
    def objects(name):
        return [{"user_id": f"{name}{k}", "timestamp": 1735689600, "text": "}{"} for k in range(30)]

    data.put("activity/firehose", "".join(map(json.dumps, objects("f"))))
    data.put("activity/array.json", json.dumps(objects("a"), indent=2))
    first, *rest = map(json.dumps, objects("m"))
    data.put("activity/mixed.jsonl", f'{first}\n{{"user_id": "cut", "timestamp":\n{"".join(rest)}\n')
    assert len(data.rows("activity")) == 90
    assert data.facts("activity").dropped == {"malformed row": 1}


def test_a_demographic_with_a_non_breaking_space_or_three_zeros(data):
    data.put("users.csv", "user_id,country,score\nu,United\u00a0States,12.000\nv,United States,12\n")
    with pytest.raises(InputError, match=r"row 2, column score.*ingest\.decimal"):
        data.ingest("users")
    data.settings('[ingest]\ndecimal = "."')
    assert data.rows("users", "country", "score") == [("United States", "12")] * 2
