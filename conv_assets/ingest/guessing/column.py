"""One column of a sample, and what its cells show that it holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from conv_assets.ingest.cleaning import spelling
from conv_assets.ingest.cleaning.drops import masked
from conv_assets.ingest.cleaning.rules import PLACEHOLDERS
from conv_assets.ingest.columns import plain_name

_TESTED_VALUES = 100
_MOST = 0.8
"""The share of a column's cells that must pass a test. Real columns have some stray cells."""
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[^@\s]+")
_PHONE = re.compile(r"'?\+?(?:[\s().\-/]*\d){7,15}(?:\s*(?:x|ext\.?)\s*\d+)?")
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COMPACT_DATE = re.compile(r"(19[89]|20\d)\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d{6})?")
_EPOCH = re.compile(r"(9|1\d)\d{8}(\d{3}){0,3}(\.\d+)?")
_SERIAL_DAY = re.compile(r"[3-6]\d{4}(\.\d+)?")


def words_of(name: str) -> str:
    """Return a name's words in lower case, joined by underscores: `CustomerID` gives `customer_id`."""
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def is_email(text: str) -> bool:
    """Tell whether a text is shaped like an email address."""
    return bool(_EMAIL.fullmatch(text))


def is_date(text: str) -> bool:
    """Tell whether a text is a date or a time that no one would take for a mere number."""
    if _NUMBER.fullmatch(text):
        return bool(_COMPACT_DATE.fullmatch(text))
    has_year = re.search(r"(?<!\d)(19|20)\d\d(?!\d)|^\d\d?[-/. ]\w{1,9}[-/. ]\d\d(?!\d)", text)
    return bool(has_year) and len(text) < 60 and spelling.time(text, None, "UTC") != spelling.UNREADABLE


@dataclass(frozen=True, eq=False)
class Column:
    """A column's name as a source must spell it, and its cells as text, with blanks missing."""

    name: str
    cells: pd.Series

    def __str__(self) -> str:
        return f'"{masked(self.name)}"'

    @cached_property
    def words(self) -> str:
        """The name's words in lower case, joined by underscores."""
        return words_of(self.name)

    def is_named(self, pattern: str) -> bool:
        """Tell whether some whole words of the name match a regular expression."""
        return bool(re.search(f"(^|_)({pattern})(_|$)", self.words))

    @cached_property
    def ids(self) -> pd.Series:
        """The cells in lower case, where a placeholder such as `0` or `null` is missing too."""
        lower = self.cells.str.lower().str.removesuffix(".0")
        return lower.mask(lower.isin(PLACEHOLDERS))

    @cached_property
    def values(self) -> list[str]:
        """The distinct values, in the order in which they first appear."""
        return list(self.cells.dropna().unique())

    @cached_property
    def distinct_ids(self) -> int:
        """The number of distinct values, ignoring case and placeholders."""
        return self.ids.nunique()

    @cached_property
    def filled_share(self) -> float:
        """The share of cells that are neither blank nor a placeholder."""
        return self.ids.count() / max(len(self.ids), 1)

    @property
    def is_empty(self) -> bool:
        """Whether every cell is blank."""
        return not self.values

    @property
    def repeats(self) -> bool:
        """Whether some id occurs in more than one row."""
        return self.distinct_ids < self.ids.count()

    @property
    def is_nearly_unique(self) -> bool:
        """Whether there are at least nine distinct ids for every ten filled cells."""
        return self.distinct_ids >= 0.9 * self.ids.count()

    @cached_property
    def _commonest(self) -> dict[str, int]:
        """How many rows have each of the commonest values, apart from placeholders."""
        return self.cells[self.ids.notna()].value_counts().head(_TESTED_VALUES).to_dict()

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Tell whether most cells pass a test. Only the commonest values are tested."""
        passed = sum(count for value, count in self._commonest.items() if test(value))
        return passed > 0 and passed >= _MOST * sum(self._commonest.values())

    @cached_property
    def holds_dates(self) -> bool:
        """Whether most cells are dates or times."""
        return self.mostly(is_date)

    @property
    def holds_epochs(self) -> bool:
        """Whether most cells could be times counted from 1970."""
        return self.mostly(_EPOCH.fullmatch)

    @property
    def holds_serial_days(self) -> bool:
        """Whether the cells could be the numbers that a spreadsheet keeps for dates."""
        return self.mostly(_SERIAL_DAY.fullmatch)

    @property
    def holds_emails(self) -> bool:
        """Whether most cells are email addresses."""
        return self.mostly(is_email)

    @property
    def holds_phones(self) -> bool:
        """Whether most cells look like phone numbers, and not like dates."""
        return self.mostly(_PHONE.fullmatch) and not self.holds_dates

    @property
    def holds_digests(self) -> bool:
        """Whether most cells look like hashes."""
        return self.mostly(_DIGEST.fullmatch)

    @property
    def holds_codes(self) -> bool:
        """Whether the cells look like ids: single words with a digit, and neither dates nor decimals."""
        is_code = re.compile(r"(?!-?\d+[.,](?!0$)\d\d?$)(?=.*\d)[\w#.:|-]+").fullmatch
        return self.mostly(is_code) and not self.holds_dates

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether the cells are numbers or amounts of money. A column without any value passes."""
        if not self.filled_share:
            return True
        return not self.holds_dates and self.mostly(lambda text: _amount(text, ".") is not None)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The mark that stands before the last one or two digits, if the column has only one such mark."""
        marks = self.cells.str.extract(r"\d([.,])\d\d?(?!\d)\D*$", expand=False).dropna().unique()
        return marks[0] if len(marks) == 1 else None

    @cached_property
    def numbers(self) -> pd.Series:
        """The cells as floats, missing where they are blank or unreadable."""
        parsed = {value: _amount(value, self.decimal_mark or ".") for value in self.values}
        return self.cells.map(parsed).astype(float)


def _amount(text: str, decimal: str) -> float | None:
    if decimal == "." and _NUMBER.fullmatch(text):
        return float(text)
    digits = spelling.number(text, decimal)
    return None if digits.startswith(spelling.UNREADABLE) else float(digits)


def determines(key: Column, other: Column, share: float = 0.95) -> bool:
    """Tell whether nearly every value of `key` stands beside at most one value of `other`."""
    counts = other.ids.groupby(key.ids).nunique()
    return counts.empty or (counts <= 1).mean() >= share
