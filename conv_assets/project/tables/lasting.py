"""Which columns of `users` the models may read on a past day.

An undated value is as of the export, so a total, a tier or a score holds what happened after that day. Only a
lasting trait, such as age, gender or country, is taken to have been true all along.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.project.store import Artifact
from conv_assets.project.tables import CONSENT, ROWS, SCHEMAS
from conv_assets.project.tables.personal import names_a_person
from conv_assets.project.tables.users import CONSENT_AT, HISTORY, VALID_FROM

# Both are matched against a name without its punctuation, so `BillingCountry` and `billing_country` are alike.
_QUALIFIER = (
    "(user|customer|member|person|profile|contact|household|hh|traits|properties|attributes|demo(graphics?)?"
    "|default|home|billing|shipping|mailing|delivery|address|location|geo|preferred|estimated|annual|yearly)*"
)
_LASTING_TRAITS = (
    "age|generation|born|birth(year|date|day)|(year|date)ofbirth|dob|yob|gender|sex|salutation"
    "|country|countryregion|nationality|continent|region|province|state(or)?province|county|canton|prefecture"
    "|city|town|metro|dma|zip|postal|post(?=code)|language|lang|locale|timezone"
    "|income|education|occupation|marital(status)?|married|homeowner(ship)?|(household|hh|family)(size|comp(osition)?)"
    "|(has|num(ber)?(of)?)?(kids|children)(count)?"
    "|alter|geburts(jahr|datum)|geschlecht|anrede|land|bundesland|stadt|ort|plz|postleitzahl|sprache"
    "|âge|sexe|pays|ville|région|codepostal|langue|edad|sexo|g[eé]nero|pa[ií]s|ciudad|provincia|idioma"
)
_FORM = "(group|band|range|bracket|bucket|level|years|name|code|iso2?|desc|id)*"
_LASTING = re.compile(f"{_QUALIFIER}({_LASTING_TRAITS}){_FORM}")
_STATE = re.compile(f"{_QUALIFIER}state{_FORM}")
_MOST_ACCOUNT_STATES = 8


@dataclass(frozen=True)
class UserColumns:
    """The columns of `users` that describe a user, which leaves out ids, contacts, names and consent."""

    lasting: list[str]
    """Their undated values count on every day."""
    dated: list[str]
    """They have values in rows with a `valid_from`, which count from then."""
    unknown_in_time: list[str]
    """They have undated values and are not lasting. The models do not read those values."""
    misspelt: list[str]
    """The entries of `features.lasting_columns` that name none of the columns."""

    @property
    def readable(self) -> list[str]:
        """The columns that the models may read, sorted."""
        return sorted({*self.lasting, *self.dated})

    def describe_unread(self) -> str:
        """Tell the user which columns the models do not read, and how to change that."""
        return (
            f"These columns of users serve only audience_only: {', '.join(self.unknown_in_time)}. Their values have "
            "no date, and may hold what happened later. For the models to read them, date the rows in valid_from, "
            'or name those that never change under [features] in settings.toml: lasting_columns = ["..."].'
        )


def describes_user(column: str) -> bool:
    """Return False for consent, validity dates, and the usual names of ids, contacts, names and streets."""
    return column not in (*SCHEMAS["users"].names, CONSENT, CONSENT_AT) and not names_a_person(column)


def classify_columns(users: Artifact, lasting_columns: Iterable[str]) -> UserColumns:
    """Sort the columns of the stored `users` by when their values were known."""
    with users.folder.open(ROWS) as file:
        columns = list(filter(describes_user, pq.read_schema(file).names))
    declared = {_letters(name): name for name in lasting_columns}
    lasting = [name for name in columns if _letters(name) in declared or _is_lasting(users, name)]
    dated = []
    undated = columns
    if users.folder.exists(HISTORY):
        is_dated = users.folder.read_table(HISTORY, [VALID_FROM])[0].is_valid()
        undated = []
        for name in columns:
            is_filled = users.folder.read_table(HISTORY, [name])[0].is_valid()
            if pc.any(pc.and_(is_filled, is_dated)).as_py():
                dated.append(name)
            if pc.any(pc.and_not(is_filled, is_dated)).as_py():
                undated.append(name)
    return UserColumns(
        lasting=lasting,
        dated=dated,
        unknown_in_time=[name for name in undated if name not in lasting],
        misspelt=[name for letters, name in declared.items() if letters not in map(_letters, columns)],
    )


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def _is_lasting(users: Artifact, column: str) -> bool:
    """Return whether the column holds a lasting trait, judging by its name.

    `state` may be a place or the state of an account, so its values decide: places are two-letter codes, or many names.
    """
    name = _letters(column)
    if not _STATE.fullmatch(name):
        return bool(_LASTING.fullmatch(name))
    if re.search("home|billing|shipping|mailing|delivery|address|location|geo", name):
        return True
    values = users.folder.read_table(ROWS, [column])[0].drop_null().unique().to_pylist()
    if len(values) > _MOST_ACCOUNT_STATES:
        return all(re.fullmatch(r"[^\d_]+", value) for value in values)
    return all(re.fullmatch("[A-Z]{2}(-[A-Z]{2,3})?", value) for value in values)
