"""Who has consented, from whatever columns of `users` say so.

Shops and CRMs each have their own names for consent, and some state the opposite (`do_not_contact`). A column
whose meaning is plain is honoured. One that may or may not bear on ads, such as `accepts_sms_marketing`, stops
the run until `ingest.consent` says what it means. All of them are folded into one column, `consent`, so that
none becomes a feature.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from conv_assets.basics.errors import InputError
from conv_assets.ingest.columns import squashed
from conv_assets.settings.ingest import ConsentRole
from conv_assets.tables import CONSENT, SCHEMAS
from conv_assets.tables.facts import ConsentRule

_YES = (
    *("yes", "y", "true", "t", "1", "x", "on", "✓", "✔", "granted", "given", "accepted", "agreed", "allowed"),
    *("consented", "subscribed", "optin", "optedin", "ja", "wahr", "oui", "vrai", "si", "sí", "sì", "sim"),
    *("verdadero", "vero", "consentgranted"),
)
_REFUSED = ("unsubscribed", "notsubscribed", "optout", "optedout", "donotcontact")
_NO = ("no", "n", "false", "f", "0", "off", "nein", "falsch", "non", "faux", "falso", "não", "nee")
_BLANK = ("", "null", "none", "nan", "na", "nat", "unknown")
_WITHHELD = ("denied", "declined", "refused", "revoked", "withdrawn", "pending", "unspecified", *_REFUSED)

_WHO, _WHAT = (
    "(is|has|user|customer|buyer)?",
    "(marketing|ads?|advertising|targeting|gdpr|personali[sz]ation)",
)
_AGREES = "(consent(ed|s)?|opt(ed)?in|permission|allowed|accepted|ok)"
_GRANTS = re.compile(
    f"{_WHO}({_WHAT}{_AGREES}|(accepts?|allows?|consent(s|ed)?(to|for)?|opt(ed)?in(to)?){_WHAT}"
    "|consent(ed)?|opt(ed)?in|aduserdata|adpersonali[sz]ation|marketable)(given|granted|status|state|flag|c)?"
)
_REFUSES = re.compile(
    f"{_WHO}({_WHAT}?opt(ed)?out((of)?{_WHAT})?|donot(contact|sell(orshare)?|share|target|market|track)"
    f"|no{_WHAT}|dnc)(flag|c)?"
)
_DOUBTFUL = re.compile(
    "consent|(?<!ad)opt(ed)?(in(?!g)|out)|unsub|subscribed|newsletter|donot|suppress|gdpr|ccpa|marketable"
    "|(accepts?|allows?|receives?|no)(e?mail|sms)?(marketing|promo|ads$)|marketing(status|state|pref|perm|allow|ok|$)"
    "|(can|may|ok(to)?|permissionto)(contact|e?mail|market|target)|contactable|einwilligung|toestemming|consenso"
)
_DETAIL = re.compile(
    ".*(dat(e|um)|time(stamp)?|(ed|in|out|consent)(at|on)|source|version|level|method|ip|id)"
)


def speaks_of_consent(column: str) -> bool:
    """Whether a column's name has to do with consent, in any table."""
    return plainly_states_consent(column) or bool(_DOUBTFUL.search(squashed(column)))


def plainly_states_consent(column: str) -> bool:
    name = squashed(column)
    return bool(_GRANTS.fullmatch(name) or _REFUSES.fullmatch(name))


def rule_of(roles: Iterable[ConsentRole]) -> ConsentRule | None:
    """The rule is "required" if some column asks for a yes, else "refusable" if some column records a no."""
    seen = set(roles)
    return "required" if "grants" in seen else "refusable" if "refuses" in seen else None


def fold_consent(rows: pa.Table, roles: Mapping[str, ConsentRole]) -> pa.Table:
    """Rows of `users` with `consent` in place of the columns that state it.

    It is false where any column says no, true where one says yes, and null where none speaks.
    """
    yes = [_among(rows[name], _YES) for name, role in roles.items() if role == "grants"]
    silent = [_among(rows[name], (*_NO, *_BLANK)) for name, role in roles.items() if role == "refuses"]
    consent = pa.repeat(True, len(rows)) if yes else pa.nulls(len(rows), pa.bool_())
    for allowed in (*yes, *silent):
        consent = pc.and_kleene(consent, allowed)
    return rows.drop_columns(list(roles)).append_column(CONSENT, consent)


def _among(cells: pa.ChunkedArray, words: Sequence[str]) -> pa.ChunkedArray:
    plain = pc.replace_substring_regex(pc.utf8_lower(cells.fill_null("")), r"[\s_/.!-]", "")
    return pc.is_in(plain, pa.array(words))


def consent_roles(
    url: str, rows: pq.ParquetFile, settled: Mapping[str, ConsentRole]
) -> dict[str, ConsentRole]:
    """What each column means that bears on consent, of the cleaned rows of the file at `url`."""
    given = {squashed(name): role for name, role in settled.items()}
    roles: dict[str, ConsentRole] = {}
    doubtful = []
    for column in rows.schema_arrow.names:
        name = squashed(column)
        if column in SCHEMAS["users"].names or column.startswith("_"):
            continue
        values = pa.chunked_array([rows.read([column])[0].unique()])
        if name in given:
            roles[column] = given[name]
        elif column == CONSENT or (
            _GRANTS.fullmatch(name) and pc.all(_among(values, (*_YES, *_NO, *_BLANK, *_WITHHELD))).as_py()
        ):
            roles[column] = "grants"
        elif _REFUSES.fullmatch(name):
            roles[column] = "refuses"
        elif speaks_of_consent(column) or pc.any(_among(values, _REFUSED)).as_py():
            doubtful.append(column)
    for column in doubtful:
        # The date or source of a consent adds nothing to it, but the date of a withdrawal does.
        name = squashed(column)
        is_detail = _DETAIL.fullmatch(name) and not re.search("optout|optedout|unsub|withdr|revok", name)
        if not (is_detail and {"grants", "refuses"} & set(roles.values())):
            raise InputError(
                f"{url}: the column {column} may state consent. Say what it means in settings.toml, under "
                f'[ingest]: consent = {{ {column} = "grants" }} lists only users with a yes there, "refuses" '
                'lists only those with a no or a blank, and "ignore" is for a column that does not bear on ads.'
            )
    return roles | dict.fromkeys(doubtful, "ignore")
