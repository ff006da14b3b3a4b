"""`audience_only`: who may be listed, by columns of `users`, as in `country = DE, AT; tier = gold`.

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
}
_SPELLINGS |= {"≥": ">=", "≤": "<=", "=>": ">=", "=<": "<="}
_SIGN = r"[<>!=]=|=[<>]|<>|[=:<>≠≥≤]"
_WORD = r"\s(?:not in|is not|in|is)\b(?=\s*[\w\0(\[{])"
_CONDITION = re.compile(rf"([\w\s\0.-]+?)\s*({_SIGN}|{_WORD}(?!.*=))(.*)", re.IGNORECASE)
_NEXT = rf"(?=\s*[\w\0.-]+(?: [\w.-]+)?\s*(?:[=<>≠≥≤]|!=|:\s|{_WORD}))"
_BREAK = re.compile(rf"[;\r\n]|(?:(?:,?\sand\s|&&?)|,(?!\s*[^,]*\sand\s)){_NEXT}", re.IGNORECASE)
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]*)"|'([^']*)'|[“„]([^“”]*)[“”]|\u2018([^\u2019]*)\u2019)(?!\w)""")
_EVERYONE = ("", "all", "any", "none", "everyone", "*", "-")
_ANSWERS = {"true": "yes", "false": "no"}
_PERSONAL = tables.SCHEMAS["users"].names
_EXAMPLE = "Write conditions like country = DE, AT; tier = gold; age >= 18"
_HOLDERS_TO_NAME, _VALUES_NAMED = 5, 8


def _plain(texts: pd.Series) -> pd.Series:
    """One spelling for what people take to be one value. A column with blanks turns 1 into 1.0 in many tools."""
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
    column: str
    sign: str
    values: tuple[str, ...]
    """As typed. An ordering has one, which is a number."""

    def __str__(self) -> str:
        return f"{self.column} {self.sign} {', '.join(self.values)}"

    def holds(self, cells: pd.Series) -> np.ndarray:
        codes, distinct = pd.factorize(cells)
        plain = _plain(pd.Series(distinct))
        if self.sign in _ORDERINGS:
            met = _ORDERINGS[self.sign](pd.to_numeric(plain, errors="coerce"), float(self.values[0]))
        else:
            met = plain.isin(_plain(pd.Series(self.values))) == (self.sign == "=")
        return np.append(met, False)[codes]


Only = tuple[Condition, ...]


def parse(text: str) -> Only:
    """The conditions, with their columns as typed. Raises `ValueError`.

    Conditions are separated by `;`, a line break, `and` or a comma, and values by a comma, `|`, `or` or `;`.
    Quotes keep a value together. Two lists of values for one column are one list.
    """
    quoted: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        quoted.append(next(filter(None, match.groups()), ""))
        return f"\0{len(quoted) - 1}\0"

    def restored(words: str) -> str:
        return re.sub(r"\0(\d+)\0", lambda match: quoted[int(match[1])], words.strip())

    text = re.sub(r"[^\S\r\n]+", " ", text.replace("\0", "")).strip()
    if whole := _QUOTED.fullmatch(text):
        text = next(filter(None, whole.groups()), "")
    found: dict[tuple[str, str], list[str]] = {}
    values: list[str] | None = None
    for clause in _BREAK.split("" if text.lower() in _EVERYONE else _QUOTED.sub(set_aside, text)):
        if match := _CONDITION.fullmatch(clause := clause.strip()):
            sign, clause = match[2].strip().lower(), match[3].strip()
            values = found.setdefault((restored(match[1]).lower(), _SPELLINGS.get(sign, sign)), [])
        elif not clause:
            continue
        if values is None or re.search("[=<>]", clause.replace(" > ", "")):
            raise ValueError(f"{restored(clause)!r} cannot be read. {_EXAMPLE}, all of which must hold")
        listed = re.split(r"[,|]|\sor\s", re.sub(r"^[(\[{](.*)[)\]}]$", r"\1", clause), flags=re.IGNORECASE)
        values += filter(None, map(restored, listed))
    conditions = tuple(Condition(*key, tuple(dict.fromkeys(each))) for key, each in found.items())
    for each in conditions:
        if not each.values:
            raise ValueError(f"{each.column} has no value. {_EXAMPLE}")
        if each.sign in _ORDERINGS and not re.fullmatch(r"-?\d*\.?\d+", " ".join(each.values)):
            raise ValueError(f"{each} needs one number after {each.sign}, written like 1250.5")
    return conditions


def _column(typed: str, columns: list[str]) -> str:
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


def _require_holders(condition: Condition, holders: pd.Series) -> None:
    """`holders` counts the users with each value. Rare values may be personal, so no message names them."""
    known = pd.Series(holders.index)
    for value in condition.values:
        single = replace(condition, sign=condition.sign.removeprefix("!"), values=(value,))
        if single.holds(known).any():
            continue
        common = holders[holders >= _HOLDERS_TO_NAME].index.tolist()
        named = get_close_matches(value, common, 3) or common[:_VALUES_NAMED]
        hint = f". Values that users have: {', '.join(map(repr, named))}" if named else ""
        raise ValueError(f"no user has {condition.column} {single.sign} {value!r}{hint}")


def _holders(scope: Scope, column: str) -> pd.Series:
    """How many users have each value of the column, commonest first."""
    counts = Counter[str]()
    for rows in scope.store.get("users").folder.read_batches(tables.ROWS, [column]):
        counts.update(rows[column].cast("string").to_pandas().value_counts().to_dict())
    return pd.Series(dict(counts.most_common()), dtype=int)


def read_only(scope: Scope, texts: Mapping[str, str]) -> dict[str, Only]:
    """For each text, its conditions on the stored `users`. `texts` says where each was typed, for the error."""
    found, holders = {}, dict[str, pd.Series]()
    for text, place in texts.items():
        try:
            typed = parse(text)
            with scope.store.get("users").folder.open(tables.ROWS) as file:
                columns = pq.read_schema(file).names
            found[text] = tuple(replace(each, column=_column(each.column, columns)) for each in typed)
            for each in found[text]:
                if each.column not in holders:
                    holders[each.column] = _holders(scope, each.column)
                _require_holders(each, holders[each.column])
        except ValueError as error:
            raise InputError(f"{place}: {error}{'' if str(error).endswith('?') else '.'}") from None
    return found


def columns_of(filters: Iterable[Only]) -> list[str]:
    return sorted({condition.column for only in filters for condition in only})
