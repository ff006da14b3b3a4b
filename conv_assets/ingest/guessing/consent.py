"""Guesses the sources that say who may be listed: opt-outs, and the consent that a log or a list of orders states."""

import re
from collections.abc import Sequence

import pyarrow as pa

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column, words_of
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.people import PersonColumns
from conv_assets.ingest.guessing.roles import Role
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.times import describe_times, has_unreadable_times
from conv_assets.ingest.users.consent import plainly_states_consent, speaks_of_consent, states_consent_in_log
from conv_assets.project.tables import CONSENT

_LEAVES = re.compile(
    r"unsub|opt(ed)?_?out|do_not_|(?<!un)suppress|spam_(report|complain)|spamreport|as_spam|complain(t|ed)$"
    r"|consent_(withdr|revok|den|declin|refus|reject)|(withdr|revok|den|declin|refus)[a-z]*_consent"
)
_JOINS = re.compile(
    r"(^|_)(re_?)?subscribed?(_|$)|opt(ed)?_?in($|_)|consent_(grant|giv|accept)|(grant|giv|gave)[a-z]*_consent"
)
_NO = re.compile(r"withdr[a-z]+|revoked?|den(y|ied)|declined?|refused?|reject(ed)?|no|false|0")
_YES = re.compile(r"grant(ed)?|given|accept(ed)?|agreed?|allow(ed)?|yes|true|1")
_ANSWER = Role(
    f"{roles.KIND.names} status state value answer choice decision granted", words="status|state|action|event"
)
_PURPOSE = Role("purpose channel consent_type list list_id list_name topic scope category")
_REMOVAL = "unsub[a-z]*|suppress[a-z]*|clean|cleaned|opt(ed)?_?out"
_NOT_ABOUT_ADS = "terms|tos|conditions"
_MOST_ANSWERS = 200
_REFUSAL = "marketing_opt_out"
"""A name that `users` reads as a refusal, and under which a person who never spoke may be listed."""


def opt_out_sources(ids: Sequence[Column]) -> list[Guess]:
    """Make an opt-out of every id of each row, since the logs may know a person by any one of them."""
    first = Guess.for_table("opt_outs", user_id=ids)
    first.note("table", "Everyone in the file is left out of every audience.")
    further = []
    for column in ids[1:]:
        if not column.is_empty:
            further.append(Guess.for_table("opt_outs", user_id=column))
            further[-1].set(
                "only", {column.name: "*"}, f"The logs may know the same people only by {column}."
            )
    return [first, *further]


def marked_opt_out_sources(sample: FileSample, ids: Sequence[Column]) -> list[Guess]:
    """Return the sources for a file whose every row gives a time or reason of leaving, or else nothing.

    Mailchimp's `UNSUB_TIME` is such a column. Only the first rows were seen, so later rows without it are no opt-outs.
    """
    for column in sample.columns:
        is_detail = column.holds_dates or column.is_named("reasons?|suppressions")
        if column.is_named(_REMOVAL) and is_detail and column.filled_share == 1:
            guesses = opt_out_sources(ids)
            for guess in guesses:
                guess.set("only", {column.name: "*"}, f"{column} says that these people left.")
            return guesses
    return []


def consent_columns(sample: FileSample) -> list[Column]:
    """Return the columns that are named for consent and hold people's answers."""
    answers = answer_column(sample)
    return [
        column
        for column in sample.columns
        if speaks_of_consent(column.name)
        and column is not answers
        and not column.is_named(_NOT_ABOUT_ADS)
        and states_consent_in_log(column.name, pa.chunked_array([column.values], pa.string()))
    ]


def answer_column(sample: FileSample) -> Column | None:
    """Return a column of events or states, some of which give or withdraw consent."""
    for column in sample.candidates(_ANSWER):
        if plainly_states_consent(column.name) or len(column.values) > _MOST_ANSWERS:
            continue
        refusals, grants = _answers(sample, column)
        if refusals or (grants and len(grants) == len(column.values)):
            return column
    return None


def _answers(sample: FileSample, column: Column) -> tuple[list[str], list[str]]:
    """Return the values that withdraw consent, and those that give it. A bare yes or no needs a file named so."""
    is_bare = sample.is_named(roles.CONSENT_FILES) or column.is_named("consent")
    refusals, grants = [], []
    for value in column.values:
        words = words_of(value)
        if _LEAVES.search(words) or (is_bare and _NO.fullmatch(words)):
            refusals.append(value)
        elif _JOINS.search(words) or (is_bare and _YES.fullmatch(words)):
            grants.append(value)
    return refusals, grants


def holds_only_answers(sample: FileSample, column: Column) -> bool:
    """Tell whether nearly every row gives or withdraws consent, so that the file is no log of activity."""
    refusals, grants = _answers(sample, column)
    return column.cells.dropna().isin(refusals + grants).mean() >= 0.8


def gives_consent(sample: FileSample, column: Column) -> bool:
    """Tell whether some value of a column of events or states gives consent."""
    return bool(_answers(sample, column)[1])


