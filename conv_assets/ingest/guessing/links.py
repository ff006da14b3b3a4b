"""Recognises a file that only pairs two ids of one person."""

from conv_assets.ingest.guessing import roles
from conv_assets.ingest.guessing.column import Column
from conv_assets.ingest.guessing.consent import consent_columns
from conv_assets.ingest.guessing.guess import Guess
from conv_assets.ingest.guessing.people import PersonColumns
from conv_assets.ingest.guessing.sample import FileSample
from conv_assets.ingest.guessing.times import describe_times

_MOST_OTHER_COLUMNS = 1
"""A file of links may say where each came from. One with more columns describes people."""


def identities_source(sample: FileSample, people: PersonColumns, times: Column | None) -> Guess | None:
    """Return the source for a file of pairs, which may say when each became known. Return None for any other file."""
    pair = _pair(sample, people)
    if not pair:
        return None
    user, other = pair
    guess = Guess.for_table("identities", user_id=user, other_id=other, timestamp=times)
    guess.note("table", "Each row holds two ids of one person.")
    if user.cells.isna().any() or other.cells.isna().any():
        guess.set("only", {user.name: "*", other.name: "*"})
    if times:
        describe_times(guess, times)
    return guess


def _pair(sample: FileSample, people: PersonColumns) -> tuple[Column, Column] | None:
    """Return the id under which a person is best known, and their other id."""
    is_named_for_links = sample.is_named(roles.LINK_FILES)
    if people.contacts or consent_columns(sample):
        return None  # `users` reads these, and links the ids too.
    columns = [
        column for column in sample.columns if not column.holds_dates and roles.TIME.rank(column) is None
    ]
    customers = sample.candidates(roles.CUSTOMER)
    other = sample.filled(roles.OTHER_ID) or people.anonymous
    if other and other.is_named("device") and not is_named_for_links:
        return None  # A phone's advertising id is a contact of `users`.
    if other:
        rest = [column for column in columns if column is not other]
        users = [column for column in (*customers, *rest) if column is not other]
        is_id = bool(users) and (users[0] in customers or users[0].is_named("id|uuid"))
        if is_id and (is_named_for_links or len(rest) <= 1 + _MOST_OTHER_COLUMNS):
            return users[0], other
    elif len(columns) == 2 and (is_named_for_links or len(customers) == 2):
        first = customers[0] if customers else columns[0]
        return first, next(column for column in columns if column is not first)
    return None
