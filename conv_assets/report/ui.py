"""Formats text, tables and charts as Markdown, for metadata in the Dagster UI."""

import base64
import re
from collections.abc import Mapping

import pandas as pd

from conv_assets.evaluation.measured import Evidence
from conv_assets.project import Scope
from conv_assets.report.charts import number
from conv_assets.report.figures import campaign_charts

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
_LINK_LIKE = re.compile(r"://|www\.|@", re.IGNORECASE)


def markdown_text(value: object) -> str:
    """Escape a value as one line that Markdown shows as it was typed, also inside a table.

    What looks like an address becomes a code span, since GitHub's Markdown links it however it is escaped.
    """

    def word(match: re.Match[str]) -> str:
        if not _LINK_LIKE.search(match[0]):
            return _PUNCTUATION.sub(r"\\\g<0>", match[0])
        fence = "`" * (max(map(len, re.findall("`+", match[0])), default=0) + 1)
        return f"{fence} {match[0]} {fence}"

    line = " ".join(str(value).split())
    return "\\|".join(re.sub(r"\S+", word, cell) for cell in line.split("|"))


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    return number(value) if isinstance(value, float) else markdown_text(value)


def markdown_table(frame: pd.DataFrame) -> str:
    """Return the frame as a Markdown table, with its text escaped and its numbers aligned to the right."""
    rules = ["--:" if pd.api.types.is_numeric_dtype(kind) else "---" for kind in frame.dtypes]
    cells = [map(_cell, row) for row in frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [map(markdown_text, frame.columns), rules, *cells])


def markdown_images(charts: Mapping[str, str]) -> str:
    """Embed SVG charts, given by name, as Markdown images that need no network."""
    return "\n\n".join(
        f"![{markdown_text(name)}](data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()})"
        for name, svg in charts.items()
    )


def campaign_markdown(scope: Scope, key: str) -> str:
    """Return the charts of the campaign with this key. Its `evidence` must be built, as `campaign_checks` does."""
    charts = campaign_charts(Evidence.read(scope.store.get(f"evidence/{key}")))
    return markdown_images(charts) or "Too few converters to measure anything yet."
