"""`conv-assets init`: a commented `settings.toml` with a source for each file that is not in our schema."""

import tomllib
from collections.abc import Iterable
from contextlib import suppress

from conv_assets.ingest import files
from conv_assets.ingest.columns import Layout
from conv_assets.ingest.feeds import default_feed
from conv_assets.ingest.guessing import (
    FileSample,
    Guess,
    Neighbours,
    NoTableError,
    guess_sources,
    sample_input,
)
from conv_assets.ingest.guessing.guess import comments, printable, toml_value
from conv_assets.project import Project
from conv_assets.project.basics.errors import InputError

_PREAMBLE = """\
# Written by `conv-assets init` from the first rows of the files in input/. Every line is a guess.
# Confirm or mend them, then run `conv-assets check`. In `columns`, our name is on the left and yours on the right.
"""
_NO_CAMPAIGNS = """\
# No file names a campaign. Save the products to advertise as input/campaigns.csv:
#   campaign_id,goal_item
"""
_IGNORED_CONSENT = """\
[ingest]
# These columns are not about ads.
"""
_KEYS_THAT_CHANGE_READING = {"date_order", "time_unit", "header", "encoding", "only", "statuses"}
_SUGGESTED_ITEMS = 3


def init_settings(project: Project) -> str:
    """Write the settings, and say what was found. Settings in force are left alone, with a suggestion beside them."""
    samples = sample_input(project.input)
    if not samples:
        raise InputError(
            f"{project.input.url()} holds no data file. Put your exports there, and run init again."
        )
    neighbours = _neighbours(sample for sample in samples.values() if isinstance(sample, FileSample))
    blocks: list[str] = []
    report: list[str] = []
    tables: set[str | None] = set()
    ignored: dict[str, str] = {}
    for pattern, sample in samples.items():
        try:
            if isinstance(sample, InputError):
                raise sample
            guesses = guess_sources(sample, neighbours)
        except InputError as error:
            report.append(f"{pattern}: left out. {error}")
            blocks.append("".join(f"{line}\n" for line in comments(report[-1:])))
            continue
        tables.update(guess.table for guess in guesses)
        if table := _table_read_as_it_is(project, sample, guesses):
            report.append(f"{pattern}: read as {table}, as it is")
            continue
        ignored |= {column: "ignore" for guess in guesses for column in guess.ignored_consent}
        blocks += [guess.as_toml(pattern) for guess in guesses]
        names = dict.fromkeys(guess.table or f"preset {guess.keys['preset']}" for guess in guesses)
        doubts = dict.fromkeys(doubt for guess in guesses for doubt in guess.doubts)
        report += [f"{pattern}: {', '.join(names)}", *(f"  Uncertain: {doubt}" for doubt in doubts)]
    if ignored:
        blocks.insert(0, f"{_IGNORED_CONSENT}consent = {toml_value(ignored)}\n")
    if not tables & {"campaigns", "ad_events", "creatives"}:
        items = [item for item, _ in neighbours.items.most_common(_SUGGESTED_ITEMS) if item.isprintable()]
        blocks.append(_NO_CAMPAIGNS + "".join(f"#   {item},{item}\n" for item in items))
        report.append(
            "No file names a campaign. List your products in input/campaigns.csv: campaign_id,goal_item"
        )
    return "\n".join(map(printable, [*report, _write_settings(project, blocks)]))


def _neighbours(samples: Iterable[FileSample]) -> Neighbours:
    """Guess each file by itself, to learn the ids of people and products on which the files should agree."""
    neighbours = Neighbours()
    for sample in samples:
        with suppress(NoTableError):
            neighbours.learn(sample, guess_sources(sample, Neighbours()))
    return neighbours


def _table_read_as_it_is(project: Project, sample: FileSample, guesses: list[Guess]) -> str | None:
    """Return the table that a file is named for, if a source would read nothing that is not read without one."""
    guess = guesses[0]
    if (
        len(guesses) > 1
        or guess.table is None
        or not files.names_table(sample.files.partition("/")[0], guess.table)
    ):
        return None
    if guess.keys.keys() & _KEYS_THAT_CHANGE_READING or guess.keys.get("decimal") == "," or guess.doubts:
        return None
    layout = Layout(sample.header, default_feed(project.settings.ingest, guess.table))
    for ours, theirs in guess.columns.items():
        names = [theirs] if isinstance(theirs, str) else theirs
        first = sample.column(names[0])
        needs_others = len(names) > 1 and first is not None and first.filled_share < 1
        if ours not in layout.places or layout.title(ours) != names[0].strip() or needs_others:
            return None
    return None if layout.missing else guess.table


def _write_settings(project: Project, blocks: list[str]) -> str:
    """Write the sources, and return a sentence that says where they are and what to do next."""
    path = project.data / "settings.toml"
    existing = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    if tomllib.loads(existing):
        path, next_step = path.with_name("settings.suggested.toml"), "Copy what you need into settings.toml"
    else:
        next_step = "Confirm its guesses"
        if existing and not existing.startswith(_PREAMBLE):
            blocks = [*blocks, existing]  # It holds only the user's comments.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([_PREAMBLE, *blocks]), encoding="utf-8")
    return f"Wrote {path}. {next_step}, then run `conv-assets check`."
