"""Everyone who has said no, by an opt-out or by withholding consent, and the `opt_outs` artifact that lists them.

A refusal outlives its row in the input. The ledger remembers each id that `opt_outs` has ever listed, with its
contacts' digests and the ids linked to it, until `take_back`. It remembers a `consent` cell that was not a yes
until the cell is one.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.audiences.contacts import NAME as CONTACTS
from conv_assets.audiences.converters import restore_converters
from conv_assets.audiences.links import follow_links
from conv_assets.basics.errors import InputError
from conv_assets.basics.ids import among
from conv_assets.ingest import read_table
from conv_assets.project import Scope, StageScope, stage
from conv_assets.project.ledger import Ledger
from conv_assets.store import Artifact, Folder, Overlay, Store
from conv_assets.tables.facts import TableFacts, UserFacts

NAME = "opt_outs"
LEDGER = Ledger("refusals", pa.schema(dict.fromkeys(["kind", "source", "value"], pa.string())))
"""`kind` is `id` or `contact`, as in `follow_links`, or `declined` for the id of a user without consent."""
DECLINED, CONSENTING = "declined.parquet", "consenting.parquet"


class RefusalFacts(TableFacts):
    """`rows` counts the ids that are kept from training and from every output, whether listed today or not."""

    linked_ids: int = 0
    """Those of them that were never listed, but share a contact with one that was."""
    without_consent: int = 0


@dataclass(frozen=True)
class Refusals:
    """The ids of those who may be in no output."""

    opted_out: pd.Series
    declined: pd.Series
    """Their `consent` cell is not a yes, or was not when `users` last had one for them."""
    consenting: pd.Series | None = None
    """If the input asks for a yes, those who gave it. Nobody else has."""

    @staticmethod
    def read(scope: Scope) -> "Refusals":
        folder = scope.store.get(NAME).folder
        opted_out, declined, consenting = (
            folder.read_frame(file, ["user_id"])["user_id"] if folder.exists(file) else None
            for file in (tables.ROWS, DECLINED, CONSENTING)
        )
        if opted_out is None:
            raise FileNotFoundError(folder.url(tables.ROWS))
        return Refusals(opted_out, opted_out[:0] if declined is None else declined, consenting)

    def write(self, folder: Folder) -> RefusalFacts:
        """Fill an artifact's folder, and return its facts."""
        lists = {tables.ROWS: self.opted_out, DECLINED: self.declined, CONSENTING: self.consenting}
        for file, user_ids in lists.items():
            if user_ids is not None:
                folder.write_table(file, pa.table({"user_id": pa.array(user_ids, pa.string())}))
        return RefusalFacts(rows=len(self.opted_out), without_consent=len(self.declined))

    @property
    def named(self) -> pd.Series:
        """All who are known to have said no. Those whom `users` does not list lack consent too."""
        return pd.concat([self.opted_out, self.declined], ignore_index=True)

    def lack_consent(self, user_ids: pd.Series) -> np.ndarray:
        return (
            among(user_ids, self.declined) if self.consenting is None else ~among(user_ids, self.consenting)
        )

    def cover(self, user_ids: pd.Series) -> np.ndarray:
        """Whether each of these users must be left out."""
        return among(user_ids, self.opted_out) | self.lack_consent(user_ids)


@dataclass(frozen=True)
class Reading:
    """Today's input and the ledger, taken together."""

    scope: Scope
    """Its store holds the resulting `opt_outs`, and the `users` that went into it."""
    ledger: pd.DataFrame
    """What the ledger should now hold."""
    faults: dict[str, InputError]
    """By table, why it could not be read. What was last known of it counts instead."""

    @property
    def opted_out(self) -> pd.Series:
        return self.ledger.loc[self.ledger["kind"] == "id", "value"]

    def require(self, *names: str) -> None:
        """Raise the fault of any of these tables."""
        for name in self.faults.keys() & set(names):
            raise self.faults[name]


def _remembered(scope: Scope) -> pd.DataFrame:
    """The ledger. Where there is none yet, the stored lists start it, those of the kept runs included."""
    if (rows := LEDGER.read(scope)) is not None:
        return rows
    home, lists = scope.store.root / NAME, [LEDGER.empty()]
    for file in (file for file in home.files() if file.endswith(tables.ROWS)):
        with suppress(OSError, ValueError):
            user_ids = home.read_frame(file, ["user_id"])["user_id"]
            lists.append(pd.DataFrame({"kind": "id", "source": user_ids, "value": user_ids}))
    return pd.concat(lists)


def listed_store(scope: Scope) -> Store:
    """The folder of the store in which the input's own list is ingested."""
    return Store(scope.store.root / "opt_outs_listed")


