"""Everyone who has said no, by an opt-out or by withholding consent, and the `opt_outs` artifact that lists them.

A refusal outlives its row in the input. The ledger remembers each id that `opt_outs` has ever listed, with its
contacts' digests and the ids linked to it, until `take_back`. It remembers a `consent` cell that was not a yes
until the cell is one.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets import tables
from conv_assets.audiences.ids import among
from conv_assets.audiences.ledger import Ledger
from conv_assets.audiences.links import follow_links
from conv_assets.engine import SERIAL
from conv_assets.errors import InputError
from conv_assets.folder import Folder
from conv_assets.ingest import ingest_table
from conv_assets.project import Project
from conv_assets.store import Artifact, Overlay, Store

NAME = "opt_outs"
LEDGER = Ledger("refusals", pa.schema(dict.fromkeys(["kind", "source", "value"], pa.string())))
"""`kind` is `id` or `contact`, as in `follow_links`, or `declined` for the id of a user without consent."""
_DECLINED, _CONSENTING = "declined.parquet", "consenting.parquet"


@dataclass(frozen=True)
class Refusals:
    """The ids of those who may be in no output."""

    opted_out: pd.Series
    declined: pd.Series
    """Their `consent` cell is not a yes, or was not when `users` last had one for them."""
    consenting: pd.Series | None = None
    """If the input asks for a yes, those who gave it. Nobody else has."""

    @staticmethod
    def read(project: Project) -> "Refusals":
        folder = project.store.get(NAME).folder
        opted_out, declined, consenting = (
            folder.read_frame(file, ["user_id"])["user_id"] if folder.exists(file) else None
            for file in (tables.ROWS, _DECLINED, _CONSENTING)
        )
        if opted_out is None:
            raise FileNotFoundError(folder.url(tables.ROWS))
        return Refusals(opted_out, opted_out[:0] if declined is None else declined, consenting)

    def write(self, folder: Folder) -> dict[str, Any]:
        """Fill an artifact's folder, and return its facts."""
        lists = {tables.ROWS: self.opted_out, _DECLINED: self.declined, _CONSENTING: self.consenting}
        for file, user_ids in lists.items():
            if user_ids is not None:
                folder.write_table(file, pa.table({"user_id": pa.array(user_ids, pa.string())}))
        return {"rows": len(self.opted_out)}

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

    project: Project
    """Its store holds the resulting `opt_outs`, and the `users` that went into it."""
    ledger: pd.DataFrame
    """What the ledger should now hold."""
    faults: dict[str, InputError]
    """By table, why it could not be read. What was last known of it counts instead."""

    def require(self, *names: str) -> None:
        """Raise the fault of any of these tables."""
        for name in self.faults.keys() & set(names):
            raise self.faults[name]


def _remembered(project: Project) -> pd.DataFrame:
    """The ledger. Where there is none yet, the stored lists start it, those of the kept runs included."""
    if (rows := LEDGER.read(project)) is not None:
        return rows
    home, lists = project.store.root / NAME, [LEDGER.empty()]
    for file in (file for file in home.files() if file.endswith(tables.ROWS)):
        with suppress(OSError, ValueError):
            user_ids = home.read_frame(file, ["user_id"])["user_id"]
            lists.append(pd.DataFrame({"kind": "id", "source": user_ids, "value": user_ids}))
    return pd.concat(lists)


def listed_store(project: Project) -> Store:
    """The part of the store in which the input's own list is ingested."""
    return Store(project.store.root / "opt_outs_listed")


def _read(project: Project, lists: Store, known: pd.DataFrame) -> Reading:
    """Build `opt_outs` in the project's store, from the input and these rows of the ledger.

    The input's own list is ingested into `lists`, since its artifact has the same name.
    """
    project, faults, found = replace(project, engine=SERIAL), {}, {}
    for name, store in ((NAME, lists), ("users", project.store)):
        try:
            found[name] = ingest_table(replace(project, store=store), name)
        except InputError as error:
            faults[name] = error
    ids, contacts, declined = (
        known.loc[known["kind"] == kind, ["source", "value"]] for kind in ("id", "contact", "declined")
    )
    if NAME in found:
        listed = found[NAME].folder.read_frame(tables.ROWS)["user_id"]
        ids = pd.concat([pd.DataFrame({"source": listed, "value": listed}), ids])
    ids, contacts = follow_links(project, ids.drop_duplicates("value"), contacts)
    users, consenting = project.store.find("users"), None
    if users and tables.states_consent(project):
        cells = tables.read_small(project, "users", ["user_id", tables.CONSENT])
        yes, no = (cells["user_id"][cells[tables.CONSENT] == answer] for answer in (True, False))
        declined = pd.concat([declined, pd.DataFrame({"source": no, "value": no})])
        declined = declined[~among(declined["value"], yes)]
        consenting = yes if users.meta["consent"] == "required" else None
    parts = {"id": ids, "contact": contacts, "declined": declined}
    ledger = pd.concat([rows.assign(kind=kind) for kind, rows in parts.items()])[LEDGER.schema.names]
    ledger = (
        ledger.astype("str").drop_duplicates().sort_values(["kind", "value", "source"], ignore_index=True)
    )
    opted_out, without = (ledger.loc[ledger["kind"] == kind, "value"] for kind in ("id", "declined"))
    facts = (found[NAME].meta if NAME in found else {}) | {
        "rows": len(opted_out),
        "linked_ids": int((ids["source"] != ids["value"]).sum()),
        "without_consent": len(without),
    }

    def write(folder: Folder) -> dict[str, Any]:
        Refusals(opted_out, without, consenting).write(folder)
        return facts

    contents = [int(pd.util.hash_pandas_object(each, index=False).sum()) for each in (opted_out, without)]
    stated = users.id if users and consenting is not None else None
    project.store.build(NAME, write, params=[facts, contents, stated])
    return Reading(project, ledger, faults)


def build_opt_outs(project: Project) -> Artifact:
    """The `opt_outs` asset. Its rows are all who are opted out: listed now or earlier, or linked to such an id.

    It also ingests `users`, which gives the links and the consent.
    """
    _read(project, listed_store(project), _remembered(project)).require(NAME)
    return project.store.get(NAME)


@contextmanager
def read_aside(project: Project, taken_back: Collection[str] = ()) -> Iterator[Reading]:
    """Today's refusals, less what the ledger holds on `taken_back`. The store is only read, so a run may go on."""
    known, back = _remembered(project), pd.Series(list(taken_back), dtype="str")
    known = known[~(among(known["source"], back) | among(known["value"], back))]
    with TemporaryDirectory(prefix="conv-assets-") as scratch:
        aside = Folder.at(scratch)
        try:
            lists = Overlay(aside / "lists", listed_store(project))
            reading = _read(replace(project, store=Overlay(aside / "tables", project.store)), lists, known)
            Refusals.read(reading.project)
        except (
            OSError,
            ValueError,
            duckdb.Error,
        ):  # what the store offered is damaged, or a run has just replaced it
            reading = _read(replace(project, store=Store(aside / "anew")), Store(aside / "new lists"), known)
        yield reading


def take_back(project: Project, user_ids: Collection[str]) -> int:
    """Strike these users' refusals from the ledger, and return how many ids that frees, linked ones included.

    Nothing changes if the input would renew one of them. The caller holds the service lock.
    """
    wanted, before = pd.Series(list(user_ids), dtype="str"), _remembered(project)
    with read_aside(project, user_ids) as reading:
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
    LEDGER.write(project, rows)
    freed = before.loc[before["kind"] != "contact", "value"].drop_duplicates()
    return int((~among(freed, rows["value"])).sum())
