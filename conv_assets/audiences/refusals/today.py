"""Reads today's refusals straight from the input, without waiting for a run and without changing the store."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd

from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.audiences.refusals.refusal_ledger import ID, LEDGER, values_of
from conv_assets.audiences.refusals.stored import NAME, Refusals, listed_store, remembered, store_refusals
from conv_assets.ingest import read_table
from conv_assets.ingest.cleaning.cleaned import clean_files, cleaned_name
from conv_assets.ingest.sources import list_table
from conv_assets.people import People
from conv_assets.people.erasures import Erasures
from conv_assets.people.links import build_links
from conv_assets.project import Scope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Artifact, Folder, Overlay, Store


@dataclass(frozen=True)
class TodaysRefusals:
    """Today's input and the ledger, taken together.

    Attributes:
        scope: Its store holds the resulting `opt_outs`, and the tables and links that went into it.
        ledger: What the ledger should now hold.
        names: The plain ids that are known of the ledger's digests, by digest.
        faults: By table, why it could not be read. What was last known of it counts instead.
    """

    scope: Scope
    ledger: pd.DataFrame
    names: pd.Series
    faults: dict[str, InputError]

    @property
    def opt_out_digests(self) -> np.ndarray:
        """The digests of the opt-outs and of the erased."""
        return np.union1d(values_of(self.ledger, ID), Erasures.read(self.scope).digests)

    def require(self, *names: str) -> None:
        """Raise the fault of any of these tables."""
        for name in self.faults.keys() & set(names):
            raise self.faults[name]


def _logs_have_links(scope: Scope) -> bool:
    logs = filter(None, map(scope.store.find, tables.LOGS))
    return People.open(scope).has_aliases or any(tables.LINKABLE_IDS in log.sizes for log in logs)


def _clean_newer_files(scope: Scope, log: str) -> list[Artifact]:
    """Return the log's cleaned files if the stored log may lack some of them, and otherwise none."""
    files = list_table(scope, log, databases=False).files
    if scope.store.find(log) and all(scope.store.find(cleaned_name(file)) for file in files):
        return []
    return clean_files(scope, files)


def _read(scope: Scope, lists: Store, known: pd.DataFrame, logs: Collection[str]) -> TodaysRefusals:
    """Read the tables into the scope's store and the input's own list into `lists`, and build `opt_outs` from them."""
    scope = replace(scope, engine=scope.engine.local)
    faults, artifacts, newer_files = {}, {}, []
    for name in (NAME, "users", "identities", *logs):
        try:
            if name in logs:
                newer_files += _clean_newer_files(scope, name)
            else:
                artifacts[name] = read_table(replace(scope, store=lists) if name == NAME else scope, name)
        except InputError as error:
            faults[name] = error
    ledger, names = store_refusals(
        scope, known, artifacts.get(NAME), build_links(scope, newer_files), search_logs=False
    )
    return TodaysRefusals(scope, ledger, names, faults)


@contextmanager
def read_today(scope: Scope, taken_back: Collection[str] = ()) -> Iterator[TodaysRefusals]:
    """Yield today's refusals, less what the ledger holds on the ids in `taken_back`.

    Someone may have signed in on a listed cookie since the last run, and then opted out. So where the logs link ids,
    their new files are read too.
    """
    known = remembered(scope)
    digests = DigestKey.read(scope).digests(list(taken_back))
    known = known[~(known["source"].isin(digests) | known["value"].isin(digests))]
    logs = tables.LOGS if _logs_have_links(scope) else ()
    with TemporaryDirectory(prefix="conv-assets-") as scratch:
        scratch_folder = Folder.at(scratch)
        try:
            overlaid = replace(scope, store=Overlay(scratch_folder / "tables", scope.store))
            today = _read(overlaid, Overlay(scratch_folder / "lists", listed_store(scope)), known, logs)
            Refusals.read(today.scope)
        except (OSError, ValueError, duckdb.Error):
            # What the store offered is damaged, or a run has just replaced it.
            from_scratch = replace(scope, store=scope.store.beside(scratch_folder / "anew"))
            today = _read(from_scratch, scope.store.beside(scratch_folder / "new lists"), known, logs)
        yield today


def _why_still_refused(today: TodaysRefusals, kind: str, source: int, value: int) -> str:
    if kind == refusal_ledger.DECLINED:
        return "has no yes for consent in users. Change that cell"
    if source == value:
        return "is still listed in opt_outs. Remove that row first"
    opt_out = f"the opt-out {today.names[source]!r}" if source in today.names.index else "an earlier opt-out"
    return f"shares a contact or a cookie with {opt_out}. Take back both, or correct the link"


def take_back(scope: Scope, user_ids: Collection[str]) -> int:
    """Delete these users' refusals from the ledger, and return how many ids that frees, linked ones included.

    Nothing changes if the input would renew one of them. The caller holds the service lock.
    """
    before, erasures = remembered(scope), Erasures.read(scope)
    with read_today(scope, user_ids) as today:
        today.require(*today.faults)

    for user_id, digest in zip(user_ids, erasures.key.digests(list(user_ids)), strict=True):
        if erasures.cover(pd.Series([user_id]))[0]:
            raise InputError(f"Nothing was changed. User {user_id!r} was erased, which cannot be taken back.")
        renewed = today.ledger[today.ledger["value"] == digest]
        if len(renewed):
            kind, source, value = next(renewed.itertuples(index=False))
            raise InputError(
                f"Nothing was changed. User {user_id!r} {_why_still_refused(today, kind, source, value)}."
            )
        if not (before["value"] == digest).any():
            raise InputError(f"Nothing was changed. No refusal of user {user_id!r} is on record.")
    LEDGER.write(scope, today.ledger)
    return len(np.setdiff1d(values_of(before, ID, refusal_ledger.DECLINED), today.ledger["value"]))
