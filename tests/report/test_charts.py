import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from conv_assets.report.charts import Series, dot_chart, line_chart, percent
from conv_assets.report.ui import markdown_images, markdown_table, markdown_text
from tests.report.hostile import MARKUP

TITLES = {"title": "t", "x_title": "x", "y_title": "y"}


def labels(svg):
    return {each.text: each.attrib for each in ElementTree.fromstring(svg).findall("{*}text")}


def dots(svg):
    path = ElementTree.fromstring(svg).findall("{*}path")[-1].get("d")
    return [(int(x), int(y)) for x, y in re.findall(r"M(\d+) (\d+)", path)]


def test_points_lie_at_their_ticks_on_a_log_axis_that_holds_zero():
    svg = line_chart([Series("", [100, 0, 1, 10], [0.8, 0.5, 0.6, 0.7])], log_x=True, **TITLES)
    ticks, drawn = labels(svg), dots(svg)
    wanted = zip(("0", "1", "10", "100"), ("0.5", "0.6", "0.7", "0.8"), strict=True)
    assert drawn == [(int(ticks[x]["x"]), int(ticks[y]["y"]) - 4) for x, y in wanted]
    assert drawn[3][0] - drawn[2][0] == pytest.approx(drawn[2][0] - drawn[1][0], abs=1)


def test_dots_lie_at_their_ticks_and_rows():
    svg = dot_chart([Series("", ["a", "b", "c"], [10, None, 40])], title="t", value_title="v")
    ticks = labels(svg)
    assert dots(svg) == [(int(ticks[x]["x"]), int(ticks[y]["y"]) - 4) for x, y in (("10", "a"), ("40", "c"))]


@pytest.mark.parametrize("values", [[], [np.nan], [0], [3, 3], [-2, 1e9], [1e-9, 2e-9]])
@pytest.mark.parametrize("log", [False, True])
def test_awkward_values_and_hostile_labels_give_sound_svg(values, log):
    series, title = [Series("<b>&", range(len(values)), values, values, [None] * len(values))], '"><a>\x00'
    for svg in (
        line_chart(series, title=title, x_title="x", y_title="y", log_x=log, log_y=log),
        dot_chart(series, title=title, value_title="v", log=log, bars=True),
    ):
        assert {"<b>&", '"><a> '} <= labels(svg).keys() and not re.search(r"\bnan|\binf", svg)


def test_small_rates_keep_their_digits():
    shares = 0, 0.0000123, 0.005, 0.0999, 0.1, 0.456, 1
    assert list(map(percent, shares)) == ["0%", "0.0012%", "0.5%", "10%", "10%", "46%", "100%"]


def rendered(markdown):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)
    return ElementTree.fromstring(f"<div>{html}</div>")


PIECES = [*"\\`*_[]()<>|#!~&-=+\"' \n", "a", "1.", "www.", "://", "@", MARKUP]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_markdown_shows_text_as_typed(text):
    typed = " ".join(text.split())
    line, table = (
        rendered(markdown_text(text)),
        rendered(markdown_table(pd.DataFrame({text: [text], "n ": 1}))),
    )
    assert {each.tag for each in line.iter()} <= {"div", "p", "code"}
    assert "".join(line.itertext()).strip() == typed
    assert ["".join(cell.itertext()) for cell in table.iter("td")] == [typed, "1"]


def test_addresses_are_code_so_that_they_do_not_become_links():
    assert [each.text for each in rendered(markdown_text("at www.shop.example")).iter("code")] == [
        "www.shop.example"
    ]


def test_an_image_holds_its_chart():
    svg = line_chart([Series("é", [1], [1])], **TITLES)
    assert base64.b64decode(re.fullmatch(r".*base64,(.*)\)", markdown_images({"a": svg}))[1]).decode() == svg
