"""Parses `audience_only`, which limits an audience by traits and columns of `users`: `country = DE; orders > 2`.

A user must meet every condition, and a blank cell meets none. Case and spacing do not matter.
"""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_SPELLINGS = {
    "==": "=",
    ":": "=",
    "in": "=",
    "is": "=",
    "<>": "!=",
    "≠": "!=",
    "not in": "!=",
    "is not": "!=",
    "≥": ">=",
    "≤": "<=",
    "=>": ">=",
    "=<": "<=",
}
# While the patterns below are matched, each quoted text is replaced by its number between two NUL characters.
_SIGN = r"[<>!=]=|=[<>]|<>|[=:<>≠≥≤]"
_WORD = r"\s(?:not in|is not|in|is)\b(?=\s*[\w\0(\[{])"
_CONDITION = re.compile(rf"([\w\s\0.-]+?)\s*({_SIGN}|{_WORD}(?!.*=))(.*)", re.IGNORECASE)
_BEFORE_CONDITION = rf"(?=\s*[\w\0.-]+(?: [\w.-]+)?\s*(?:[=<>≠≥≤]|!=|:\s|{_WORD}))"
_SEPARATOR = re.compile(
    rf"[;\r\n]|(?:(?:,?\sand\s|&&?)|,(?!\s*[^,]*\sand\s)){_BEFORE_CONDITION}", re.IGNORECASE
)
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]*)"|'([^']*)'|[“„]([^“”]*)[“”]|\u2018([^\u2019]*)\u2019)(?!\w)""")
_EVERYONE = ("", "all", "any", "none", "everyone", "*", "-")
_ANSWERS = {"true": "yes", "false": "no"}
_EXAMPLE = "Write conditions like country = DE, AT; tier = gold; age >= 18"
_NUMBER = re.compile(r"-?\d*\.?\d+")


def _normalize(texts: pd.Series) -> pd.Series:
    """Give one spelling to what people take for one value. Many tools turn 1 into 1.0 in a column with blanks."""
    plain = (
        texts.astype("str")
        .str.normalize("NFKC")
        .str.lower()
        .str.replace(r"\s+", " ", regex=True)
        .str.strip()
        .str.rstrip(".")
    )
    return plain.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True).replace(_ANSWERS)


@dataclass(frozen=True)
class Condition:
    """One comparison of a column of `users` or of a trait, such as `country = DE, AT` or `age >= 18`."""

    column: str
    sign: str
    values: tuple[str, ...]
    """The values as they were typed. A comparison by `<`, `>`, `<=` or `>=` has one, which is a number."""

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {', '.join(self.values)}"

    @property
    def is_numeric(self) -> bool:
        """Whether all its values are numbers."""
        return all(map(_NUMBER.fullmatch, self.values))

    def holds_for_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Return whether each value of a trait meets the condition, which must be numeric."""
        bounds = list(map(float, self.values))
        if self.sign in _ORDERINGS:
            return _ORDERINGS[self.sign](numbers, bounds[0])
        return np.isin(numbers, bounds) == (self.sign == "=")

    def holds(self, cells: pd.Series) -> np.ndarray:
        """Return whether each cell of a column of `users` meets the condition."""
        codes, distinct = pd.factorize(cells)
        plain = _normalize(pd.Series(distinct))
        if self.sign in _ORDERINGS:
            met = _ORDERINGS[self.sign](pd.to_numeric(plain, errors="coerce"), float(self.values[0]))
        else:
            met = plain.isin(_normalize(pd.Series(self.values))) == (self.sign == "=")
        return np.append(met, False)[codes]  # A blank cell has the code -1.


Conditions = tuple[Condition, ...]


def parse(text: str) -> Conditions:
    """Return the conditions, with their columns as typed, or raise a `ValueError` that says what is wrong.

    Conditions are separated by `;`, a line break, `and` or a comma, and values by a comma, `|`, `or` or `;`.
    Quotes keep a value together. Two lists of values for one column are one list.
    """
    quoted: list[str] = []

    def replace_by_placeholder(match: re.Match[str]) -> str:
        quoted.append(next(filter(None, match.groups()), ""))
        return f"\0{len(quoted) - 1}\0"

    def restore_quoted(words: str) -> str:
        return re.sub(r"\0(\d+)\0", lambda match: quoted[int(match[1])], words.strip())

    text = re.sub(r"[^\S\r\n]+", " ", text.replace("\0", "")).strip()
    if whole := _QUOTED.fullmatch(text):
        text = next(filter(None, whole.groups()), "")
    values_by_comparison: dict[tuple[str, str], list[str]] = {}
    values: list[str] | None = None
    for clause in _SEPARATOR.split(
        "" if text.lower() in _EVERYONE else _QUOTED.sub(replace_by_placeholder, text)
    ):
        clause = clause.strip()
        if match := _CONDITION.fullmatch(clause):
            sign = match[2].strip().lower()
            clause = match[3].strip()
            values = values_by_comparison.setdefault(
                (restore_quoted(match[1]).lower(), _SPELLINGS.get(sign, sign)), []
            )
        elif not clause:
            continue
        if values is None or re.search("[=<>]", clause.replace(" > ", "")):
            raise ValueError(f"{restore_quoted(clause)!r} cannot be read. {_EXAMPLE}, all of which must hold")
        listed = re.split(r"[,|]|\sor\s", re.sub(r"^[(\[{](.*)[)\]}]$", r"\1", clause), flags=re.IGNORECASE)
        values += filter(None, map(restore_quoted, listed))
    conditions = tuple(
        Condition(*key, tuple(dict.fromkeys(typed))) for key, typed in values_by_comparison.items()
    )
    for condition in conditions:
        if not condition.values:
            raise ValueError(f"{condition.column} has no value. {_EXAMPLE}")
        if condition.sign in _ORDERINGS and not _NUMBER.fullmatch(" ".join(condition.values)):
            raise ValueError(f"{condition} needs one number after {condition.sign}, written like 1250.5")
    return conditions
