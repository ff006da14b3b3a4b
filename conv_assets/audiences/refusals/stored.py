"""Everyone who has said no, by an opt-out or by withholding consent, and the `opt_outs` artifact that lists them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.refusals import refusal_ledger
from conv_assets.audiences.refusals.refusal_ledger import ID, LEDGER, ledger_rows, values_of
from conv_assets.ingest import read_table
from conv_assets.ingest.cleaning.screening import linked_to_erased
from conv_assets.people import links
from conv_assets.people.erasures import Erasures
from conv_assets.people.graph import NO_PARENT
from conv_assets.people.links import Links
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Artifact, Folder, Store
from conv_assets.project.tables.facts import TableFacts, UserFacts
from conv_assets.project.tables.sql import fetch

NAME = "opt_outs"
DECLINED, CONSENTING, DIGESTS = "declined.parquet", "consenting.parquet", "digests.parquet"


class RefusalFacts(TableFacts):
    """`rows` counts the ids that are kept from training and from every output, whether listed today or not."""

    linked_ids: int = 0
    """Those of them that were never listed, but are linked to one that was."""
    without_consent: int = 0


@dataclass(frozen=True)
class Refusals:
    """Those who may be in no output.

    Attributes:
        opted_out: The ids of the opt-outs, as far as today's input names them.
        declined: The same for those whose consent is not a yes, or was not when `users` last stated it.
        consenting: If the input asks for a yes, the ids of those who gave it. Nobody else has.
        digests: `user, is_opt_out`, for every refusal on record. It also covers ids that have left the input.
        erasures: The erased people, with the key of the digests.
    """

    opted_out: pd.Series
    declined: pd.Series
    consenting: pd.Series | None
    digests: pd.DataFrame
    erasures: Erasures

    @staticmethod
    def read(scope: Scope) -> "Refusals":
        """Read the stored `opt_outs` and the record of erasures."""
        folder = scope.store.get(NAME).folder
        opted_out = folder.read_frame(tables.ROWS, ["user_id"])["user_id"]
        declined, consenting = (
            folder.read_frame(file)["user_id"] if folder.exists(file) else None
            for file in (DECLINED, CONSENTING)
        )
        digests = folder.read_frame(DIGESTS)
        return Refusals(
            opted_out,
            opted_out[:0] if declined is None else declined,
            consenting,
            digests,
            Erasures.read(scope),
        )

    def write(self, folder: Folder) -> RefusalFacts:
        """Fill an artifact's folder, and return its facts."""
        lists = {tables.ROWS: self.opted_out, DECLINED: self.declined, CONSENTING: self.consenting}
        for file, user_ids in lists.items():
            if user_ids is not None:
                folder.write_table(file, pa.table({"user_id": pa.array(user_ids, pa.string())}))
        folder.write_table(DIGESTS, self.digests)
        opt_outs = len(self.opt_out_digests)
        return RefusalFacts(rows=opt_outs, without_consent=len(self.digests) - opt_outs)

    @property
    def opt_out_digests(self) -> np.ndarray:
        """The digests of all opt-outs on record, without those who only lack consent."""
        return self.digests.loc[self.digests["is_opt_out"], "user"].to_numpy()

    @property
    def named(self) -> pd.Series:
        """All who are known to have said no. Those whom `users` does not list lack consent too."""
        return pd.concat([self.opted_out, self.declined], ignore_index=True)

    @property
    def cover_nobody(self) -> bool:
        """Whether nobody has said no or been erased, and no yes is needed."""
        return self.named.empty and self.digests.empty and self.consenting is None and not self.erasures

    def lack_consent(self, user_ids: pd.Series) -> np.ndarray:
        """Return whether today's input leaves each of these users without consent."""
        has_declined = is_in(user_ids, self.declined)
        return has_declined if self.consenting is None else has_declined | ~is_in(user_ids, self.consenting)

    def cover(self, user_ids: pd.Series) -> np.ndarray:
        """Return whether each of these users must be left out."""
        is_on_record = self.erasures.key.marks(user_ids, self.digests["user"])
        return (
            is_on_record
            | is_in(user_ids, self.opted_out)
            | self.lack_consent(user_ids)
            | self.erasures.cover(user_ids)
        )


def remembered(scope: Scope) -> pd.DataFrame:
    """Return the ledger. Where there is none yet, the stored lists start it, those of the kept runs included."""
    if (rows := LEDGER.read(scope)) is not None:
        return rows
    home, key, lists = scope.store.root / NAME, DigestKey.read(scope), [LEDGER.empty()]
    for file in (file for file in home.files() if file.endswith(tables.ROWS)):
        with suppress(OSError, ValueError):
            digests = key.digests(home.read_frame(file, ["user_id"])["user_id"])
            lists.append(ledger_rows(ID, digests, digests))
    return pd.concat(lists)


def listed_store(scope: Scope) -> Store:
    """Return the store in which the input's own list is ingested, since that artifact has the same name."""
    return scope.store.beside(scope.store.root / "opt_outs_listed")


