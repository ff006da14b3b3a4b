"""Parses `audience_only`, which limits an audience by columns of `users`, as in `country = DE, AT; tier = gold`.

A user must meet every condition, and a blank cell meets none. Case and spacing do not matter.
"""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from conv_assets.ingest.columns import squashed
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Folder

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
_PERSONAL = tables.SCHEMAS["users"].names
_EXAMPLE = "Write conditions like country = DE, AT; tier = gold; age >= 18"
_MIN_USERS_TO_NAME_VALUE = 5
_MAX_VALUES_NAMED = 8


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
    """One comparison of a column of `users`, such as `country = DE, AT` or `age >= 18`."""

    column: str
    sign: str
    values: tuple[str, ...]
    """The values as they were typed. A comparison by `<`, `>`, `<=` or `>=` has one, which is a number."""

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {', '.join(self.values)}"

    def holds(self, cells: pd.Series) -> np.ndarray:
        """Return whether each cell meets the condition."""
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
        if condition.sign in _ORDERINGS and not re.fullmatch(r"-?\d*\.?\d+", " ".join(condition.values)):
            raise ValueError(f"{condition} needs one number after {condition.sign}, written like 1250.5")
    return conditions


def _resolve_column(typed: str, columns: list[str]) -> str:
    """Return the column of `users` that the typed name stands for, or raise a `ValueError`."""
    if squashed(typed) in map(squashed, _PERSONAL):
        raise ValueError(
            f"{typed} tells who a user is. Mark the users in a column of their own, and name that"
        )
    usable = {squashed(name): name for name in columns if name not in _PERSONAL}
    if squashed(typed) not in usable:
        near = get_close_matches(squashed(typed), usable, 1)
        hint = f"Did you mean {usable[near[0]]}?" if near else f"It has {', '.join(usable.values())}"
        raise ValueError(f"users has no column {typed!r}. {hint}")
    return usable[squashed(typed)]


def _require_matches(condition: Condition, value_counts: pd.Series) -> None:
    """Raise unless some user has each value of the condition. Rare values may be personal, so none is named."""
    known = pd.Series(value_counts.index)
    for value in condition.values:
        single = replace(condition, sign=condition.sign.removeprefix("!"), values=(value,))
        if single.holds(known).any():
            continue
        common = value_counts[value_counts >= _MIN_USERS_TO_NAME_VALUE].index.tolist()
        named = get_close_matches(value, common, 3) or common[:_MAX_VALUES_NAMED]
        hint = f". Values that users have: {', '.join(map(repr, named))}" if named else ""
        raise ValueError(f"no user has {condition.column} {single.sign} {value!r}{hint}")


def _value_counts(users: Folder, column: str) -> pd.Series:
    """Return how many users have each value of the column, commonest first."""
    counts = Counter[str]()
    for rows in users.read_batches(tables.ROWS, [column]):
        counts.update(rows[column].cast("string").to_pandas().value_counts().to_dict())
    return pd.Series(dict(counts.most_common()), dtype=int)


def read_conditions(scope: Scope, origins: Mapping[str, str]) -> dict[str, Conditions]:
    """Parse each text, and check its conditions against the stored `users`.

    `origins` maps each text to the place where it was typed, which an `InputError` names.
    """
    conditions = {}
    value_counts: dict[str, pd.Series] = {}
    for text, origin in origins.items():
        try:
            typed = parse(text)
            users = scope.store.get("users").folder
            with users.open(tables.ROWS) as file:
                columns = pq.read_schema(file).names
            conditions[text] = tuple(
                replace(condition, column=_resolve_column(condition.column, columns)) for condition in typed
            )
            for condition in conditions[text]:
                if condition.column not in value_counts:
                    value_counts[condition.column] = _value_counts(users, condition.column)
                _require_matches(condition, value_counts[condition.column])
        except ValueError as error:
            raise InputError(f"{origin}: {error}{'' if str(error).endswith('?') else '.'}") from None
    return conditions


def columns_of(filters: Iterable[Conditions]) -> list[str]:
    """Return the columns of `users` that any of the filters names, in alphabetical order."""
    return sorted({condition.column for conditions in filters for condition in conditions})
