"""A guessed source, and its text in `settings.toml`."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import wrap
from typing import Any

from conv_assets.ingest.guessing.column import Column
from conv_assets.project.basics.errors import InputError

_COMMENT_WIDTH = 110


class NoTableError(InputError):
    """A file fits no table. The message says which column it lacks."""


@dataclass
class Guess:
    """The keys of one `[[ingest.sources]]`, and what the user should know about them."""

    keys: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    """Explanations by key, which are written as comments above it."""
    doubts: list[str] = field(default_factory=list)
    """What the file does not settle. These are written as comments, and are also printed."""

    ignored_consent: list[str] = field(default_factory=list)
    """Columns that are named for consent and must not stop the run. They go into `ingest.consent`."""

    @classmethod
    def for_table(cls, table: str, **columns: Column | Sequence[Column] | None) -> "Guess":
        """Start a source for the table, with the given columns mapped."""
        guess = cls({"table": table, "columns": {}})
        guess.map(**columns)
        return guess

    @property
    def table(self) -> str | None:
        """The table that the source fills, or None for a preset."""
        return self.keys.get("table")

    @property
    def columns(self) -> dict[str, str | list[str]]:
        """The file's column or columns for each of ours."""
        return self.keys.get("columns", {})

    def map(self, **columns: Column | Sequence[Column] | None) -> None:
        """Map each of our columns to one of the file's, or to several of which the first filled one counts."""
        for ours, theirs in columns.items():
            if isinstance(theirs, Column):
                self.columns[ours] = theirs.name
            elif theirs:
                names = list(dict.fromkeys(column.name for column in theirs))
                self.columns[ours] = names if len(names) > 1 else names[0]

    def set(self, key: str, value: Any, note: str = "") -> None:
        """Set a key, unless the value is empty. A mapping is added to the one that the key already has."""
        if not value:
            return
        if isinstance(value, Mapping):
            value = {**self.keys.get(key, {}), **value}
        self.keys[key] = value
        if note:
            self.note(key, note)

    def note(self, key: str, text: str) -> None:
        """Explain a key. An explanation of a key that is not set is written too, with the key's name."""
        if text not in self.notes.setdefault(key, []):
            self.notes[key].append(text)

    def as_toml(self, files: str) -> str:
        """Return the source's block of `settings.toml`."""
        lines = ["[[ingest.sources]]", f"files = {toml_value(files)}"]
        lines += comments(f"Uncertain: {doubt}" for doubt in self.doubts)
        for key, value in self.keys.items():
            lines += [*comments(self.notes.get(key, [])), f"{key} = {toml_value(value)}"]
        for key, notes in self.notes.items():
            if key not in self.keys:
                lines += comments(f"{key}: {note}" for note in notes)
        return "".join(f"{line}\n" for line in lines)


def printable(text: str) -> str:
    """Replace line ends and control characters, which would end a TOML comment or drive a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def comments(paragraphs: Iterable[str]) -> list[str]:
    """Return the paragraphs as wrapped TOML comments."""
    return [f"# {line}" for paragraph in paragraphs for line in wrap(printable(paragraph), _COMMENT_WIDTH)]


def toml_value(value: Any) -> str:
    """Write a text, flag, list or mapping as TOML on one line."""
    if not isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    pairs = [
        f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else toml_value(key)} = {toml_value(item)}"
        for key, item in value.items()
    ]
    return "{ " + ", ".join(pairs) + " }"
