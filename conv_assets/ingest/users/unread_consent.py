"""Consent that the input states and that neither `users` nor `opt_outs` reads: in a log, or in an unread file."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from conv_assets.ingest import files
from conv_assets.ingest.cleaning.cleaned import cleaned_name
from conv_assets.ingest.columns import Layout, plain_name, squashed
from conv_assets.ingest.feeds import Feed, feeds_of
from conv_assets.ingest.formats.batches import Input, read_batches
from conv_assets.ingest.formats.readers import file_input
from conv_assets.ingest.sources import list_table, passed_over
from conv_assets.ingest.users.consent import speaks_of_consent
from conv_assets.ingest.users.consent_search import TABLES_WITHOUT_CONSENT, consent_in_log, may_hold_consent
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.project.tables.facts import FileFacts, TableFacts


@dataclass(frozen=True)
class UnreadConsent:
    """A column, or a path into one, that states consent which has no effect."""

    file: str
    column: str

    def advice(self) -> str:
        """What is wrong and how to mend it, for the user."""
        name, spelt = plain_name(self.column), json.dumps(self.column, ensure_ascii=False)
        columns = f'user_id = "...", valid_from = "...", {name} = {spelt}'
        source = f'table = "users", only_mapped = true and columns = {{ {columns} }}'
        if not speaks_of_consent(self.column):
            source += (
                f', or with table = "opt_outs" and only = {{ {spelt} = ["..."] }} for the rows that say no'
            )
        return (
            f"{self.file}: the column {self.column!r} states consent, but no table reads it as such. Add a source "
            f"for the file with {source}. If another table reads the file, that needs a source too. If the column "
            f'does not bear on ads, set consent = {{ {name} = "ignore" }} under [ingest].'
        )


def find_unread_consent(scope: Scope) -> list[UnreadConsent]:
    """Return every such column that `ingest.consent` does not ignore. The tables must be in the scope's store."""
    readers: dict[str, list[Feed]] = {}
    for table in ("users", "opt_outs"):
        for file in list_table(scope, table, databases=False).files:
            readers.setdefault(file.name, []).append(file.feed)
    ignored = {squashed(name) for name, role in scope.settings.ingest.consent.items() if role == "ignore"}
    return [
        unread
        for unread in dict.fromkeys([*_in_logs(scope), *_in_unread_files(scope)])
        if squashed(unread.column) not in ignored
        and not any(_honours(feed, unread.column) for feed in readers.get(unread.file, []))
    ]


def _honours(feed: Feed, column: str) -> bool:
    """`users` searches all columns of its files for consent. `opt_outs` takes all rows, or selects by a column."""
    if feed.table == "users":
        return True
    selecting = [spec for name in feed.only for spec in feed.columns.get(name, [name])]
    return not selecting or squashed(column) in map(squashed, selecting)


def _in_logs(scope: Scope) -> Iterator[UnreadConsent]:
    for table in TABLES_WITHOUT_CONSENT:
        from_databases = set(TableFacts.of(scope.store.get(table)).unread_consent)
        for file in list_table(scope, table, databases=False).files:
            if cleaned := scope.store.find(cleaned_name(file)):
                columns = FileFacts.of(cleaned).unread_consent
                yield from (UnreadConsent(file.name, column) for column in columns)
                from_databases -= set(columns)
        for column in sorted(from_databases):
            if not _is_read_from_database(scope, table, column):
                yield UnreadConsent(table, column)


def _is_read_from_database(scope: Scope, log: str, column: str) -> bool:
    """Whether `users` or `opt_outs` reads the same table or query as this log, or maps the column by name."""
    settings = scope.settings.ingest
    feeds = [feed for source in settings.sources if source.database for feed in feeds_of(settings, source)]
    origins = {(feed.from_table, feed.query) for feed in feeds if feed.table == log}
    for feed in feeds:
        if feed.table in ("users", "opt_outs"):
            named = [*feed.only, *(spec for specs in feed.columns.values() for spec in specs)]
            if squashed(column) in map(squashed, named):
                return True
            if (feed.from_table, feed.query) in origins and _honours(feed, column):
                return True
    return False


class _Probe(Input):
    """A file of no table, of which only the columns that may hold consent are read."""

    def needed(self, header: list[str]) -> list[int]:
        return [i for i, name in enumerate(header) if may_hold_consent(name)]


def _in_unread_files(scope: Scope) -> Iterator[UnreadConsent]:
    """A file that cannot be opened is left to the finding `all_files_are_read`."""
    for name, reason in passed_over(scope).items():
        if reason == files.SUPERSEDED or files.why_not_data(name):
            continue
        # Any byte is a character in Latin-1, and a file in UTF-8 or with a byte-order mark is still read as such.
        feed = Feed(files=name, table="activity", partial_rows=True, encoding="latin-1")
        with suppress(InputError):
            for batch in read_batches(_Probe(**vars(file_input(scope.input, name, feed)))):
                columns = list(consent_in_log(batch, Layout(batch.cells.column_names, feed)))
                yield from (UnreadConsent(name, column) for column in columns)
                if columns or (batch.header and not batch.cells.num_columns):
                    break
