"""The ledger of those who have said no, and how today's input extends it.

A refusal outlives its row in the input. The ledger remembers each id that `opt_outs` has ever listed, with its contacts
and the ids linked to it, until `opt-in` takes it back. It remembers a `consent` cell that was not a yes until there is
a yes. A refusal follows every link, also one that is too doubtful to make two ids one person.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.people.links import Links
from conv_assets.people.matching import contact_holders, named_contacts
from conv_assets.project import Scope
from conv_assets.project.basics.ids import is_in
from conv_assets.project.digests import DigestKey
from conv_assets.project.ledger import Ledger
from conv_assets.project.store import Artifact

LEDGER = Ledger("refusals", pa.schema({"kind": pa.string(), "source": pa.int64(), "value": pa.int64()}))
"""`value` is the digest of what is refused, and `source` that of the id or address under which it was first listed."""

ID = "id"
"""The kind of row for an id that has opted out, or that is linked to one that has."""
CONTACT = "contact"
"""A contact that an opted-out id held. It reaches its other holders, unless it is a placeholder that very many hold."""
ADDRESS = "address"
"""A contact that `opt_outs` itself has listed. It reaches all its holders, however many they are."""
DECLINED = "declined"
"""An id whose `consent` is not a yes."""


def ledger_rows(kind: str, sources: Iterable[int], values: Iterable[int]) -> pd.DataFrame:
    """Return new rows of this kind for the ledger, one for each pair of digests."""
    return pd.DataFrame(
        {"kind": kind, "source": np.asarray(sources, np.int64), "value": np.asarray(values, np.int64)}
    )


def values_of(ledger: pd.DataFrame, *kinds: str) -> np.ndarray:
    """Return the digests in the ledger's column `value`, for the rows of these kinds."""
    return ledger.loc[ledger["kind"].isin(kinds), "value"].to_numpy()


def tidied(ledger: pd.DataFrame) -> pd.DataFrame:
    """Return the rows in a fixed order. Of an id's rows, one in which it is its own source stays, or else the first."""
    ledger = ledger.iloc[np.argsort(ledger["source"] != ledger["value"], kind="stable")].drop_duplicates()
    is_repeated_id = ledger.duplicated(["kind", "value"]) & (ledger["kind"] == ID)
    return (
        ledger[~is_repeated_id]
        .astype({"kind": "str"})
        .sort_values(["kind", "value", "source"], ignore_index=True)
    )


def add_opt_outs(
    scope: Scope,
    key: DigestKey,
    ledger: pd.DataFrame,
    listed: pd.Series,
    stored_links: Artifact,
    links: Links,
) -> tuple[pd.DataFrame, pd.Series]:
    """Extend the ledger by the `listed` opt-outs, by their contacts, and by every id that a link leads to.

    Returns:
        The new rows of the ledger, and the plain ids that were met on the way, of which some are opt-outs.
    """
    addresses = named_contacts(listed, scope.settings.audience.phone_region)
    rows = [
        ledger,
        ledger_rows(ID, key.digests(listed), key.digests(listed)),
        ledger_rows(ADDRESS, key.digests(addresses["name"]), key.digests(addresses["contact"])),
    ]
    ledger, met = pd.concat(rows), [listed]
    if not len(values_of(ledger, ID, CONTACT, ADDRESS)):
        return ledger, listed

    # One pass is enough: a contact that two of today's ids share is a link, and links are followed below.
    own_ids = ledger.loc[(ledger["kind"] == ID) & (ledger["source"] == ledger["value"]), "value"]
    contacts = ledger[ledger["kind"].isin([CONTACT, ADDRESS])].rename(columns={"value": "contact"})
    for holders in contact_holders(scope, stored_links):
        holders = holders.assign(
            user=key.digests(holders["user_id"]), contact=key.digests(holders["contact"])
        )
        own_contacts = holders[holders["user"].isin(own_ids) & ~holders["is_placeholder"]]
        reached = holders.merge(contacts, on="contact")
        reached = reached[(reached["kind"] == ADDRESS) | ~reached["is_placeholder"]]
        rows += [
            ledger_rows(CONTACT, own_contacts["user"], own_contacts["contact"]),
            ledger_rows(ID, reached["source"], reached["user"]),
        ]
        met += [own_contacts["user_id"], reached["user_id"]]
    ledger = pd.concat(rows)

    linked = links.ids[["user_id", "household"]].assign(value=key.digests(links.ids["user_id"]))
    sources = linked.merge(ledger[ledger["kind"] == ID]).sort_values(["user_id", "source"])
    followers = linked.merge(sources[["household", "source"]].drop_duplicates("household"))
    rows.append(ledger_rows(ID, followers["source"], followers["value"]))
    return pd.concat(rows), pd.concat([*met, followers["user_id"]])


def standing_answers(statements: pd.DataFrame, links: Links) -> pd.DataFrame:
    """Return the statements of consent, each with the answer that stands for its person in the column `stands`.

    `statements` has `user_id, consent, consent_at`. Of a person's dated statements the latest stands, and a no wins a
    tie. An undated no overrides them all.
    """
    statements = statements.assign(stands=statements["consent"])
    linked = statements[is_in(statements["user_id"], links.ids["user_id"])].reset_index(names="row")
    linked = linked.merge(links.ids[["user_id", "person"]])
    linked["overrides"] = linked["consent_at"].isna() & ~linked["consent"]
    by_strength = linked.sort_values(["overrides", "consent_at", "consent"], ascending=[False, False, True])
    answers = by_strength.groupby("person")["consent"].first()
    statements.loc[linked["row"], "stands"] = linked["person"].map(answers).to_numpy(bool)
    return statements