def user_sources(sample: FileSample, people: PersonColumns, times: Column | None) -> list[Guess]:
    """Return the sources that read contacts and consent from a log, or nothing if it has neither."""
    answers, guesses = answer_column(sample), []
    if any(not column.is_empty for column in people.contacts) or consent_columns(sample):
        guesses.append(_contact_source(sample, people, times))
    if answers:
        guesses += answer_sources(sample, people, times, answers)
    if not guesses:
        return []
    # `users` asks what any filled column means that is named for consent, such as a checkout's consent to its terms.
    guesses[0].ignored_consent += [
        column.name
        for column in sample.columns
        if speaks_of_consent(column.name)
        and not plainly_states_consent(column.name)
        and column.is_named(_NOT_ABOUT_ADS)
    ]
    return guesses


def _contact_source(sample: FileSample, people: PersonColumns, times: Column | None) -> Guess:
    """Fill `users` from a log with its people's contacts and the columns that state their consent."""
    guess = _users_from_log(people, times)
    guess.map(country=sample.filled(roles.COUNTRY))
    if any(column.words == "device_id" and column is not people.anonymous for column in sample.columns):
        guess.set("constants", {"device_id": ""}, "The file's device is not the person's own.")
    consent = consent_columns(sample)
    guess.map(**{column.words: column for column in consent})
    if answers := answer_column(sample):
        _state_answer(
            guess, answers, _REFUSAL, "", f"The sources below read what {answers} says about consent."
        )
    guess.note(
        "table", "The same rows give each person's contacts and consent, so that an opt-out reaches them."
    )
    if consent:
        _keep_refusals_of_any_purpose(guess, sample)
    guess.doubts += consent_doubts(consent)
    return guess


def consent_doubts(columns: Sequence[Column]) -> list[str]:
    """Return a doubt for columns whose names do not say whether they bear on ads."""
    unclear = [column for column in columns if not plainly_states_consent(column.name)]
    if not unclear:
        return []
    return [
        f"{' and '.join(map(str, unclear))} may state consent. If `check` asks, say under [ingest] what is meant, "
        f'as in consent = {{ {unclear[0].words} = "grants" }}, "refuses" or "ignore".'
    ]


def answer_sources(
    sample: FileSample, people: PersonColumns, times: Column | None, column: Column
) -> list[Guess]:
    """Turn events such as `subscribe` and `unsubscribe` into statements of consent, of which the latest stands.

    A file of nothing but such events is the record of consent, so a person needs a yes in it. In a log of other
    events too, those who never spoke may be listed.
    """
    refusals, grants = _answers(sample, column)
    if grants and holds_only_answers(sample, column):
        name, selections = CONSENT, {"yes": grants, "no": ["*", *(f"!{value}" for value in grants)]}
        note = "Only people whose latest row is a yes are listed. Any other value is a no."
    else:
        name, selections = _REFUSAL, {"yes": [*refusals, "*unsub*"], "no": grants}
        note = "People who left are not listed, unless they joined again later."
    guesses = []
    for answer, values in selections.items():
        if values:
            guess = _users_from_log(people, times)
            guess.set("only", {column.name: values})
            _state_answer(guess, column, name, answer, note)
            _keep_refusals_of_any_purpose(guess, sample)
            guesses.append(guess)
    return guesses


def _state_answer(guess: Guess, column: Column, name: str, answer: str, note: str) -> None:
    """Give all rows of a source one answer. The column that it comes from is mapped too, so that it counts as read."""
    guess.map(**{name: column})
    guess.set("constants", {name: answer}, note)


def _users_from_log(people: PersonColumns, times: Column | None) -> Guess:
    if times and has_unreadable_times(times):
        times = (
            None  # A log drops such a row, but in `users` it stops the run. Undated, every refusal stands.
        )
    ids = people.ids_and_cookie
    guess = Guess.for_table("users", user_id=ids, email=people.emails, phone=people.phones, valid_from=times)
    guess.set("only_mapped", True, "The other columns are no demographics.")
    if all(column.filled_share < 1 for column in ids):
        guess.set("only", {"user_id": "*"})
    if times:
        describe_times(guess, times)
        guess.notes.pop("time_zone", None)
    return guess


def _keep_refusals_of_any_purpose(guess: Guess, sample: FileSample) -> None:
    """Leave the statements undated where they are about several things, or a yes to SMS would lift a no to ads."""
    purpose = sample.filled(_PURPOSE, lambda column: column.distinct_ids > 1)
    is_record_of_consent = not any(sample.filled(role) for role in (roles.ITEM, roles.ORDER, roles.URL))
    if purpose and is_record_of_consent and guess.columns.pop("valid_from", None):
        guess.doubts.append(
            f"The answers are about several values of {purpose}, so a no to any of them stands for good. "
            "To let the latest answer stand, select one with `only`, and map valid_from to the time."
        )
