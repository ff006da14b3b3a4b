"""Which columns state consent, and what their cells say.

Shops and CRMs each have their own names for consent, and some state the opposite (`do_not_contact`). A column
whose meaning is plain, from its name or its values, is honoured. One that may or may not bear on ads, such as
`accepts_sms_marketing`, stops the run until `ingest.consent` says what it means, unless it is blank throughout.
A nested value is judged as a column named for its path, such as `subscriptions_email_marketing_consent`.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum
from functools import reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.ingest.columns import squashed
from conv_assets.project.basics.errors import InputError
from conv_assets.project.settings.ingest import ConsentRole
from conv_assets.project.tables import CONSENT
from conv_assets.project.tables.facts import ConsentRule

Role = ConsentRole | Literal["withdraws"]
"""A column that "withdraws" is the status of a further channel, such as SMS. Only a withdrawal counts there."""


class Answer(IntEnum):
    """What one cell says about consent."""

    YES = 0
    UNANSWERED = 1
    """A blank where a yes is required."""
    NO = 2
    NO_OBJECTION = 3
    """It lifts an earlier refusal in the same column, and is no yes."""


_YES = (
    *("yes", "y", "true", "t", "1", "x", "on", "✓", "✔", "granted", "given", "accepted", "agreed", "allowed"),
    *("consented", "subscribed", "optin", "optedin", "ja", "wahr", "oui", "vrai", "si", "sí", "sì", "sim"),
    *("verdadero", "vero", "consentgranted", "subscribe", "resubscribed", "active"),
)
_NO = (
    "no",
    "n",
    "false",
    "f",
    "0",
    "off",
    "nein",
    "falsch",
    "non",
    "faux",
    "falso",
    "não",
    "nee",
    "[]",
    "{}",
)
_BLANK = ("", "null", "none", "nan", "na", "nat", "unknown")
# The states of a mailing list. Those in the first two groups mean nothing else, in whichever column they stand.
_UNSUBSCRIBED = (
    *(
        "unsubscribed",
        "unsubscribe",
        "unsub",
        "optout",
        "optedout",
        "donotcontact",
        "donotemail",
        "donotmail",
    ),
    *("suppressed", "spamcomplaint", "consentwithdrawn", "consentrevoked", "consentdenied", "abgemeldet"),
    "désabonné",
)
_NEVER_SUBSCRIBED = ("notsubscribed", "neversubscribed", "nonsubscribed")
_WITHDRAWN = (
    *_UNSUBSCRIBED,
    *(
        "denied",
        "declined",
        "refused",
        "revoked",
        "withdrawn",
        "redacted",
        "complained",
        "junk",
        "blacklisted",
    ),
)
_NOT_GIVEN = (
    *_NEVER_SUBSCRIBED,
    *("pending", "unconfirmed", "unspecified", "cleaned", "bounced", "invalid", "transactional", "archived"),
)
_LIST_STATES = (
    "subscribed",
    "subscribe",
    "resubscribed",
    "optin",
    "optedin",
    "active",
    *_WITHDRAWN,
    *_NOT_GIVEN,
)
_ANSWERS = (*_YES, *_NO, *_WITHDRAWN, *_NOT_GIVEN)
_REFUSAL_IN_TEXT = (
    r"(?i)(^|[^\pL])(unsubscribed|opted[ _-]?out|do[ _-]?not[ _-]?(contact|e?mail|market|sell))($|[^\pL])"
    r"|^unsubscribe[ _-]|[ _-](unsubscribe|opt[ _-]?out)$"
    r'|^\[.*"[^"]*(consent|opt_?(in|out)|marketing)[^"]*" ?[:,}]'
)
"""A refusal among tags, in the name of an event, or in a JSON list of purposes."""

_OWNER = (
    "(is|has|user|customer|buyer|profile|person|contact|member|attributes|properties|traits|context|data"
    "|subscriptions|preferences|privacy)*"
)
_PURPOSE = "((e?mail)?marketing|marketinge?mails?|ads?|advertising|targeting|gdpr|personali[sz]ation)"
_AGREES = "(consent(ed|s)?|opt(ed)?in|permission|allowed|accepted|ok)"
_GRANTS = re.compile(
    f"{_OWNER}({_PURPOSE}{_AGREES}|(accepts?|allows?|consent(s|ed)?(to|for)?|opt(ed)?in(to)?){_PURPOSE}"
    "|consent(ed)?|opt(ed)?in|aduserdata|adpersonali[sz]ation|marketable|e?mailmarketing(?=stat)"
    "|(emailmarketing)?canreceiveemailmarketing)(given|granted|status|state|flag|c)?"
)
_REFUSES = re.compile(
    f"{_OWNER}({_PURPOSE}?opt(ed)?out((of)?{_PURPOSE})?|donot(contact|sell(orshare)?|share|target|market|track)"
    f"|no{_PURPOSE}|dnc|(e?mail|{_PURPOSE})(list)?suppressions?)(flag|c)?"
)
_LIST_STATUS = re.compile(f"{_OWNER}(e?mail|subscriber|list|{_PURPOSE})?(status|state)")
_DOUBTFUL = re.compile(
    "consent|(?<!ad)opt(ed)?(in(?!g)|out)|unsub|subscribed|newsletter|donot|suppress|gdpr|ccpa|marketable"
    "|(accepts?|allows?|receives?|no)(e?mail|sms)?(marketing|promo|ads$)|marketing(status|state|pref|perm|allow|ok|$)"
    "|(can|may|ok(to)?|permissionto)(contact|e?mail|market|target)|contactable|einwilligung|toestemming|consenso"
    "|bl[ao]cklist|(preferences|permissions|privacy|purposes)(ads?|advertising|targeting)$"
)
_WITHDRAWAL = re.compile("opt(ed)?out|unsub|withdr|revok|suppress")
_DETAIL = re.compile(
    ".*(dat(e|um)|time(stamp)?|(ed|in|out|consent)(at|on)|source|version|level|method|ip|id|collectedfrom"
    "|doubleoptin|canreceive(sms|push|whatsapp).*)"
)


def speaks_of_consent(column: str) -> bool:
    """Tell whether a column's name has to do with consent, in any table."""
    return plainly_states_consent(column) or bool(_DOUBTFUL.search(squashed(column)))


