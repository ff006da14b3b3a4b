"""`conv-assets init`: a commented `settings.toml` with a source for each file that is not in our schema."""

import json
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from textwrap import wrap
from typing import Any

import pandas as pd

from conv_assets.basics.errors import InputError
from conv_assets.ingest import files
from conv_assets.ingest.batches import read_batches
from conv_assets.ingest.cells import as_text
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.connectors import CONNECTORS, Offer
from conv_assets.ingest.feeds import Feed, own_feed
from conv_assets.ingest.formats import EncodingError
from conv_assets.ingest.guessing import NAMES, Guess, guess_sources
from conv_assets.project import Project
from conv_assets.tables import SCHEMAS

_SAMPLE_BATCHES = 4
_PREAMBLE = """\
# Written by `conv-assets init` from the first rows of the files in input/. Every line is a guess.
# Confirm or mend them, then run `conv-assets check`. In `columns`, our name is on the left and yours on the right.
"""
_NO_CAMPAIGNS = """\
# No file names a campaign. Save the products to advertise as input/campaigns.csv:
#   campaign_id,goal_item
"""


@dataclass(frozen=True)
class _Sample:
    rows: pd.DataFrame
    encoding: str


def init_settings(project: Project) -> str:
    """Write the settings, and say what was found. Settings in force are left alone, with a suggestion beside them."""
    blocks, said, sampled = [], [], dict[str, pd.DataFrame]()
    for pattern, entry in _patterns(project).items():
        try:
            sample = _sample(project, pattern)
            guesses = guess_sources(entry, sample.rows) or _bare_list(pattern, sample)
        except InputError as error:
            said.append(f"{pattern}: left out. {error}")
            continue
        if (table := _ready_as(project, entry, sample, guesses)) or not guesses:
            said.append(
                f"{pattern}: " + (f"read as {table}, as it is" if table else "left out, as it fits no table")
            )
            sampled[table or ""] = pd.DataFrame()
            continue
        for guess in guesses:
            if sample.encoding != "utf-8":
                guess.set(
                    "encoding",
                    sample.encoding,
                    "The file is not UTF-8. This is what Excel on Windows writes.",
                )
            blocks.append(_block(pattern, guess))
            columns = guess.keys.get("columns", {})
            sampled[guess.keys.get("table", "")] = pd.DataFrame(
                {ours: sample.rows.get(its) for ours, its in columns.items() if its in sample.rows}
            )
        said.append(
            f"{pattern}: " + ", ".join(g.keys.get("table") or f"preset {g.keys['preset']}" for g in guesses)
        )
    if not said:
        raise InputError(
            f"{project.input.url()} holds no data file. Put your exports there, and run init again."
        )
    if not sampled.keys() & {"campaigns", "ad_events", "creatives"}:
        best = (
            sampled.get("activity", pd.DataFrame())
            .get("item_id", pd.Series(dtype="str"))
            .value_counts()
            .index[:3]
        )
        blocks.append(_NO_CAMPAIGNS + "".join(f"#   {item},{item}\n" for item in best if item.isprintable()))
        said.append(
            "No file names a campaign. List your products in input/campaigns.csv: campaign_id,goal_item"
        )
    path = project.data / "settings.toml"
    before = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    if in_force := bool(tomllib.loads(before)):
        path = path.with_name("settings.suggested.toml")
    kept = [] if in_force or not before or before.startswith(_PREAMBLE) else [before]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([_PREAMBLE, *blocks, *kept]), encoding="utf-8")
    step = "Copy what you need into settings.toml" if in_force else "Confirm its guesses"
    return "\n".join([*said, f"Wrote {path}. {step}, then run `conv-assets check`."])


def _patterns(project: Project) -> dict[str, str]:
    """A pattern for each folder and each series of files, such as `orders_*.csv`, with one of its entries."""
    names = [
        name for name in files.walk(project.input, bool) if files.table_root(name) or files.may_be_table(name)
    ]
    series: dict[str, list[str]] = {}
    for entry in sorted({name.partition("/")[0] for name in names}):
        series.setdefault(re.sub(r"(?<![\d.][A-Za-z]{2})\d[\d_-]*", "*", entry), []).append(entry)
    return {pattern if len(entries) > 1 else entries[0]: entries[0] for pattern, entries in series.items()}


def _sample(project: Project, pattern: str, encoding: str = "utf-8") -> _Sample:
    """The first rows, as text, of the first file that is not empty."""
    columns = {role: tuple(names.split()) for role, names in NAMES.items()}
    probe = Feed(files=pattern, table="activity", columns=columns, partial_rows=True, encoding=encoding)
    offer = Offer(project.input, probe, *files.matching(project.input, pattern))
    for take in CONNECTORS:
        take(offer)
    try:
        for source in offer.inputs:
            batches = islice(read_batches(source), _SAMPLE_BATCHES)
            if frames := [as_text(batch.cells, source) for batch in batches if batch.cells.num_columns]:
                return _Sample(pd.concat(frames, ignore_index=True), encoding)
    except EncodingError:
        if encoding != "utf-8":
            raise
        return _sample(project, pattern, "cp1252")
    raise InputError("It is empty.")


def _bare_list(pattern: str, sample: _Sample) -> list[Guess]:
    """A file of one column that is named for products is a list of them, even without a header."""
    if len(sample.rows.columns) > 1 or not re.search("(?i)product|item|sku|campaign|goal", pattern):
        return []
    guess = Guess({"table": "campaigns", "columns": {"campaign_id": "product", "goal_item": "product"}})
    guess.set("header", ["product"], "Each line is taken for a product's id, the first line too.")
    return [guess]


def _ready_as(project: Project, entry: str, sample: _Sample, guesses: list[Guess]) -> str | None:
    """The table that a file is named for, if it needs no source to be read as that."""
    for table in (table for table in SCHEMAS if files.names_table(entry, table)):
        layout = Layout(list(sample.rows.columns), own_feed(project.settings.ingest, table))
        own = [guess for guess in guesses if guess.keys.get("table") == table]
        renamed = [ours for guess in own for ours in guess.keys["columns"] if ours not in layout.places]
        settled = [
            guess
            for guess in own
            if guess.keys.keys() & {"date_order", "time_unit", "header"} or guess.keys.get("decimal") == ","
        ]
        if not (layout.missing or renamed or settled or len(guesses) > 1) and sample.encoding == "utf-8":
            return table
    return None


def _block(pattern: str, guess: Guess) -> str:
    def lines() -> Iterator[str]:
        yield from ("[[ingest.sources]]", f"files = {_toml(pattern)}")
        for key in {**guess.keys, **guess.notes}:
            note = guess.notes.get(key, "")
            yield from (f"# {line}" for line in wrap(note if key in guess.keys else f"{key}: {note}", 110))
            yield from [f"{key} = {_toml(guess.keys[key])}"] if key in guess.keys else []

    return "".join(f"{line}\n" for line in lines())


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    keys = [key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key) for key in value]
    return (
        "{ "
        + ", ".join(f"{key} = {_toml(each)}" for key, each in zip(keys, value.values(), strict=True))
        + " }"
    )
