"""The first rows of a file, or of a series of like files."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from conv_assets.ingest.guessing.column import Column, words_of
from conv_assets.ingest.guessing.roles import Role


def path_has_words(path: str, pattern: str) -> bool:
    """Tell whether some whole words of a path, joined by underscores, match a regular expression."""
    words = re.sub(r"\d+", "_", words_of(path))
    return bool(re.search(f"(^|_)({pattern})(_|$)", words))


@dataclass(frozen=True, eq=False)
class FileSample:
    """The first rows of a source as text, with ways to find the column that plays a role."""

    files: str
    """The file, folder or pattern, as a source names it."""
    rows: pd.DataFrame
    """Every cell as text. A nested value has a column of its own, which is named by its path."""
    header: list[str]
    """The columns that the file itself has."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The keys that a source needs to read the file at all: `encoding`, and `header` if the file has none."""

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that have a name."""
        return [Column(name, self.rows[name]) for name in self.rows.columns if name.strip()]

    def column(self, name: str) -> Column | None:
        """Return the column with exactly this name, or None."""
        return next((column for column in self.columns if column.name == name), None)

    def is_named(self, pattern: str) -> bool:
        """Tell whether some whole words of the file's path match a regular expression."""
        return path_has_words(self.files, pattern)

    def candidates(self, role: Role, test: Callable[[Column], bool] | None = None) -> list[Column]:
        """Return the columns that are named for a role and pass the test, the likeliest first.

        Empty columns come last. They count only under a whole name of the role, since no cell speaks for them.
        """
        matches = []
        for column in self.columns:
            if role.rank(column) is None:
                continue
            if role.knows(column) if column.is_empty else test is None or test(column):
                matches.append(column)
        return sorted(matches, key=lambda column: (column.is_empty, role.rank(column)))

    def best(self, role: Role, test: Callable[[Column], bool] | None = None) -> Column | None:
        """Return the likeliest of the `candidates`."""
        return next(iter(self.candidates(role, test)), None)

    def filled(self, role: Role, test: Callable[[Column], bool] | None = None) -> Column | None:
        """Return the likeliest of the `candidates` that has a value. In a file without rows, any will do."""
        column = self.best(role, test)
        return column if column and (not column.is_empty or self.rows.empty) else None