def plainly_states_consent(column: str) -> bool:
    """Whether a column's name alone says that it grants or refuses consent to marketing."""
    name = squashed(column)
    return bool(_GRANTS.fullmatch(name) or _REFUSES.fullmatch(name))


def holds_refusals(values: pa.ChunkedArray) -> bool:
    """Whether some of these texts say that a person is off a mailing list, whatever their column is called."""
    if _any_among(values, (*_UNSUBSCRIBED, *_NEVER_SUBSCRIBED)):
        return True
    if _any_among(values, ["subscribed"]) and _any_among(values, (*_WITHDRAWN, *_NOT_GIVEN)):
        return True
    return bool(pc.any(pc.match_substring_regex(values, _REFUSAL_IN_TEXT)).as_py())


def states_consent_in_log(column: str, values: pa.ChunkedArray) -> bool:
    """Whether a column of a log, with these distinct texts, holds people's answers.

    A name that only touches on consent is not enough here, since logs have columns such as `newsletter_id`.
    """
    name = squashed(column)
    if plainly_states_consent(column) or holds_refusals(values):
        return True
    if (
        not speaks_of_consent(column)
        or _is_detail(column)
        or re.fullmatch("(is)?(gdpr|ccpa)(applies)?", name)
    ):
        return False
    if _WITHDRAWAL.search(name) and not name.endswith(("url", "link")):
        return not _all_among(values, _BLANK)
    return _any_among(values, _ANSWERS)


def rule_of(roles: Iterable[Role]) -> ConsentRule | None:
    """Return "required" if some column asks for a yes, else "refusable" if some column records a no, else None."""
    seen = set(roles)
    if "grants" in seen:
        return "required"
    return "refusable" if seen & {"refuses", "withdraws"} else None


