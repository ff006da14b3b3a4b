"""The shortcuts that read many rows at once give what reading them one by one gives."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_assets.ingest.feeds import Feed
from conv_assets.ingest.formats import delimited, json_text
from conv_assets.ingest.formats.batches import Input
from conv_assets.ingest.formats.nested import NestedColumn, json_decoder, values_at
from conv_assets.ingest.formats.regular_csv import has_regular_quotes, parse_regular

SOURCE = Input("log", "log", Feed(table="activity", files="log"), reader=None)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
FIELDS = ["a", "", " b ", "é", '"c,d"', '"e""f"', '""', '"g\nh"', ' "i,j"', '"Big" tent', '5" disk', '"open']


@seeded
@given(st.lists(st.lists(st.sampled_from(FIELDS), max_size=3), min_size=1, max_size=3))
def test_whatever_arrow_is_given_it_parses_as_python_does(rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    lines = text.encode()
    cells = parse_regular(lines, ",", True, 2, [0, 1]) if has_regular_quotes(lines, ",") else None
    if cells is not None:
        expected = csv.reader(io.StringIO(text), skipinitialspace=True)
        assert [[cell.strip() for cell in row.values()] for row in cells.to_pylist()] == [
            [cell.strip() for cell in row] for row in expected
        ]


@pytest.mark.parametrize(
    "odd_line", ["", "u,too,many,cells", 'u, "2025-01-06", "a, b"', 'u,2025-01-06,5" disk']
)
def test_rows_keep_their_numbers_across_blocks_and_odd_lines(monkeypatch, odd_line):
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 160)
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 200)
    lines = [f'u{row},2025-01-06,"two\nlines, {row}"' for row in range(120)]
    lines.insert(80, odd_line)
    text = "\n".join(["user_id,timestamp,text", *lines])
    read = {
        number: [cell.strip() for cell in row.values()]
        for batch in delimited.read_delimited(io.StringIO(text), SOURCE)
        for number, row in zip(batch.rows, batch.cells.to_pylist(), strict=True)
    }
    expected = enumerate(csv.reader(io.StringIO(text), skipinitialspace=True), 1)
    assert read == {number: row for number, row in expected if len(row) == 3 and number > 1}


@pytest.mark.parametrize("broken", ['{"id": "cut', '{"id": [1', "7", "{"])
def test_a_broken_json_line_costs_only_itself(monkeypatch, broken):
    monkeypatch.setattr(json_text, "MAX_ROW_CHARACTERS", 100)
    lines = [f'{{"id": {row}.10}}' for row in range(60)]
    text = "\n".join([*lines[:30], broken, *lines[30:]])
    expected = [{"id": f"{row}.10"} for row in range(60)]
    assert list(json_text.read_objects(io.StringIO(text), SOURCE)) == [*expected[:30], None, *expected[30:]]


NESTED = st.recursive(
    st.sampled_from([None, "x", "y", json.dumps({"b": "z"})]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "A", "b", "a.b", "key", "value"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@seeded
@given(st.lists(st.dictionaries(st.sampled_from(["a", "A", "a.b", "c"]), NESTED, max_size=2), max_size=3))
def test_a_column_has_the_values_that_its_rows_have(records):
    decoder = json_decoder(SOURCE.feed)
    column = NestedColumn(records, decoder)
    for path in (".a", ".a.b", ".a[0].b", ".a[*].b", ".c[x]", ".missing"):
        expected = [values_at(record, path, decoder) for record in records]
        assert column.all_values_at(path) == expected
        assert list(column.first_values_at(path)) == [values[0] for values in expected]