def _consent(
    scope: Scope, key: DigestKey, declined_before: np.ndarray, linked: Links
) -> tuple[np.ndarray, pd.Series, pd.Series | None]:
    """Work out who lacks consent, from the stored `users` and the digests of those who declined before.

    Returns:
        The digests for the ledger to remember; the ids without consent, with all that a link leads to; and, if the
        input asks for a yes, every id of those who gave it.
    """
    users = scope.store.find("users")
    rule = UserFacts.of(users).consent if users else None
    statements = pd.DataFrame({"user_id": pd.array([], "str"), "consent": True, "consent_at": pd.NaT})
    if rule:
        stated = tables.read_small_table(scope, "users").reindex(columns=statements.columns)
        statements = stated.dropna(subset="consent").astype(statements.dtypes.to_dict())
    left_input = np.setdiff1d(declined_before, key.digests(statements["user_id"]))
    silent = linked.ids.loc[key.marks(linked.ids["user_id"], left_input), ["user_id"]].assign(consent=False)
    statements = refusal_ledger.standing_answers(pd.concat([statements, silent], ignore_index=True), linked)

    refusing = statements.loc[~statements["consent"] & ~statements["stands"], "user_id"]
    declined = linked.with_same("household", refusing)["user_id"]
    consenting = None
    if rule == "required":
        consenting = linked.with_same("person", statements.loc[statements["stands"], "user_id"])["user_id"]
        consenting = consenting[~is_in(consenting, declined)].sort_values()
    return np.union1d(left_input, key.digests(refusing)), declined, consenting


def _ids_in_tables(scope: Scope) -> Iterator[pd.Series]:
    """Yield the ids of the stored logs and of `users`, some at a time."""
    with scope.sql() as sql:
        for log in tables.LOGS:
            tables.scan(sql, log, tables.event_slices(scope, log))
        tables.scan(sql, "users", [scope.store.get("users")])
        ids = " UNION ".join(f"SELECT user_id FROM {table}" for table in (*tables.LOGS, "users"))
        for batch in fetch(sql.sql(ids)):
            yield batch["user_id"].to_pandas()


def store_refusals(
    scope: Scope, known: pd.DataFrame, listed: Artifact | None, stored_links: Artifact, search_logs: bool
) -> tuple[pd.DataFrame, pd.Series]:
    """Build the artifact `opt_outs` in the scope's store.

    Args:
        scope: Its store holds today's `users`, as far as it could be read.
        known: The rows of the ledger.
        listed: The input's own list of opt-outs, if it could be read.
        stored_links: The artifact of `build_links`.
        search_logs: Whether to look through the logs for the plain ids of refusals that only the ledger has. Training
            needs them, and a withdrawal does not.

    Returns:
        What the ledger should now hold, and the plain ids that are known of it, by digest.
    """
    erasures, linked = Erasures.read(scope), Links.read(stored_links)
    key = erasures.key
    listed_ids = listed.folder.read_frame(tables.ROWS)["user_id"] if listed else pd.Series([], dtype="str")
    if erasures:  # a cookie that belongs to another customer is not the erased person's
        cookies = linked.ids.loc[linked.ids["parent"] != NO_PARENT, "user_id"]
        followers = np.setdiff1d(linked_to_erased(scope), key.digests(cookies))
        known = pd.concat([known, ledger_rows(ID, followers, followers)])

    is_declined = known["kind"] == refusal_ledger.DECLINED
    ledger, met = refusal_ledger.add_opt_outs(
        scope, key, known[~is_declined], listed_ids, stored_links, linked
    )
    remembered_no, declined, consenting = _consent(
        scope, key, known.loc[is_declined, "value"].to_numpy(), linked
    )
    ledger = refusal_ledger.tidied(
        pd.concat([ledger, ledger_rows(refusal_ledger.DECLINED, remembered_no, remembered_no)])
    )

    opt_outs, without_consent = values_of(ledger, ID), np.union1d(remembered_no, key.digests(declined))
    digests = pd.concat(
        [
            pd.DataFrame({"user": opt_outs, "is_opt_out": True}),
            pd.DataFrame({"user": without_consent, "is_opt_out": False}),
        ]
    )
    names = key.look_up(digests["user"], [met, declined])
    if search_logs and not digests["user"].isin(names.index).all():
        names = key.look_up(digests["user"], [names, *_ids_in_tables(scope)])
    plain_opt_outs, plain_declined = (
        names[names.index.isin(wanted)].sort_values() for wanted in (opt_outs, without_consent)
    )
    refusals = Refusals(plain_opt_outs, plain_declined, consenting, digests, erasures)

    facts = (RefusalFacts.of(listed) if listed else RefusalFacts()).but(
        rows=len(opt_outs),
        linked_ids=int(((ledger["kind"] == ID) & (ledger["source"] != ledger["value"])).sum()),
        without_consent=len(without_consent),
    )

    def write(folder: Folder) -> RefusalFacts:
        refusals.write(folder)
        return facts

    contents = [
        _checksum(plain_opt_outs),
        _checksum(plain_declined),
        None if consenting is None else _checksum(consenting),
    ]
    unnamed = digests[~digests["user"].isin(names.index)]
    scope.store.build(
        NAME, write, params=[facts.model_dump(), contents, _checksum(unnamed), len(digests) and key.name]
    )
    return ledger, names


def _checksum(rows: pd.Series | pd.DataFrame) -> int:
    return int(pd.util.hash_pandas_object(rows, index=False).sum())


def build_opt_outs(scope: StageScope) -> Artifact:
    """Read the input's own list, and return the artifact with every id that is refused now or was earlier."""
    local = replace(scope, engine=scope.engine.local)
    listed = read_table(replace(local, store=listed_store(scope)), NAME)
    store_refusals(local, remembered(scope), listed, links.build_links(local), search_logs=True)
    return scope.store.get(NAME)