def read_answers(rows: pa.Table, roles: Mapping[str, Role]) -> dict[str, pa.ChunkedArray]:
    """Return the `Answer` in every row, or null, for each column of these rows of `users` that states consent.

    A dated row that leaves all its columns of consent blank says nothing, so the row before it still stands.
    """
    words = {
        name: _normalised(rows[name]) for name in rows.column_names if roles.get(name, "ignore") != "ignore"
    }
    is_filled = {name: pc.invert(_is_in(cells, _BLANK)) for name, cells in words.items()}
    filled_grants = [is_filled[name] for name in words if roles[name] == "grants"]
    is_asked = reduce(pc.or_, filled_grants, rows["valid_from"].is_null())
    answers = {}
    for name, cells in words.items():
        if roles[name] == "grants":
            cases = {Answer.YES: _is_in(cells, _YES), Answer.NO: is_filled[name], Answer.UNANSWERED: is_asked}
        elif roles[name] == "refuses":
            cases = {Answer.NO_OBJECTION: _is_in(cells, _NO), Answer.NO: is_filled[name]}
        else:
            cases = {Answer.NO: _is_in(cells, _WITHDRAWN), Answer.NO_OBJECTION: _is_in(cells, _YES)}
        conditions = pc.make_struct(*cases.values())
        answers[name] = pc.case_when(conditions, *(pa.scalar(int(answer), pa.int8()) for answer in cases))
    return answers


def consent_roles(
    url: str,
    columns: Collection[str],
    distinct_values: Callable[[str], pa.ChunkedArray],
    settled: Mapping[str, ConsentRole],
) -> dict[str, Role]:
    """What each column means that bears on consent. Raises `InputError` for one whose meaning is not plain.

    Args:
        url: The file, for the message.
        columns: Its columns, apart from those that every `users` table has.
        distinct_values: Gives the distinct texts of a column.
        settled: The setting `ingest.consent`.
    """
    given = {squashed(name): role for name, role in settled.items()}
    roles: dict[str, Role] = {}
    doubtful: dict[str, pa.ChunkedArray] = {}
    for column in columns:
        values = distinct_values(column)
        if squashed(column) in given:
            roles[column] = given[squashed(column)]
        elif role := _plain_role(column, values):
            roles[column] = role
        elif speaks_of_consent(column) or holds_refusals(values):
            doubtful[column] = values
    stated = rule_of(roles.values())
    unsettled = []
    for column, values in doubtful.items():
        if _all_among(values, _BLANK) or (stated and _is_detail(column) and not holds_refusals(values)):
            roles[column] = "ignore"
        elif stated == "required" and _all_among(values, (*_LIST_STATES, *_BLANK)):
            roles[column] = "withdraws"
        else:
            unsettled.append(column)
    if unsettled:
        raise InputError(_ask_meaning(url, unsettled))
    return roles


def _plain_role(column: str, values: pa.ChunkedArray) -> Role | None:
    name = squashed(column)
    if column == CONSENT or (_GRANTS.fullmatch(name) and _all_among(values, (*_ANSWERS, *_BLANK))):
        return "grants"
    if _REFUSES.fullmatch(name):
        return "refuses"
    if _LIST_STATUS.fullmatch(name) and _all_among(values, (*_LIST_STATES, *_BLANK)):
        if _any_among(values, ["subscribed"]):
            return "grants"
        if _any_among(values, _UNSUBSCRIBED):  # The list is only of those who left, or the rest are "active".
            return "withdraws"
    return None


def _is_detail(column: str) -> bool:
    """The date or source of a consent adds nothing to it, but the date of a withdrawal does."""
    name = squashed(column)
    return bool(_DETAIL.fullmatch(name)) and not _WITHDRAWAL.search(name)


def _ask_meaning(url: str, columns: list[str]) -> str:
    others = f" Do the same for {', '.join(columns[1:])}." if columns[1:] else ""
    return (
        f"{url}: the column {columns[0]} may state consent. Say what it means in settings.toml, under "
        f'[ingest]: consent = {{ {columns[0]} = "grants" }} lists only users with a yes there, "refuses" '
        'lists only those with a no or a blank, and "ignore" is for a column that does not bear on ads, or '
        f'whose refusals a source with table = "opt_outs" selects.{others}'
    )


def _normalised(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(pc.utf8_lower(cells.fill_null("")), r"[\s_/.!-]", "")


def _is_in(normalised: pa.ChunkedArray, words: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(normalised, pa.array(words))


def _any_among(values: pa.ChunkedArray, words: Collection[str]) -> bool:
    return bool(pc.any(_is_in(_normalised(values), words)).as_py())


def _all_among(values: pa.ChunkedArray, words: Collection[str]) -> bool:
    return bool(pc.all(_is_in(_normalised(values), words), min_count=0).as_py())