def _read(scope: Scope, stores: Mapping[str, Store], known: pd.DataFrame) -> Reading:
    """Build `opt_outs` in the scope's store, from the input and these rows of the ledger.

    First each table of `stores` is read into its store. The input's own list needs one apart, since its artifact has
    the same name.
    """
    scope, faults, found = replace(scope, engine=scope.engine.local), {}, {}
    for name, store in stores.items():
        try:
            found[name] = read_table(replace(scope, store=store), name)
        except InputError as error:
            faults[name] = error
    ids, contacts, declined = (
        known.loc[known["kind"] == kind, ["source", "value"]] for kind in ("id", "contact", "declined")
    )
    if NAME in found:
        listed = found[NAME].folder.read_frame(tables.ROWS)["user_id"]
        ids = pd.concat([pd.DataFrame({"source": listed, "value": listed}), ids])
    ids, contacts = follow_links(scope, ids.drop_duplicates("value"), contacts)
    users, consenting = scope.store.find("users"), None
    if users and tables.states_consent(scope):
        cells = tables.read_small(scope, "users", ["user_id", tables.CONSENT])
        yes, no = (
            cells["user_id"][
                cells[tables.CONSENT].fillna(UserFacts.of(users).consent != "required") == answer
            ]
            for answer in (True, False)
        )
        declined = pd.concat([declined, pd.DataFrame({"source": no, "value": no})])
        declined = declined[~among(declined["value"], yes)]
        consenting = yes if UserFacts.of(users).consent == "required" else None
    kinds = {"id": ids, "contact": contacts, "declined": declined}
    ledger = pd.concat([rows.assign(kind=kind) for kind, rows in kinds.items()])[LEDGER.schema.names]
    ledger = (
        ledger.astype("str").drop_duplicates().sort_values(["kind", "value", "source"], ignore_index=True)
    )
    opted_out, without = (ledger.loc[ledger["kind"] == kind, "value"] for kind in ("id", "declined"))
    facts = (RefusalFacts.of(found[NAME]) if NAME in found else RefusalFacts(rows=0)).but(
        rows=len(opted_out),
        linked_ids=int((ids["source"] != ids["value"]).sum()),
        without_consent=len(without),
    )

    def write(folder: Folder) -> RefusalFacts:
        Refusals(opted_out, without, consenting).write(folder)
        return facts

    contents = [int(pd.util.hash_pandas_object(each, index=False).sum()) for each in (opted_out, without)]
    stated = users.id if users and consenting is not None else None
    scope.store.build(NAME, write, params=[facts.model_dump(), contents, stated])
    return Reading(scope, ledger, faults)


@stage(
    NAME,
    group="input",
    inputs=["users"],
    settings=["ingest", "features.taxonomy", "audience.phone_region"],
    facts=RefusalFacts,
    reads_files=True,
    working=[CONTACTS],
    kept=True,
)
def build_opt_outs(scope: StageScope) -> Artifact:
    """One row per id kept from training and audiences: listed now or earlier, or linked to one that is."""
    _read(scope, {NAME: listed_store(scope)}, _remembered(scope)).require(NAME)
    return scope.store.get(NAME)


@contextmanager
def read_aside(scope: Scope, taken_back: Collection[str] = ()) -> Iterator[Reading]:
    """Today's refusals, less what the ledger holds on `taken_back`. The store is only read, so a run may go on."""
    known, back = _remembered(scope), pd.Series(list(taken_back), dtype="str")
    known = known[~(among(known["source"], back) | among(known["value"], back))]
    with TemporaryDirectory(prefix="conv-assets-") as scratch:
        aside = Folder.at(scratch)

        def read(lists: Store, others: Store) -> Reading:
            return _read(replace(scope, store=others), {NAME: lists, "users": others}, known)

        try:
            reading = read(
                Overlay(aside / "lists", listed_store(scope)), Overlay(aside / "tables", scope.store)
            )
            Refusals.read(reading.scope)
        except (OSError, ValueError, duckdb.Error):
            # What the store offered is damaged, or a run has just replaced it.
            reading = read(Store(aside / "new lists"), Store(aside / "anew"))
        yield reading


def take_back(scope: Scope, user_ids: Collection[str]) -> int:
    """Strike these users' refusals from the ledger, and return how many ids that frees, linked ones included.

    Nothing changes if the input would renew one of them. The caller holds the service lock.
    """
    wanted, before = pd.Series(list(user_ids), dtype="str"), _remembered(scope)
    with read_aside(scope, user_ids) as reading:
        reading.require(*reading.faults)
        rows = reading.ledger
    for kind, source, user_id in rows[among(rows["value"], wanted)].itertuples(index=False):
        cause = (
            "has no yes for consent in users. Change that cell"
            if kind == "declined"
            else "is still listed in opt_outs. Remove that row first"
            if source == user_id
            else f"shares a contact with the opt-out {source!r}. Take back both, or correct users"
        )
        raise InputError(f"Nothing was changed. User {user_id!r} {cause}.")
    if len(unknown := wanted[~among(wanted, before["value"])]):
        raise InputError(f"Nothing was changed. No refusal of user {unknown.iloc[0]!r} is on record.")
    refused = before.loc[before["kind"] != "contact", "value"].drop_duplicates()
    # First, so that no kill leaves a converter free to be listed.
    restore_converters(scope, refused[~among(refused, rows.loc[rows["kind"] == "id", "value"])])
    LEDGER.write(scope, rows)
    return int((~among(refused, rows["value"])).sum())
